//! Turns fingerprints back into words, with the source locations that the manifest has.

use super::{
    fingerprint::{ANY_CALLER, Fingerprint},
    group::{self, Rank, id_of},
};
use crate::system::lock;
use manifest::{Collective, Kind, Manifest, Reducer, Scalar};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

/// The programs that a job has.
#[derive(Default)]
pub(crate) struct Catalog(Mutex<Programs>);

#[derive(Default)]
struct Programs {
    added: u64,
    legends: Vec<Weak<Legend>>,
}

/// One program's groups and collectives.
pub(crate) struct Legend {
    /// The same on every process.
    number: u64,
    /// By the tag in a fingerprint.
    groups: Mutex<HashMap<u32, Arc<[Rank]>>>,
    /// The manifest's collectives, and the tags of each grouping's groups.
    collectives: Vec<Collective>,
    groupings: Vec<Vec<u32>>,
}

/// The groups of each of a manifest's groupings, for a program on `members`.
pub(crate) fn expand_groupings(manifest: &Manifest, members: &[Rank]) -> Vec<Vec<Vec<Rank>>> {
    let grid = manifest.grid.fit(members.len());
    let as_ranks = |group: Vec<usize>| group.into_iter().filter_map(|at| members.get(at).copied()).collect();
    let expand = |grouping: &manifest::Grouping| grid.map(|grid| grouping.expand(grid)).unwrap_or_default();
    manifest.groupings.iter().map(|grouping| expand(grouping).into_iter().map(as_ranks).collect()).collect()
}

impl Legend {
    /// The tag of this program's calls in the group, and the process's one copy of its members.
    pub fn remember(&self, members: &[Rank]) -> (u32, Arc<[Rank]>) {
        let tag = id_of(members).wrapping_add(self.number) as u32;
        let known = lock(&self.groups).entry(tag).or_insert_with(|| members.into()).clone();
        (tag, if *known == *members { known } else { members.into() })
    }
}

impl Catalog {
    /// The program is forgotten when its legend is dropped. Without an `identity`, it is known by its place in the order.
    pub fn add(&self, identity: Option<u64>, members: &[Rank], manifest: Option<&Manifest>) -> Arc<Legend> {
        let programs = &mut *lock(&self.0);
        programs.added += 1;
        let number = identity.unwrap_or(programs.added);
        let collectives = manifest.map(|it| it.collectives.clone()).unwrap_or_default();
        let mut legend = Legend { number, groups: Mutex::default(), collectives, groupings: vec![] };
        for groups in manifest.map(|it| expand_groupings(it, members)).unwrap_or_default() {
            legend.groupings.push(groups.iter().map(|group| legend.remember(group).0).collect());
        }
        let legend = Arc::new(legend);
        programs.legends.retain(|it| it.strong_count() > 0);
        programs.legends.push(Arc::downgrade(&legend));
        legend
    }

    fn legend_of(&self, call: &Fingerprint) -> Option<Arc<Legend>> {
        let has_group = |legend: &Arc<Legend>| lock(&legend.groups).contains_key(&call.group);
        lock(&self.0).legends.iter().rev().filter_map(Weak::upgrade).find(has_group)
    }

    /// Where in the source the call can have come from. Calls that look alike cannot be told apart.
    pub fn location(&self, call: &Fingerprint) -> Option<String> {
        const SHOWN: usize = 3;
        let legend = self.legend_of(call)?;
        let matches = |it: &&Collective| {
            (it.kind as u8, it.scalar as u8) == (call.kind, call.scalar)
                && it.reducer == Reducer::from_code(call.reducer)
                && it.count.is_none_or(|count| count == call.count())
                && legend.groupings[it.grouping].contains(&call.group)
        };
        let mut places: Vec<&str> = Vec::new();
        for place in legend.collectives.iter().filter(matches).map(|it| it.location.as_str()) {
            if !place.is_empty() && !places.contains(&place) {
                places.push(place);
            }
        }
        let more =
            if places.len() > SHOWN { format!(" or {} other places", places.len() - SHOWN) } else { String::new() };
        (!places.is_empty()).then(|| places[..places.len().min(SHOWN)].join(" or ") + &more)
    }

    /// Such as `all_reduce (sum) of 4 x f32`.
    pub fn name(call: &Fingerprint) -> String {
        let kind = match (call.flags, Kind::from_code(call.kind), Reducer::from_code(call.reducer)) {
            (Fingerprint::SPLIT, ..) => return "a channel split".into(),
            (Fingerprint::BARRIER, ..) => return "a barrier".into(),
            (Fingerprint::GCL_STEP, ..) => return "a GCL program".into(),
            (Fingerprint::EXCHANGE, ..) => return "a step that the processes take together".into(),
            (Fingerprint::SENDS, ..) => "send_recv (only sending)".into(),
            (Fingerprint::RECEIVES, ..) => "send_recv (only receiving)".into(),
            (_, Some(Kind::Broadcast), _) => format!("broadcast (root {})", call.root),
            (_, Some(Kind::Reduce), Some(reducer)) => format!("reduce ({reducer}, root {})", call.root),
            (_, Some(kind), Some(reducer)) => format!("{kind} ({reducer})"),
            (_, Some(kind), None) => kind.to_string(),
            (_, None, _) => "an unknown collective".into(),
        };
        let scalar = Scalar::from_code(call.scalar).map(|scalar| scalar.to_string()).unwrap_or_default();
        format!("{kind} of {} x {}", call.count(), scalar.trim_start_matches('s'))
    }

    pub fn describe(&self, call: &Fingerprint) -> String {
        let group = match self.legend_of(call) {
            Some(legend) => format!("group [{}]", group::list(&lock(&legend.groups)[&call.group])),
            None => "another group".into(),
        };
        let number = if call.sequence > 0 { format!(" (its collective #{})", call.sequence) } else { String::new() };
        let place = self.location(call).map(|place| format!(" at {place}")).unwrap_or_default();
        format!("{} in {group}{number}{place}", Self::name(call))
    }

    pub fn describe_mismatch(&self, mut sides: [(Rank, Fingerprint); 2]) -> String {
        sides.sort_by_key(|(rank, _)| *rank);
        let [(first, first_call), (second, second_call)] = sides;
        let callers = [first_call.caller, second_call.caller];
        let cause = match callers[0] != callers[1] && !callers.contains(&ANY_CALLER) {
            true => " from threads of different names, whose arrays would be mixed; make shared calls from one thread",
            false => "",
        };
        let mut text = format!(
            "mismatched collectives{cause}:\n  {first} called {}\n  {second} called {}",
            self.describe(&first_call),
            self.describe(&second_call)
        );
        let are_in_different_programs = match [&first_call, &second_call].map(|call| self.legend_of(call)) {
            [Some(first), Some(second)] => first.number != second.number,
            // A manifest gives all of a program's groups.
            [Some(known), None] | [None, Some(known)] => !known.groupings.is_empty(),
            [None, None] => false,
        };
        if are_in_different_programs {
            text += "\n  they are in different programs";
        } else if first_call.invocation != second_call.invocation {
            let is_first_ahead = first_call.invocation.wrapping_sub(second_call.invocation) as i16 > 0;
            let (ahead, behind) = if is_first_ahead { (first, second) } else { (second, first) };
            text += &format!("\n  {ahead} has returned from the call that {behind} is still in");
        }
        text
    }
}
