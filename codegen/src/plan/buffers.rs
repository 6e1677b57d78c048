//! Gives every value that is in memory a place, and adds the copies that updates in place and loops then need.
//!
//! A block *owns* the buffers that it may overwrite: its own temporaries, and those in which it must leave its yields.
//! A value that is on its way to a yield is made in that buffer from the start, if the buffer is free by then.

use super::steps::{Base, Body, Move, Nest, Place, Root, Rotation, Step};
use crate::graph::{BlockId, Graph, NodeId, Op, Value};
use manifest::native::{Storage, slot};
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use std::{collections::BTreeSet, mem};

/// A cache line.
const ALIGNMENT: usize = 64;
/// Smaller arrays are copied sooner than their addresses are changed and restored,
const FEWEST_BYTES_ROTATED: usize = 2048;
/// and gain nothing from being overwritten by their successors.
const FEWEST_BYTES_REUSED: usize = 16 << 10;

/// A slot's number, and an offset from the address in it.
pub type Address = [usize; 2];

/// Where a function's values are.
pub struct Layout {
    buffers: Vec<Buffer>,
    places: FxHashMap<Value, Place>,
    pub results: Vec<Storage>,
    /// The positions of the arguments that the function writes to.
    pub overwritten: BTreeSet<usize>,
    pub scratch_bytes: usize,
    pub slots: usize,
    first_own_slot: usize,
}

struct Buffer {
    bytes: usize,
    kind: Kind,
    /// While a loop passes it round.
    slot: Option<usize>,
    /// When it is first and last used.
    times: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Scratch {
        offset: usize,
    },
    /// An argument's or a result's slot.
    Port(usize),
    /// A loop's name for a buffer of the block around it.
    State {
        of: usize,
    },
}

struct Planner<'a> {
    graph: &'a Graph,
    layout: Layout,
    clock: usize,
    /// The buffers of the arguments that are not donated. They are overwritten only where that saves a copy.
    lent: usize,
    donated: Vec<usize>,
}

/// What the planner knows of the block that it is in. Steps count from 1.
#[derive(Default)]
struct Scope {
    step: usize,
    /// The last step that needs each value, or any alias of it.
    last_uses: FxHashMap<Value, usize>,
    /// The buffers that it owns, each with the last step that needs what is in it.
    owned: FxHashMap<usize, usize>,
    /// The buffer in which a value should end up.
    wishes: FxHashMap<Value, usize>,
    targets: Vec<Option<usize>>,
    steps: Vec<Step>,
}

const AT_END: usize = usize::MAX;

fn start_of(buffer: usize) -> Place {
    Place { base: Base::Buffer(buffer), offset: 0 }
}

impl Layout {
    pub fn place(&self, value: Value) -> Place {
        self.places.get(&value).copied().unwrap_or(Place { base: Base::Home(value), offset: 0 })
    }

    /// Whether the code changes the address in a slot.
    pub fn changes(&self, slot: usize) -> bool {
        slot >= self.first_own_slot
    }

    pub fn address(&self, buffer: usize) -> Address {
        self.buffers[buffer].slot.map_or_else(|| self.home(buffer), |slot| [slot, 0])
    }

    /// Where a buffer is when no loop has passed it round.
    pub fn home(&self, buffer: usize) -> Address {
        match self.buffers[buffer].kind {
            Kind::Scratch { offset } => [slot::SCRATCH, offset],
            Kind::Port(slot) => [slot, 0],
            Kind::State { of } => self.address(of),
        }
    }

    /// Buffers that are never needed at the same time share their bytes.
    fn pack_scratch(&mut self) {
        let scratch = (0..self.buffers.len()).filter(|it| matches!(self.buffers[*it].kind, Kind::Scratch { .. }));
        let mut events =
            Vec::from_iter(scratch.flat_map(|it| [0, 1].map(|end| (self.buffers[it].times[end], end, it))));
        events.sort_unstable();
        let mut free = RangeAllocator::new(0..usize::MAX / 2);
        for (_, end, index) in events {
            let buffer = &mut self.buffers[index];
            let (Kind::Scratch { offset }, bytes) = (&mut buffer.kind, buffer.bytes.max(1).next_multiple_of(ALIGNMENT))
            else {
                continue;
            };
            if end == 0 {
                *offset = free.allocate_range(bytes).expect("the translation bounds every size").start;
                self.scratch_bytes = self.scratch_bytes.max(*offset + bytes);
            } else {
                free.free_range(*offset..*offset + bytes);
            }
        }
    }
}

