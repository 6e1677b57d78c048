//! Globals that hold each channel and each fact about this rank, all set once at module start.
//!
//! A split needs every rank, so it cannot wait for a branch that only some ranks take. Constant
//! globals also let IREE record each command buffer once.

use crate::ir::{Builder, Op, Result, Size, Value};
use manifest::{Extent, Grid, Grouping, Manifest, Strategy, native::Route};
use std::collections::BTreeMap;

pub struct Channels {
    grid: Grid,
    groupings: Vec<Grouping>,
    routes: Vec<Route>,
    /// The type of each global in use, by the name of the initializer's value that fills it.
    used: BTreeMap<String, &'static str>,
}

impl Channels {
    pub fn new(manifest: &Manifest) -> Self {
        Self { grid: manifest.grid, groupings: manifest.groupings.clone(), routes: Vec::new(), used: BTreeMap::new() }
    }

    fn load<'c>(&mut self, builder: Builder<'c>, name: String, of_type: &'static str) -> Value<'c> {
        let load = builder.op("util.global.load", &[]).attr("global", format!("@_collectives_{name}"));
        self.used.insert(name, of_type);
        load.value(builder.parse_type(of_type))
    }

    pub fn replica_id<'c>(&mut self, builder: Builder<'c>) -> Value<'c> {
        builder.index_cast(self.load(builder, "replica".into(), "index"), "i32")
    }

    pub fn partition_id<'c>(&mut self, builder: Builder<'c>) -> Value<'c> {
        builder.index_cast(self.load(builder, "partition".into(), "index"), "i32")
    }

    pub fn flow_channel<'c>(&mut self, builder: Builder<'c>, grouping: usize) -> Value<'c> {
        self.load(builder, format!("channel{grouping}"), "!flow.channel")
    }

    pub fn stream_channel<'c>(&mut self, builder: Builder<'c>, grouping: usize) -> Value<'c> {
        self.load(builder, format!("stream_channel{grouping}"), "!stream.channel")
    }

    pub fn group_size<'c>(&mut self, builder: Builder<'c>, grouping: usize) -> Size<'c> {
        match self.groupings[grouping].common_size(self.grid) {
            Some(size) => Size::Static(size),
            None => Size::Dynamic(self.load(builder, format!("size{grouping}"), "index")),
        }
    }

    /// An `i1`: whether this rank is in a listed group. `None` if every rank is.
    /// A rank that is left out has a channel to itself.
    pub fn is_member<'c>(&mut self, builder: Builder<'c>, grouping: usize) -> Option<Value<'c>> {
        (!self.groupings[grouping].covers(self.grid)).then(|| self.load(builder, format!("is_member{grouping}"), "i1"))
    }

    /// `root`, checked against the group's size; 0 on a rank that is left out.
    pub fn checked_root<'c>(&mut self, builder: Builder<'c>, grouping: usize, root: Value<'c>) -> Value<'c> {
        let root = match self.is_member(builder, grouping) {
            Some(is_member) => builder.select(is_member, root, builder.constant(0, "i32")),
            None => root,
        };
        let size = builder.index_cast(builder.index(self.group_size(builder, grouping)), "i32");
        builder.require(builder.unsigned_less(root, size), "the root is not a position in the group");
        root
    }

    pub fn is_root<'c>(&mut self, builder: Builder<'c>, grouping: usize, root: Value<'c>) -> Value<'c> {
        let position = builder.index_cast(self.load(builder, format!("position{grouping}"), "index"), "i32");
        let at_root = builder.equal(position, self.checked_root(builder, grouping, root));
        self.is_member(builder, grouping).map_or(at_root, |is_member| builder.binary("arith.andi", at_root, is_member))
    }

    /// The ranks that this one sends to and receives from, or -1.
    pub fn peers<'c>(&mut self, builder: Builder<'c>, route: &Route) -> [Value<'c>; 2] {
        let index = self.routes.iter().position(|known| known == route).unwrap_or_else(|| {
            self.routes.push(route.clone());
            self.routes.len() - 1
        });
        ["target", "source"].map(|role| self.load(builder, format!("{role}{index}"), "index"))
    }

    /// Adds the globals and their initializer to the module.
    pub fn declare<'c>(&self, module: Op<'c>) -> Result {
        if self.used.is_empty() {
            return Ok(());
        }
        let mut code = Initializer::new(self.grid);
        for (index, grouping) in self.groupings.iter().enumerate() {
            code.channel(index, grouping, self.used.contains_key(&format!("stream_channel{index}")));
        }
        self.routes.iter().enumerate().for_each(|(index, route)| code.route(index, route));
        let mut globals = String::new();
        for (name, of_type) in &self.used {
            globals += &format!("util.global private @_collectives_{name} : {of_type}\n");

            code.line(format!("util.global.store %{name}, @_collectives_{name} : {of_type}"));
        }
        module.prepend_source(&format!("{globals}util.initializer {{\n{}util.return\n}}", code.text))
    }
}

/// The initializer's source. Everything is computed from the rank, so any launch size works.
struct Initializer {
    text: String,
    next_value: usize,
}

