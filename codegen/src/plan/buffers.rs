//! Gives every value that is in memory a place, and adds the copies that updates in place and loops then need.
//!
//! A block *owns* the buffers that it may overwrite: its own temporaries, and those in which it must leave its yields.
//! A value that is on its way to a yield is made in that buffer from the start, if the buffer is free by then.

use super::{
    layout::{ALIGNMENT, Base, Buffer, Home, Layout, Place},
    steps::{Body, Move, Nest, Root, Rotation, Step},
};
use crate::{
    analysis::Overwrites,
    graph::{BlockId, Graph, NodeId, Op, Value},
};
use manifest::native::{Storage, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, mem};

/// Smaller arrays are copied sooner than their addresses are changed and restored,
const FEWEST_BYTES_ROTATED: usize = 2048;
/// and gain nothing from being overwritten by their successors.
const FEWEST_BYTES_REUSED: usize = 16 << 10;

struct Planner<'a> {
    graph: &'a Graph,
    overwrites: &'a Overwrites,
    layout: Layout,
    clock: usize,
    /// The positions of the arguments that are given up, which are their buffers' numbers too. Any other is overwritten
    /// only where that saves a copy.
    donated: &'a BTreeSet<usize>,
    /// What libraries' functions are given. They may count on XLA's alignment.
    foreign_operands: FxHashSet<Value>,
}

/// A yield that is not yet in the buffer where it belongs.
#[derive(Clone, Copy)]
struct Unsettled {
    value: Value,
    target: usize,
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

pub fn assign(
    graph: &Graph,
    function: BlockId,
    body: &mut Body,
    overwrites: &Overwrites,
    donated: &BTreeSet<usize>,
) -> Layout {
    let (arguments, yields) = (&graph[function].parameters, &graph[function].yields);
    let nodes = graph.walk(function).into_iter().map(|node| &graph[node]);
    let foreign_calls = nodes.filter(|node| matches!(graph.work(node), Some(Work::Foreign { .. })));
    let foreign_operands = foreign_calls.flat_map(|node| &node.operands).copied().collect();
    let layout = Layout::new(arguments.len(), yields.len());
    let mut planner = Planner { graph, overwrites, layout, clock: 0, donated, foreign_operands };
    let mut scope = planner.scope(body, yields, Vec::new());
    for (position, &argument) in arguments.iter().enumerate() {
        let buffer = planner.buffer(graph[argument].bytes(), Home::Argument(position));
        planner.put(&mut scope, argument, buffer);
    }
    planner.steps(body, &mut scope);

    for (position, &value) in yields.iter().enumerate() {
        match planner.whole_buffer(value).map(|buffer| &mut planner.layout.buffers[buffer].home) {
            Some(&mut Home::Argument(argument)) => planner.layout.results[position] = Storage::Argument(argument),
            Some(&mut Home::Result(earlier)) => planner.layout.results[position] = Storage::EarlierResult(earlier),
            Some(home) => *home = Home::Result(position),
            None => {
                planner.touch(value);
                let buffer = planner.buffer(graph[value].bytes(), Home::Result(position));
                body.moves.push(planner.copy(value, buffer));
            }
        }
    }
    planner.layout.pack_scratch();
    planner.layout
}

impl Planner<'_> {
    fn buffer(&mut self, bytes: usize, home: Home) -> usize {
        self.layout.buffers.push(Buffer { bytes, home, slot: None, first_use: self.clock, last_use: self.clock });
        self.layout.buffers.len() - 1
    }

    fn temporary(&mut self, bytes: usize) -> usize {
        self.buffer(bytes, Home::Scratch { offset: 0 })
    }

    fn copy(&self, value: Value, buffer: usize) -> Move {
        Move { value, from: self.layout.place(value), to: Place::start_of(buffer) }
    }

    fn buffer_of(&self, value: Value) -> Option<usize> {
        self.layout.place(value).buffer()
    }

    /// The buffer that `value` fills.
    fn whole_buffer(&self, value: Value) -> Option<usize> {
        self.buffer_of(value).filter(|buffer| self.layout.buffers[*buffer].bytes == self.graph[value].bytes())
    }

    fn touch(&mut self, value: Value) {
        if let Some(buffer) = self.buffer_of(value) {
            self.layout.buffers[buffer].last_use = self.clock;
        }
    }