pub fn assign(graph: &Graph, function: BlockId, body: &mut Body, donated: &[Value]) -> Layout {
    let (arguments, yields) = (&graph[function].parameters, &graph[function].yields);
    let (slots, overwritten) = (slot::PORTS + arguments.len() + yields.len(), BTreeSet::new());
    let layout = Layout {
        buffers: Vec::new(),
        places: FxHashMap::default(),
        results: Vec::new(),
        overwritten,
        scratch_bytes: 0,
        slots,
        first_own_slot: slots,
    };
    let donated = Vec::from_iter((0..arguments.len()).filter(|position| donated.contains(&arguments[*position])));
    let mut planner = Planner { graph, layout, clock: 0, lent: arguments.len(), donated };
    let mut scope = planner.scope(body, yields, Vec::new());
    for (position, &argument) in arguments.iter().enumerate() {
        let buffer = planner.buffer(graph[argument].bytes(), Kind::Port(slot::PORTS + position));
        planner.put(&mut scope, argument, buffer);
    }
    planner.steps(body, &mut scope);

    for (position, &value) in yields.iter().enumerate() {
        let (first_result, bytes) = (slot::PORTS + arguments.len(), graph[value].bytes());
        let (own, whole) = (Kind::Port(first_result + position), planner.whole_buffer(value));
        let storage = match whole.map(|buffer| &mut planner.layout.buffers[buffer].kind) {
            Some(&mut Kind::Port(slot)) if slot < first_result => Storage::Argument(slot - slot::PORTS),
            Some(&mut Kind::Port(slot)) => Storage::EarlierResult(slot - first_result),
            Some(kind) => {
                *kind = own;
                Storage::New
            }
            None => {
                planner.touch(value);
                body.moves.push(Move {
                    from: planner.layout.place(value),
                    to: start_of(planner.buffer(bytes, own)),
                    bytes,
                });
                Storage::New
            }
        };
        planner.layout.results.push(storage);
    }
    planner.layout.pack_scratch();
    planner.layout
}