impl Initializer {
    fn new(grid: Grid) -> Self {
        let mut code = Self { text: String::new(), next_value: 0 };
        code.line("%world = flow.channel.default : !flow.channel".into());
        code.line("%rank = flow.channel.rank %world : index".into());
        code.line("%ranks = flow.channel.count %world : index".into());
        let (fixed, open, length) = match grid.partitions {
            Extent::Exactly(length) => ("partitions", "replicas", length),
            Extent::AtLeast(_) => ("replicas", "partitions", grid.replicas.least()),
        };
        code.line(format!("%{fixed} = arith.constant {length} : index"));
        code.line(format!("%{open} = arith.divui %ranks, %{fixed} : index"));
        code.line("%replica = arith.divui %rank, %partitions : index".into());
        code.line("%partition = arith.remui %rank, %partitions : index".into());
        code
    }

    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn value(&mut self, expression: String) -> String {
        self.next_value += 1;
        self.line(format!("%{} = {expression} : index", self.next_value));
        format!("%{}", self.next_value)
    }

    fn constant(&mut self, value: i64) -> String {
        self.value(format!("arith.constant {value}"))
    }

    /// `major * length + minor`
    fn combine(&mut self, major: &str, length: &str, minor: &str) -> String {
        let scaled = self.value(format!("arith.muli {major}, {length}"));
        self.value(format!("arith.addi {scaled}, {minor}"))
    }

    /// The value that `entries` gives for `id`, or -1.
    fn look_up(&mut self, id: &str, entries: impl Iterator<Item = (usize, usize)>) -> String {
        let (entries, missing): (BTreeMap<_, _>, _) = (entries.collect(), self.constant(-1));
        let Some(&last) = entries.keys().last() else { return missing };
        let table: Vec<String> =
            (0..=last).map(|id| self.constant(entries.get(&id).map_or(-1, |&found| found as i64))).collect();
        self.value(format!("util.switch index from [{}] at {id} else {missing}", table.join(", ")))
    }

    /// No op converts a `flow` channel to a `stream` one, so a grouping that needs both is split twice.
    fn channel(&mut self, index: usize, grouping: &Grouping, for_stream_too: bool) {
        let id = match grouping.strategy {
            Strategy::CrossReplica | Strategy::CrossReplicaAndPartition => "%replica",
            Strategy::CrossPartition => "%partition",
            Strategy::FlattenedIds => "%rank",
        };
        let zero = self.constant(0);
        let (group, position) = if grouping.groups.is_empty() {
            (zero.clone(), id.to_owned())
        } else {
            let members = || {
                let groups = grouping.groups.iter().enumerate();
                groups.flat_map(|(group, ids)| ids.iter().enumerate().map(move |(position, id)| (*id, group, position)))
            };
            let group = self.look_up(id, members().map(|(id, group, _)| (id, group)));
            (group, self.look_up(id, members().map(|(id, _, position)| (id, position))))
        };
        let (color, key) = match grouping.strategy {
            Strategy::CrossReplica => (self.combine(&group, "%partitions", "%partition"), position),
            Strategy::CrossPartition => (self.combine(&group, "%replicas", "%replica"), position),
            Strategy::CrossReplicaAndPartition => (group.clone(), self.combine("%partition", "%replicas", &position)),
            Strategy::FlattenedIds => (group.clone(), position),
        };
        self.line(format!("%is_member{index} = arith.cmpi sge, {group}, {zero} : index"));
        let own_color = self.value("arith.addi %ranks, %rank".into());
        let color = self.value(format!("arith.select %is_member{index}, {color}, {own_color}"));
        self.line(if *grouping == Grouping::EVERYONE {
            format!("%channel{index} = flow.channel.default : !flow.channel")
        } else {
            format!("%channel{index} = flow.channel.split %world, {color}, {key} : !flow.channel -> !flow.channel")
        });
        if for_stream_too {
            let world = if *grouping == Grouping::EVERYONE { "stream_channel" } else { "stream_world" };
            self.line(format!("%{world}{index} = stream.channel.create : !stream.channel"));
            if *grouping != Grouping::EVERYONE {
                let split = format!("stream.channel.split %{world}{index}, {color}, {key}");
                self.line(format!("%stream_channel{index} = {split} : !stream.channel -> !stream.channel"));
            }
        }
        self.line(format!("%size{index} = flow.channel.count %channel{index} : index"));
        self.line(format!("%position{index} = flow.channel.rank %channel{index} : index"));
    }

    fn route(&mut self, index: usize, route: &Route) {
        let targets = route.pairs.iter().copied().filter(|_| route.sends).collect::<Vec<_>>();
        let sources = route.pairs.iter().map(|&(source, target)| (target, source)).filter(|_| route.receives).collect();
        for (role, entries) in [("target", targets), ("source", sources)] {
            let peer =
                self.look_up(if route.across_partitions { "%partition" } else { "%replica" }, entries.into_iter());
            let rank = if route.across_partitions {
                self.combine("%replica", "%partitions", &peer)
            } else {
                self.combine(&peer, "%partitions", "%partition")
            };
            let nobody = self.constant(-1);
            self.line(format!("%has_{role}{index} = arith.cmpi ne, {peer}, {nobody} : index"));
            self.line(format!("%{role}{index} = arith.select %has_{role}{index}, {rank}, {nobody} : index"));
        }
    }
}
