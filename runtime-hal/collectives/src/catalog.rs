//! Turns fingerprints back into words, with the source locations that the manifest has.

use crate::{
    Rank,
    fingerprint::Fingerprint,
    group::{self, id_of},
    lock,
};
use manifest::{Collective, Kind, Manifest, Reducer, Scalar};
use std::{collections::HashMap, sync::Mutex};

#[derive(Default)]
pub(crate) struct Catalog {
    /// By the id in a fingerprint.
    groups: Mutex<HashMap<u32, Vec<Rank>>>,
    /// The manifest's collectives, and the ids of each grouping's groups.
    collectives: Vec<Collective>,
    groupings: Vec<Vec<u32>>,
}

/// The groups of each of a manifest's groupings, in a job of `ranks`.
pub(crate) fn expand_groupings(manifest: &Manifest, ranks: usize) -> Vec<Vec<Vec<Rank>>> {
    let grid = manifest.grid.fit(ranks);
    let as_ranks = |group: Vec<usize>| group.into_iter().map(Rank).collect();
    let expand = |grouping: &manifest::Grouping| grid.map(|grid| grouping.expand(grid)).unwrap_or_default();
    manifest.groupings.iter().map(|grouping| expand(grouping).into_iter().map(as_ranks).collect()).collect()
}

impl Catalog {
    pub fn new(manifest: Option<&Manifest>, ranks: usize) -> Self {
        let mut catalog = Self::default();
        if let Some(manifest) = manifest {
            catalog.collectives = manifest.collectives.clone();
            let groupings = expand_groupings(manifest, ranks);
            catalog.groupings =
                groupings.iter().map(|groups| groups.iter().map(|it| catalog.remember(it)).collect()).collect();
        }
        catalog
    }

    pub fn remember(&self, members: &[Rank]) -> u32 {
        let id = id_of(members) as u32;
        lock(&self.groups).entry(id).or_insert_with(|| members.to_vec());
        id
    }

    /// Where in the source the call can have come from. Calls that look alike cannot be told apart.
    pub fn location(&self, call: &Fingerprint) -> Option<String> {
        const SHOWN: usize = 3;
        let matches = |it: &&Collective| {
            (it.kind as u8, it.scalar as u8) == (call.kind, call.scalar)
                && it.reducer == Reducer::from_code(call.reducer)
                && it.count.is_none_or(|count| count == call.count)
                && self.groupings[it.grouping].contains(&call.group)
        };
        let mut places: Vec<&str> = Vec::new();
        for place in self.collectives.iter().filter(matches).map(|it| it.location.as_str()) {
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
            (Fingerprint::SENDS, ..) => "send_recv (only sending)".into(),
            (Fingerprint::RECEIVES, ..) => "send_recv (only receiving)".into(),
            (_, Some(Kind::Broadcast), _) => format!("broadcast (root {})", call.root),
            (_, Some(Kind::Reduce), Some(reducer)) => format!("reduce ({reducer}, root {})", call.root),
            (_, Some(kind), Some(reducer)) => format!("{kind} ({reducer})"),
            (_, Some(kind), None) => kind.to_string(),
            (_, None, _) => "an unknown collective".into(),
        };
        let scalar = Scalar::from_code(call.scalar).map(|scalar| scalar.to_string()).unwrap_or_default();
        format!("{kind} of {} x {}", call.count, scalar.trim_start_matches('s'))
    }

    pub fn describe(&self, call: &Fingerprint) -> String {
        let group = match lock(&self.groups).get(&call.group) {
            Some(members) => format!("group [{}]", group::list(members)),
            None => "another group".into(),
        };
        let number = if call.sequence > 0 { format!(" (its collective #{})", call.sequence) } else { String::new() };
        let place = self.location(call).map(|place| format!(" at {place}")).unwrap_or_default();
        format!("{} in {group}{number}{place}", Self::name(call))
    }

    pub fn describe_mismatch(&self, mut sides: [(Rank, Fingerprint); 2]) -> String {
        sides.sort_by_key(|(rank, _)| *rank);
        let [(first, first_call), (second, second_call)] = sides;
        let mut text = format!(
            "mismatched collectives:\n  {first} called {}\n  {second} called {}",
            self.describe(&first_call),
            self.describe(&second_call)
        );
        if first_call.invocation != second_call.invocation {
            let is_first_ahead = first_call.invocation.wrapping_sub(second_call.invocation) as i16 > 0;
            let (ahead, behind) = if is_first_ahead { (first, second) } else { (second, first) };
            text += &format!("\n  {ahead} has returned from the call that {behind} is still in");
        }
        text
    }
}