impl Planner<'_> {
    fn buffer(&mut self, bytes: usize, kind: Kind) -> usize {
        self.layout.buffers.push(Buffer { bytes, kind, slot: None, times: [self.clock; 2] });
        self.layout.buffers.len() - 1
    }

    fn temporary(&mut self, bytes: usize) -> usize {
        self.buffer(bytes, Kind::Scratch { offset: 0 })
    }

    fn buffer_of(&self, value: Value) -> Option<usize> {
        if let Base::Buffer(buffer) = self.layout.place(value).base { Some(buffer) } else { None }
    }

    /// The buffer that `value` fills.
    fn whole_buffer(&self, value: Value) -> Option<usize> {
        self.buffer_of(value).filter(|buffer| self.layout.buffers[*buffer].bytes == self.graph[value].bytes())
    }

    fn touch(&mut self, value: Value) {
        if let Some(buffer) = self.buffer_of(value) {
            self.layout.buffers[buffer].times[1] = self.clock;
        }
    }

    /// Makes `buffer`, which the scope then owns, the place of `value`.
    fn put(&mut self, scope: &mut Scope, value: Value, buffer: usize) {
        self.layout.places.insert(value, start_of(buffer));
        scope.owned.insert(buffer, scope.last_uses.get(&value).copied().unwrap_or(scope.step));
        if buffer < self.lent && scope.step > 0 {
            self.layout.overwritten.insert(buffer);
        }
        self.touch(value);
    }

    /// All that a step and the steps in it read.
    fn uses(&self, step: &Step) -> Vec<Value> {
        let graph = self.graph;
        let within = |node: NodeId, bodies: &[Body]| {
            let yields = graph[node].op.blocks().iter().flat_map(|block| &graph[*block].yields);
            let inner = bodies.iter().flat_map(|body| &body.steps).flat_map(|step| self.uses(step));
            graph[node].operands.iter().chain(yields).copied().chain(inner).collect()
        };
        match step {
            Step::Nest(nest) => {
                let arrays =
                    if let Root::Update(node) = nest.root { &graph[node].operands[..nest.outputs.len()] } else { &[] };
                arrays.iter().copied().chain(nest.leaves.iter().map(|leaf| leaf.0)).collect()
            }
            Step::Alias(node) | Step::Call(node) => within(*node, &[]),
            Step::While(node, body) => within(*node, std::slice::from_ref(body)),
            Step::Case(node, branches) => within(*node, branches),
            Step::Exit(goes_on) => vec![*goes_on],
            Step::Copy(_) => Vec::new(),
        }
    }

    fn scope(&self, body: &Body, yields: &[Value], targets: Vec<Option<usize>>) -> Scope {
        let graph = self.graph;
        let mut last_uses = FxHashMap::from_iter(yields.iter().map(|value| (*value, AT_END)));
        let mut wishes =
            FxHashMap::from_iter(yields.iter().zip(&targets).filter_map(|(value, it)| Some((*value, (*it)?))));
        for (index, step) in body.steps.iter().enumerate().rev() {
            let (mut last, mut heirs) = (index + 1, Vec::new());
            match step {
                Step::Alias(node) if !graph[*node].operands.is_empty() => {
                    last = last_uses.get(&graph[*node].results[0]).copied().unwrap_or(last);
                    heirs.extend(
                        graph.renames(&graph[*node]).then(|| (graph[*node].operands[0], graph[*node].results[0])),
                    );
                }
                Step::Nest(Nest { root: Root::Update(node), .. })
                | Step::Call(node)
                | Step::While(node, _)
                | Step::Case(node, _) => {
                    heirs = graph.overwritten(&graph[*node]);
                }
                _ => {}
            }
            for value in self.uses(step) {
                last_uses.entry(value).and_modify(|it| *it = last.max(*it)).or_insert(last);
            }
            for (operand, result) in heirs {
                if let Some(&buffer) = wishes.get(&result) {
                    wishes.entry(operand).or_insert(buffer);
                }
            }
        }
        Scope { last_uses, wishes, targets, ..Scope::default() }
    }

    fn steps(&mut self, body: &mut Body, scope: &mut Scope) {
        for mut step in mem::take(&mut body.steps) {
            (scope.step, self.clock) = (scope.step + 1, self.clock + 1);
            let uses = self.uses(&step);
            match &mut step {
                Step::Nest(nest) => self.nest(scope, nest, &uses),
                Step::Alias(node) => self.alias(scope, *node),
                Step::Call(node) => self.call(scope, *node, &uses),
                Step::While(node, body) => self.repeat(scope, *node, body, &uses),
                Step::Case(node, branches) => self.case(scope, *node, branches),
                Step::Exit(_) | Step::Copy(_) => {}
            }
            uses.into_iter().for_each(|value| self.touch(value));
            scope.steps.push(step);
        }
        self.clock += 1;
        body.steps = mem::take(&mut scope.steps);
    }

    /// The buffer that `value` fills, if the scope owns it and needs nothing in it after this step.
    fn dying(&self, scope: &Scope, value: Value) -> Option<usize> {
        self.whole_buffer(value).filter(|buffer| scope.owned.get(buffer) == Some(&scope.step))
    }

    fn allocate(&mut self, scope: &mut Scope, value: Value) -> usize {
        let (bytes, is_free) =
            (self.graph[value].bytes(), |it: &usize| scope.owned.get(it).is_some_and(|last| *last < scope.step));
        // A result may as well be in an argument that has been given up.
        let is_result =
            scope.targets.is_empty() && scope.last_uses.get(&value) == Some(&AT_END) && bytes >= FEWEST_BYTES_REUSED;
        let spent = || {
            self.donated.iter().copied().filter(|it| is_result && self.layout.buffers[*it].bytes == bytes).find(is_free)
        };
        let buffer =
            scope.wishes.get(&value).copied().filter(is_free).or_else(spent).unwrap_or_else(|| self.temporary(bytes));
        self.put(scope, value, buffer);
        buffer
    }

    /// The buffer that is [dying](Self::dying), if no other of the step's `uses` is in it.
    fn spent_on(&self, scope: &Scope, value: Value, uses: &[Value]) -> Option<usize> {
        let is_alone = |buffer: &usize| uses.iter().filter(|it| self.buffer_of(**it) == Some(*buffer)).count() == 1;
        self.dying(scope, value).filter(is_alone)
    }

    /// The runtime copies an alias that is not in its result's place.
    fn call(&mut self, scope: &mut Scope, node: NodeId, uses: &[Value]) {
        let heirs = self.graph.overwritten(&self.graph[node]);
        for &result in &self.graph[node].results {
            match heirs.iter().find(|pair| pair.1 == result).and_then(|pair| self.spent_on(scope, pair.0, uses)) {
                Some(buffer) => self.put(scope, result, buffer),
                None => _ = self.allocate(scope, result),
            }
        }
    }

    /// Puts `result` where `array` is, or else in a copy of that. `uses` are all of the step's.
    fn inherit(&mut self, scope: &mut Scope, array: Value, result: Value, uses: &[Value]) -> usize {
        if let Some(buffer) = self.spent_on(scope, array, uses) {
            self.put(scope, result, buffer);
            return buffer;
        }
        let buffer = self.allocate(scope, result);
        if self.graph.definition(array).is_none_or(|node| node.op != Op::Undefined) {
            let bytes = self.graph[array].bytes();
            scope.steps.push(Step::Copy(Move { from: self.layout.place(array), to: start_of(buffer), bytes }));
        }
        buffer
    }

    fn alias(&mut self, scope: &mut Scope, node: NodeId) {
        let (node, result) = (&self.graph[node], self.graph[node].results[0]);
        let place = match (&node.op, self.graph.start_in_operand(node)) {
            (Op::Constant(index), _) => Place { base: Base::Constant(*index), offset: 0 },
            (_, Some(start)) => {
                let Place { base, offset } = self.layout.place(node.operands[0]);
                Place { base, offset: offset + start }
            }
            _ => start_of(self.allocate(scope, result)),
        };
        self.layout.places.insert(result, place);
        // A branch may own a buffer whose contents it did not make.
        if let Some(last) = self.buffer_of(result).and_then(|buffer| scope.owned.get_mut(&buffer)) {
            *last = scope.last_uses.get(&result).copied().unwrap_or(0).max(*last);
        }
    }

    fn nest(&mut self, scope: &mut Scope, nest: &Nest, uses: &[Value]) {
        if let Root::Update(node) = nest.root {
            let pairs = self.graph.overwritten(&self.graph[node]);
            return pairs.into_iter().for_each(|(array, result)| _ = self.inherit(scope, array, result, uses));
        }
        let mut spent = Vec::from_iter(nest.leaves.iter().filter_map(|(leaf, _)| self.dying(scope, *leaf)));
        spent.retain(|buffer| {
            let is_read_in_step =
                nest.leaves.iter().all(|(leaf, is_aligned)| *is_aligned || self.buffer_of(*leaf) != Some(*buffer));
            is_read_in_step
                && !nest.loops.iter().any(|it| it.overlaps())
                && (*buffer >= self.lent || self.donated.contains(buffer))
        });
        spent.sort_unstable();
        spent.dedup();
        for &output in nest.outputs.iter().filter(|_| !nest.is_inline) {
            let (bytes, wish) = (self.graph[output].bytes(), scope.wishes.get(&output));
            let suits = |buffer: &usize| match wish {
                Some(wish) => wish == buffer,
                None => {
                    bytes >= FEWEST_BYTES_REUSED
                        && self.layout.buffers[*buffer].bytes == bytes
                        && !scope.targets.contains(&Some(*buffer))
                }
            };
            match spent.iter().position(suits) {
                Some(index) => self.put(scope, output, spent.remove(index)),
                None => _ = self.allocate(scope, output),
            }
        }
    }

    fn repeat(&mut self, scope: &mut Scope, node: NodeId, body: &mut Body, uses: &[Value]) {
        let (graph, start) = (self.graph, self.clock);
        let block = &graph[graph[node].op.blocks()[0]];
        let state = graph.overwritten(&graph[node]).into_iter().map(|(array, result)| {
            let of = (!graph[result].fits_registers()).then(|| self.inherit(scope, array, result, uses))?;
            Some(self.buffer(graph[result].bytes(), Kind::State { of }))
        });
        let targets = Vec::from_iter(state);
        let mut inner = self.scope(body, &block.yields, targets.clone());
        // The state must outlast the test, since it is the loop's result.
        let exit = 1 + body.steps.iter().position(|step| matches!(step, Step::Exit(_))).expect("a loop has an exit");
        for (&parameter, &target) in block.parameters.iter().zip(&targets) {
            inner.last_uses.entry(parameter).and_modify(|last| *last = exit.max(*last)).or_insert(exit);
            target.into_iter().for_each(|buffer| self.put(&mut inner, parameter, buffer));
        }
        self.steps(body, &mut inner);
        let mut pending = self.unsettled(&block.yields, &targets);
        body.rotations = self.rotations(&mut pending, &inner, &block.yields, start);
        body.moves = self.moves(&pending);
        graph[node].results.iter().for_each(|result| self.touch(*result));
    }

    fn case(&mut self, scope: &mut Scope, node: NodeId, branches: &mut [Body]) {
        let (graph, results) = (self.graph, &self.graph[node].results);
        let heirs = graph.overwritten(&graph[node]);
        let mut targets = Vec::new();
        for &result in results {
            let taken = heirs.iter().find(|pair| pair.1 == result).and_then(|pair| self.dying(scope, pair.0));
            targets.push((!graph[result].fits_registers()).then(|| {
                match taken.filter(|it| !targets.contains(&Some(*it))) {
                    Some(buffer) => {
                        self.put(scope, result, buffer);
                        buffer
                    }
                    None => self.allocate(scope, result),
                }
            }));
        }
        for (branch, block) in branches.iter_mut().zip(graph[node].op.blocks()) {
            let mut inner = self.scope(branch, &graph[*block].yields, targets.clone());
            inner.owned.extend(targets.iter().flatten().map(|buffer| (*buffer, 0)));
            for (value, last) in &inner.last_uses {
                if let Some(owned) =
                    self.buffer_of(*value).filter(|_| !results.contains(value)).and_then(|it| inner.owned.get_mut(&it))
                {
                    *owned = *last.max(owned);
                }
            }
            self.steps(branch, &mut inner);
            let pending = self.unsettled(&graph[*block].yields, &targets);
            branch.moves = self.moves(&pending);
        }
        results.iter().for_each(|result| self.touch(*result));
    }

    /// The yields that are not in their targets, with those.
    fn unsettled(&mut self, yields: &[Value], targets: &[Option<usize>]) -> Vec<(Value, usize)> {
        yields.iter().for_each(|value| self.touch(*value));
        let pairs = yields.iter().zip(targets).filter_map(|(value, target)| Some((*value, (*target)?)));
        pairs.filter(|(value, target)| self.layout.place(*value) != start_of(*target)).collect()
    }

    /// Copies that work in the order given. What another one overwrites is set aside first.
    fn moves(&mut self, pending: &[(Value, usize)]) -> Vec<Move> {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for &(value, target) in pending {
            let (mut from, bytes) = (self.layout.place(value), self.graph[value].bytes());
            if pending.iter().any(|other| from.base == Base::Buffer(other.1)) {
                let to = start_of(self.temporary(bytes));
                first.push(Move { from: mem::replace(&mut from, to), to, bytes });
            }
            second.push(Move { from, to: start_of(target), bytes });
        }
        [first, second].concat()
    }

    /// Takes from `pending` the chains and the cycles of large buffers that can change places instead.
    fn rotations(
        &mut self,
        pending: &mut Vec<(Value, usize)>,
        scope: &Scope,
        yields: &[Value],
        start: usize,
    ) -> Vec<Rotation> {
        let source = |&(value, target): &(Value, usize)| {
            let buffer = self.whole_buffer(value).filter(|buffer| scope.owned.contains_key(buffer))?;
            let is_yielded_once = yields.iter().filter(|it| self.buffer_of(**it) == Some(buffer)).count() == 1;
            (is_yielded_once && self.graph[value].bytes() >= FEWEST_BYTES_ROTATED).then_some((target, buffer))
        };
        let mut sources = Vec::from_iter(pending.iter().filter_map(source));
        let mut rotations = Vec::new();
        // A chain starts at a buffer whose contents no other takes. What is left then are cycles.
        while let Some(&(any, _)) = sources.first() {
            let first =
                sources.iter().map(|it| it.0).find(|head| sources.iter().all(|it| it.1 != *head)).unwrap_or(any);
            let mut buffers = vec![first];
            while let Some(link) = sources.iter().position(|it| Some(&it.0) == buffers.last()) {
                buffers.push(sources.remove(link).1);
            }
            let is_cycle = buffers.pop_if(|last| *last == first).is_some();
            let last = buffers[buffers.len() - 1];
            if is_cycle || !scope.targets.contains(&Some(last)) {
                let (first_slot, bytes) = (self.layout.slots, self.layout.buffers[last].bytes);
                for &buffer in &buffers {
                    self.layout.buffers[buffer].slot = Some(self.layout.slots);
                    self.layout.buffers[buffer].times = [start, self.clock];
                    self.layout.slots += 1;
                }
                pending.retain(|(_, target)| !buffers.contains(target));
                rotations.push(Rotation { buffers, has_spare: !is_cycle, first_slot, bytes });
            }
        }
        rotations
    }
}
