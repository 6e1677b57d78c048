//! Starts each collective as soon as its operand is ready, and waits for it when there is nothing else to do.
//!
//! The *cursor* is the first step, in the program's order, that has not been placed. Memory beyond what that order needs
//! goes to the results of steps that are ahead of the cursor, and to operands in flight. Their sum is capped.

use super::{
    interiors::{Region, interior_of, volume},
    steps::{Body, Nest, Part, Step},
};
use crate::{
    analysis::{Overlap, Overwrites, cap_for, reorderable},
    graph::{Graph, NodeId, Value},
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

/// A step that leads only to collectives, through at most so many others, goes before the rest.
const FARTHEST_FEEDER: usize = 3;
/// So many steps are looked at for one that fits, or that has an interior. It keeps the compile time linear.
const MOST_STEPS_TRIED: usize = 32;

struct Entry {
    /// Until it is placed.
    step: Option<Step>,
    exchange: Option<NodeId>,
    uses: Vec<Value>,
    results: Vec<Value>,
    /// The entries that need it, and how many of those that it needs are not complete.
    users: Vec<usize>,
    missing: usize,
    /// 0 for a collective, and otherwise the steps on the longest way to one.
    distance: usize,
    /// The trips of a nest that have been placed before it.
    interior: Option<Part>,
}

/// Of a value that has bytes of its own.
#[derive(Default)]
struct Memory {
    /// The steps that have yet to use it or an alias of it. What outlasts the stretch has one more.
    users: usize,
    is_shared: bool,
    /// What it adds to the extra memory.
    charge: usize,
}

struct Scheduler<'a> {
    graph: &'a Graph,
    overlap: Overlap,
    entries: Vec<Entry>,
    makers: FxHashMap<Value, usize>,
    owners: FxHashMap<Value, Value>,
    memory: FxHashMap<Value, Memory>,
    /// Each with its distance first.
    ready: BTreeSet<(usize, usize)>,
    in_flight: VecDeque<usize>,
    /// What there is so far of the values that are begun.
    unfinished: FxHashMap<Value, Region>,
    cursor: usize,
    extra: usize,
    cap: usize,
    order: Vec<Step>,
}

pub fn overlap_collectives(
    graph: &Graph,
    body: &mut Body,
    yields: &[Value],
    overwrites: &Overwrites,
    overlap: Overlap,
) {
    for step in &mut body.steps {
        if let Step::While(node, _) | Step::Case(node, _) = *step {
            let inner = step.bodies_mut().iter_mut().zip(graph[node].op.blocks());
            inner
                .for_each(|(body, block)| overlap_collectives(graph, body, &graph[*block].yields, overwrites, overlap));
        }
    }
    let is_worth_it = |step: &Step| matches!(step, Step::Call(node) if overlap.is_worth_it(graph, &graph[*node]));
    if !body.steps.iter().any(is_worth_it) {
        return;
    }
    let uses =
        body.steps.iter().enumerate().flat_map(|(at, step)| step.uses(graph).into_iter().map(move |it| (it, at)));
    let last_uses = FxHashMap::from_iter(uses.chain(yields.iter().map(|value| (*value, usize::MAX))));
    let mut stretch = Vec::new();
    let steps = mem::take(&mut body.steps).into_iter().map(Some).chain([None]);
    for (end, step) in steps.enumerate() {
        match step {
            Some(step) if !keeps_its_place(graph, &step) => stretch.push(step),
            _ => {
                if stretch.iter().any(is_worth_it) {
                    let outlasts = |value| last_uses.get(&value).is_some_and(|last| *last >= end);
                    stretch = Scheduler::new(graph, overlap, stretch, overwrites, outlasts).run();
                }
                body.steps.extend(stretch.drain(..).chain(step));
            }
        }
    }
}

/// Nothing moves past it, and nothing is in flight while it runs.
fn keeps_its_place(graph: &Graph, step: &Step) -> bool {
    match step {
        Step::Exit(_) => true,
        Step::Call(node) => graph.communicates(&graph[*node]) && reorderable(graph, &graph[*node]).is_none(),
        Step::While(node, _) | Step::Case(node, _) => {
            let mut inside = graph[*node].op.blocks().iter().flat_map(|block| graph.walk(*block));
            inside.any(|inner| graph.communicates(&graph[inner]))
        }
        _ => false,
    }
}