    /// Makes `buffer`, which the scope then owns, the place of `value`.
    fn put(&mut self, scope: &mut Scope, value: Value, buffer: usize) {
        self.layout.places.insert(value, Place::start_of(buffer));
        scope.owned.insert(buffer, scope.last_uses.get(&value).copied().unwrap_or(scope.step));
        if let Home::Argument(position) = self.layout.buffers[buffer].home
            && scope.step > 0
        {
            self.layout.overwritten.insert(position);
        }
        self.touch(value);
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
                    heirs.extend(self.overwrites.by(&graph[*node]).map(|it| (it.array, it.result)));
                }
                _ => {}
            }
            for value in step.uses(graph) {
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
            let uses = step.uses(self.graph);
            match &mut step {
                Step::Nest(nest) if nest.is_border() => {}
                Step::Nest(nest) => self.nest(scope, nest, &uses),
                Step::Alias(node) => self.alias(scope, *node),
                Step::Call(node) | Step::Start(node) => self.call(scope, *node, &uses),
                Step::While(node, body) => self.repeat(scope, *node, body, &uses),
                Step::Case(node, branches) => self.case(scope, *node, branches),
                Step::Wait(_) | Step::Exit(_) | Step::Copy(_) => {}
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
        let spent = || self.donated.iter().copied().find(|it| self.layout.buffers[*it].bytes == bytes && is_free(it));
        let buffer = scope
            .wishes
            .get(&value)
            .copied()
            .filter(is_free)
            .or_else(|| is_result.then(spent)?)
            .unwrap_or_else(|| self.temporary(bytes));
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
        for &result in &self.graph[node].results {
            match self.overwrites.array_of(result).and_then(|array| self.spent_on(scope, array, uses)) {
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
            scope.steps.push(Step::Copy(self.copy(array, buffer)));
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
            _ => Place::start_of(self.allocate(scope, result)),
        };
        let alignment =
            if self.foreign_operands.contains(&result) { ALIGNMENT } else { self.graph[result].element.bytes() };
        if !place.offset.is_multiple_of(alignment) {
            let to = Place::start_of(self.allocate(scope, result));
            return scope.steps.push(Step::Copy(Move { value: result, from: place, to }));
        }
        self.layout.places.insert(result, place);
        // A branch may own a buffer whose contents it did not make.
        if let Some(last) = self.buffer_of(result).and_then(|buffer| scope.owned.get_mut(&buffer)) {
            *last = scope.last_uses.get(&result).copied().unwrap_or(0).max(*last);
        }
    }

    fn nest(&mut self, scope: &mut Scope, nest: &Nest, uses: &[Value]) {
        if let Some(update) = nest.update(self.graph) {
            let pairs = update.arrays.iter().zip(&nest.outputs);
            return pairs.for_each(|(array, result)| _ = self.inherit(scope, *array, *result, uses));
        }
        let mut spent = Vec::from_iter(nest.leaves.iter().filter_map(|leaf| self.dying(scope, leaf.value)));
        spent.retain(|&buffer| {
            let mut readers = nest.leaves.iter().filter(|leaf| self.buffer_of(leaf.value) == Some(buffer));
            let is_lent = matches!(self.layout.buffers[buffer].home, Home::Argument(it) if !self.donated.contains(&it));
            readers.all(|leaf| leaf.is_aligned && self.whole_buffer(leaf.value).is_some())
                && !nest.loops.iter().any(|it| it.overlaps())
                && !is_lent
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
        let state = graph[node].operands.iter().zip(&graph[node].results).map(|(&array, &result)| {
            let of = (!graph[result].fits_registers()).then(|| self.inherit(scope, array, result, uses))?;
            Some(self.buffer(graph[result].bytes(), Home::State { of }))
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
        let mut targets = Vec::new();
        for &result in results {
            let taken = self.overwrites.array_of(result).and_then(|array| self.dying(scope, array));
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

    fn unsettled(&mut self, yields: &[Value], targets: &[Option<usize>]) -> Vec<Unsettled> {
        yields.iter().for_each(|value| self.touch(*value));
        let all = yields.iter().zip(targets).filter_map(|(&value, &target)| Some(Unsettled { value, target: target? }));
        all.filter(|it| self.layout.place(it.value) != Place::start_of(it.target)).collect()
    }

    /// Copies that work in the order given. What another one overwrites is set aside first.
    fn moves(&mut self, pending: &[Unsettled]) -> Vec<Move> {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for &Unsettled { value, target } in pending {
            let mut copy = self.copy(value, target);
            if pending.iter().any(|other| copy.from.buffer() == Some(other.target)) {
                let aside = Place::start_of(self.temporary(self.graph[value].bytes()));
                first.push(Move { to: aside, ..copy });
                copy.from = aside;
            }
            second.push(copy);
        }
        [first, second].concat()
    }

    /// Takes from `pending` the chains and the cycles of large buffers that can change places instead.
    fn rotations(
        &mut self,
        pending: &mut Vec<Unsettled>,
        scope: &Scope,
        yields: &[Value],
        start: usize,
    ) -> Vec<Rotation> {
        let source = |&Unsettled { value, target }: &Unsettled| {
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
                    let buffer = &mut self.layout.buffers[buffer];
                    (buffer.slot, buffer.first_use, buffer.last_use) = (Some(self.layout.slots), start, self.clock);
                    self.layout.slots += 1;
                }
                pending.retain(|it| !buffers.contains(&it.target));
                rotations.push(Rotation { buffers, has_spare: !is_cycle, first_slot, bytes });
            }
        }
        rotations
    }
}