impl<'a> Scheduler<'a> {
    fn new(
        graph: &'a Graph,
        overlap: Overlap,
        steps: Vec<Step>,
        overwrites: &Overwrites,
        outlasts: impl Fn(Value) -> bool,
    ) -> Self {
        let (entries, makers, owners, memory, ready, in_flight, unfinished, order) = Default::default();
        let (cursor, extra, cap) = (0, 0, 0);
        let mut this = Self {
            graph,
            overlap,
            entries,
            makers,
            owners,
            memory,
            ready,
            in_flight,
            unfinished,
            cursor,
            extra,
            cap,
            order,
        };
        let mut readers = FxHashMap::default();
        steps.into_iter().for_each(|step| this.add(step, overwrites, &mut readers));
        for index in (0..this.entries.len()).rev() {
            let entry = &this.entries[index];
            let lasting = Vec::from_iter(entry.results.iter().copied().filter(|it| outlasts(*it)));
            let farthest = entry.users.iter().map(|user| this.entries[*user].distance + 1).max();
            let distance = farthest.filter(|_| lasting.is_empty()).unwrap_or(usize::MAX).min(FARTHEST_FEEDER + 1);
            let distance = if entry.exchange.is_some() { 0 } else { distance };
            this.ready.extend((entry.missing == 0).then_some((distance, index)));
            this.entries[index].distance = distance;
            lasting.into_iter().for_each(|value| this.add_user(value));
        }
        this.cap = cap_for(graph, this.entries.iter().filter_map(|it| it.exchange).map(|node| &graph[node]));
        this
    }

    /// `readers` has the steps so far that use each value or its aliases.
    fn add(&mut self, step: Step, overwrites: &Overwrites, readers: &mut FxHashMap<Value, Vec<usize>>) {
        let (graph, index) = (self.graph, self.entries.len());
        let (mut uses, results) = (step.uses(graph), step.results(graph).to_vec());
        uses.sort_unstable();
        uses.dedup();
        let mut needed = BTreeSet::from_iter(uses.iter().filter_map(|it| self.makers.get(it)).copied());
        // An array that is overwritten before its readers are done would have to be copied.
        let overwritten =
            results.iter().filter_map(|it| overwrites.array_of(*it)).filter(|it| !graph[*it].fits_registers());
        needed.extend(overwritten.flat_map(|array| readers.remove(&self.owner(array))).flatten());
        uses.iter().for_each(|value| readers.entry(self.owner(*value)).or_default().push(index));
        needed.iter().for_each(|maker| self.entries[*maker].users.push(index));
        self.makers.extend(results.iter().map(|result| (*result, index)));
        match (&step, &uses[..]) {
            (Step::Alias(_), [operand]) => _ = self.owners.insert(results[0], self.owner(*operand)),
            _ => {
                self.memory.extend(results.iter().map(|result| (*result, Memory::default())));
                uses.iter().for_each(|value| self.add_user(*value));
            }
        }
        let exchange = if let Step::Call(node) = step { reorderable(graph, &graph[node]).map(|_| node) } else { None };
        let (step, users, missing) = (Some(step), Vec::new(), needed.len());
        self.entries.push(Entry { step, exchange, uses, results, users, missing, distance: 0, interior: None });
    }

    fn owner(&self, value: Value) -> Value {
        self.owners.get(&value).copied().unwrap_or(value)
    }

    fn add_user(&mut self, value: Value) {
        if let Some(memory) = self.memory.get_mut(&self.owner(value)) {
            memory.is_shared = memory.users > 0;
            memory.users += 1;
        }
    }

    fn run(mut self) -> Vec<Step> {
        while self.cursor < self.entries.len() {
            if let Some(index) = self.choose() {
                self.place(index);
            } else if !self.place_an_interior() {
                self.wait();
            }
        }
        while !self.in_flight.is_empty() {
            self.wait();
        }
        self.order
    }

    /// `None` if a wait should come first.
    fn choose(&self) -> Option<usize> {
        let is_idle = self.in_flight.is_empty();
        let at_cursor = (self.entries[self.cursor].missing == 0).then_some(self.cursor);
        for &(distance, index) in self.ready.iter().take(MOST_STEPS_TRIED) {
            let entry = &self.entries[index];
            if self.extra + self.cost_of(index) <= self.room_for(entry) {
                // With nothing to overlap, the program's own order stands.
                return if is_idle && distance > FARTHEST_FEEDER { at_cursor } else { Some(index) };
            } else if !is_idle && entry.exchange.is_some() && !self.grows(entry) {
                return None;
            }
        }
        at_cursor.filter(|index| is_idle || (self.entries[*index].exchange.is_none() && self.extra <= self.cap))
    }

    /// Whether it is a collective that gives more than it takes.
    fn grows(&self, entry: &Entry) -> bool {
        let graph = self.graph;
        entry.exchange.is_some_and(|it| graph[graph[it].results[0]].bytes() > graph[graph[it].operands[0]].bytes())
    }

    /// Gathers are often ready from the start, and must leave room for the others.
    fn room_for(&self, entry: &Entry) -> usize {
        if self.grows(entry) { self.cap / 2 } else { self.cap }
    }

    fn operand_bytes(&self, index: usize) -> usize {
        let operand = self.entries[index].exchange.map(|node| self.owner(self.graph[node].operands[0]));
        operand.filter(|it| self.memory.contains_key(it)).map_or(0, |it| self.graph[it].bytes())
    }

    fn cost_of(&self, index: usize) -> usize {
        let entry = &self.entries[index];
        let is_new =
            |result: &&Value| index > self.cursor && entry.interior.is_none() && self.memory.contains_key(result);
        self.operand_bytes(index) + entry.results.iter().filter(is_new).map(|it| self.graph[*it].bytes()).sum::<usize>()
    }

    fn set_charge(&mut self, value: Value, charge: impl FnOnce(usize) -> usize) {
        if let Some(memory) = self.memory.get_mut(&value) {
            let new = charge(memory.charge);
            self.extra = self.extra - mem::replace(&mut memory.charge, new) + new;
        }
    }

    fn charge_results(&mut self, index: usize) {
        for result in self.entries[index].results.clone() {
            let bytes = if index > self.cursor { self.graph[result].bytes() } else { 0 };
            self.set_charge(result, |_| bytes);
        }
    }

    fn place(&mut self, index: usize) {
        self.ready.remove(&(self.entries[index].distance, index));
        self.charge_results(index);
        let entry = &mut self.entries[index];
        let step = entry.step.take().expect("it is placed once");
        if let Some(node) = entry.exchange {
            self.order.push(Step::Start(node));
            self.in_flight.push_back(index);
            self.unfinished.insert(entry.results[0], None);
            self.extra += self.operand_bytes(index);
        } else {
            self.order.push(match (step, entry.interior.take()) {
                (Step::Nest(nest), Some(interior)) => Step::Nest(nest.only(Part { is_interior: false, ..interior })),
                (step, _) => step,
            });
            self.complete(index);
        }
        while self.entries.get(self.cursor).is_some_and(|entry| entry.step.is_none()) {
            self.entries[self.cursor].results.clone().into_iter().for_each(|result| self.set_charge(result, |_| 0));
            self.cursor += 1;
        }
    }

    fn complete(&mut self, index: usize) {
        let Entry { uses, results, users, .. } = &self.entries[index];
        let (uses, users, is_alias) =
            (uses.clone(), users.clone(), results.iter().any(|it| self.owners.contains_key(it)));
        results.iter().for_each(|result| _ = self.unfinished.remove(result));
        for owner in Vec::from_iter(uses.into_iter().filter(|_| !is_alias).map(|value| self.owner(value))) {
            let Some(memory) = self.memory.get_mut(&owner) else { continue };
            memory.users -= 1;
            if memory.users == 0 {
                self.set_charge(owner, |_| 0);
            }
        }
        for user in users {
            let entry = &mut self.entries[user];
            entry.missing -= 1;
            self.ready.extend((entry.missing == 0).then_some((entry.distance, user)));
        }
    }

    /// For the oldest. If nothing has come since its start, it is a blocking call after all.
    fn wait(&mut self) {
        let index = self.in_flight.pop_front().expect("the step at the cursor is ready, or needs one in flight");
        let node = self.entries[index].exchange.expect("it is a collective");
        let is_its_start = |last: &mut Step| matches!(last, Step::Start(it) if *it == node);
        let is_blocking = self.overlap != Overlap::All && self.order.pop_if(is_its_start).is_some();
        self.order.push(if is_blocking { Step::Call(node) } else { Step::Wait(node) });
        let (bytes, operand) = (self.operand_bytes(index), self.owner(self.graph[node].operands[0]));
        self.extra -= bytes;
        // The program's order would hold the operand until here, in the result's stead.
        let is_still_held = |memory: &Memory| !memory.is_shared && self.makers[&operand] < self.cursor;
        if self.memory.get(&operand).is_some_and(is_still_held) {
            self.set_charge(self.graph[node].results[0], |charge| charge.saturating_sub(bytes));
        }
        self.complete(index);
    }

    /// Says whether it has found one.
    fn place_an_interior(&mut self) -> bool {
        let waiting = (self.cursor..self.entries.len()).take(MOST_STEPS_TRIED);
        let found = waiting.filter(|index| self.entries[*index].missing > 0).find_map(|index| {
            let Entry { step: Some(Step::Nest(nest)), interior: None, uses, .. } = &self.entries[index] else {
                return None;
            };
            let is_begun = |value: &Value| self.makers.get(value).is_none_or(|maker| self.has_begun(*maker));
            (uses.iter().all(is_begun) && self.extra + self.cost_of(index) <= self.cap).then_some(())?;
            Some((index, nest.clone(), interior_of(self.graph, nest, |leaf| self.unfinished.get(&leaf).cloned())?))
        });
        let Some((index, nest, interior)) = found else { return false };
        self.charge_results(index);
        self.unfinished.extend(nest.outputs.iter().map(|output| (*output, interior.region.clone())));
        let part = Part { trips: interior.trips, is_interior: true };
        self.entries[index].interior = Some(part.clone());
        self.order.push(Step::Nest(nest.only(part)));
        true
    }

    fn has_begun(&self, index: usize) -> bool {
        self.entries[index].step.is_none() || self.entries[index].interior.is_some()
    }
}

impl Nest {
    fn only(self, part: Part) -> Self {
        let all: usize = self.loops.iter().map(|it| it.trips()).product();
        let trips = if part.is_interior { volume(&part.trips) } else { all - volume(&part.trips) };
        Self { cycles: (self.cycles as f64 * trips as f64 / all as f64) as u64, part: Some(part), ..self }
    }
}
