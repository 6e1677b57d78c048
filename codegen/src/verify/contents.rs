//! Runs a plan with the names of values in place of their elements, to see that every read finds what it is after.

use super::{
    fault::{Fault, Result, require},
    flight, lifetimes, nests,
};
use crate::{
    graph::{BlockId, Graph, Node, NodeId, Op, Value},
    plan::{Base, Body, Home, Layout, Move, Nest, Place, Plan, Root, Step},
};
use manifest::native::{Storage, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::RangeInclusive;

/// The bytes of a value that some step has made, from an offset on.
#[derive(Clone, Copy, PartialEq)]
struct Contents {
    value: Value,
    offset: usize,
}

struct Machine<'a> {
    graph: &'a Graph,
    layout: &'a Layout,
    /// What each value that needs no work is a part of.
    aliases: FxHashMap<Value, Contents>,
    /// By buffer.
    memory: Vec<Option<Contents>>,
    registers: FxHashSet<Value>,
    /// Each buffer that has been written, with what it had, so that the next branch can start afresh.
    undo: Vec<(usize, Option<Contents>)>,
    clock: usize,
    times: Vec<Option<RangeInclusive<usize>>>,
}

pub fn verify_plan(graph: &Graph, function: BlockId, Plan { body, layout }: &Plan) -> Result {
    let (aliases, registers, undo, clock) = Default::default();
    let (memory, times) = (vec![None; layout.buffers.len()], vec![None; layout.buffers.len()]);
    let mut machine = Machine { graph, layout, aliases, memory, registers, undo, clock, times };
    machine.find_aliases(body);
    let buffers = FxHashMap::from_iter(layout.buffers.iter().map(|buffer| buffer.home).zip(0..));
    for (buffer, it) in layout.buffers.iter().enumerate() {
        if let Home::Argument(position) = it.home {
            machine.memory[buffer] = Some(machine.contents_of(graph[function].parameters[position]));
        }
    }
    machine.steps(body, &[])?;
    body.moves.iter().try_for_each(|copy| machine.copy(copy))?;
    for (position, (&value, storage)) in graph[function].yields.iter().zip(&layout.results).enumerate() {
        let home = match *storage {
            Storage::New => Home::Result(position),
            Storage::Argument(argument) => Home::Argument(argument),
            Storage::EarlierResult(earlier) => Home::Result(earlier),
        };
        let &buffer = buffers.get(&home).ok_or_else(|| Fault::new("a result has no buffer"))?;
        machine.find(value, Place::start_of(buffer))?;
    }
    lifetimes::check(layout, &machine.times)
}

impl Machine<'_> {
    fn find_aliases(&mut self, body: &Body) {
        for step in &body.steps {
            if let Step::Alias(node) = step
                && let (node, Some(start)) = (&self.graph[*node], self.graph.start_in_operand(&self.graph[*node]))
            {
                let whole = self.contents_of(node.operands[0]);
                self.aliases.insert(node.results[0], Contents { offset: whole.offset + start, ..whole });
            }
            step.bodies().iter().for_each(|inner| self.find_aliases(inner));
        }
    }

    fn contents_of(&self, value: Value) -> Contents {
        self.aliases.get(&value).copied().unwrap_or(Contents { value, offset: 0 })
    }

    /// The buffer whose bytes a loop's state has.
    fn owner(&self, buffer: usize) -> usize {
        if let Home::State { of } = self.layout.buffers[buffer].home { self.owner(of) } else { buffer }
    }

    fn buffer_of(&self, value: Value) -> Option<usize> {
        self.layout.place(value).buffer().map(|buffer| self.owner(buffer))
    }

    /// Notes a use of so many bytes of a buffer, and gives its owner.
    fn touch(&mut self, buffer: usize, end: usize) -> Result<usize> {
        let buffer = self.owner(buffer);
        require(end <= self.layout.buffers[buffer].bytes, "a value leaves its buffer")?;
        self.times[buffer] = Some(self.times[buffer].as_ref().map_or(self.clock, |it| *it.start())..=self.clock);
        Ok(buffer)
    }

    fn find(&mut self, value: Value, Place { base, offset }: Place) -> Result {
        let (graph, wanted) = (self.graph, self.contents_of(value));
        let is_constant = |index| graph.definition(wanted.value).is_some_and(|node| node.op == Op::Constant(index));
        let found = match base {
            Base::Buffer(buffer) => {
                let buffer = self.touch(buffer, offset + graph[value].bytes())?;
                self.memory[buffer]
            }
            Base::Constant(index) => is_constant(index).then_some(Contents { offset: 0, ..wanted }),
            Base::Registers(value) => self.registers.contains(&value).then_some(Contents { value, offset: 0 }),
        };
        let found = found.map(|whole| Contents { offset: whole.offset + offset, ..whole });
        require(found == Some(wanted), "a value is read where it is not, or no longer is")
    }

    fn read(&mut self, values: impl IntoIterator<Item = Value>) -> Result {
        values.into_iter().try_for_each(|value| {
            let place = self.layout.place(value);
            require(place.offset.is_multiple_of(self.graph[value].element.bytes()), "a value is not aligned")?;
            self.find(value, place)
        })
    }

    fn set(&mut self, buffer: usize, contents: Option<Contents>) {
        let old = std::mem::replace(&mut self.memory[buffer], contents);
        self.undo.push((buffer, old));
    }

    fn store(&mut self, value: Value, place: Place) -> Result {
        let Place { base: Base::Buffer(buffer), offset: 0 } = place else {
            return Err(Fault::new("a value has no buffer"));
        };
        let buffer = self.touch(buffer, self.graph[value].bytes())?;
        let is_lent =
            matches!(self.layout.buffers[buffer].home, Home::Argument(it) if !self.layout.overwritten.contains(&it));
        require(!is_lent, "an argument is overwritten, and the runtime is not told")?;
        self.set(buffer, Some(self.contents_of(value)));
        Ok(())
    }

    fn write(&mut self, values: &[Value]) -> Result {
        values.iter().try_for_each(|value| self.store(*value, self.layout.place(*value)))?;
        self.read(values.iter().copied())
    }

    /// The state of a loop, or the results of a branch.
    fn define(&mut self, values: &[Value]) -> Result {
        let (small, large): (Vec<_>, Vec<_>) = values.iter().partition(|it| self.graph[**it].fits_registers());
        self.registers.extend(small);
        self.write(&large)
    }

    /// Each of `values` must be where the same one of `targets` is about to be.
    fn pass_on(&mut self, values: &[Value], targets: &[Value]) -> Result {
        for (&value, &target) in values.iter().zip(targets) {
            if self.graph.definition(value).is_none_or(|node| node.op != Op::Undefined) {
                self.find(value, self.layout.place(target))?;
            }
        }
        Ok(())
    }

    /// As [`Self::pass_on`] for the large ones. The small ones are read into registers.
    fn carry(&mut self, values: &[Value], targets: &[Value]) -> Result {
        let mut pairs = values.iter().zip(targets).filter(|(value, _)| !self.graph[**value].fits_registers());
        pairs.try_for_each(|(value, target)| self.pass_on(&[*value], &[*target]))
    }

    fn read_small(&mut self, values: &[Value]) -> Result {
        let graph = self.graph;
        self.read(values.iter().copied().filter(|value| graph[*value].fits_registers()))
    }

    fn copy(&mut self, &Move { value, from, to }: &Move) -> Result {
        self.find(value, from)?;
        let [source, target] = [from, to].map(|place| place.buffer().map(|buffer| self.owner(buffer)));
        require(source != target, "a copy overlaps itself")?;
        self.store(value, to)
    }

    /// `state` are the parameters of the loop whose body this is.
    fn steps(&mut self, body: &Body, state: &[Value]) -> Result {
        let graph = self.graph;
        let at = |node: NodeId| move |fault: Fault| fault.at(graph, node);
        flight::check(graph, body, |value| self.contents_of(value).value)?;
        for step in &body.steps {
            // A copy prepares the step that follows it, at the same time.
            match step {
                Step::Copy(copy) => {
                    self.copy(copy)?;
                    continue;
                }
                Step::Nest(nest) => {
                    self.nest(nest).map_err(at(graph.node_of(nest.outputs[0]).expect("it is computed")))?
                }
                Step::Alias(node) if graph[*node].op == Op::Undefined => {
                    self.write(&graph[*node].results).map_err(at(*node))?
                }
                Step::Alias(node) => self.read([graph[*node].results[0]]).map_err(at(*node))?,
                Step::Call(node) | Step::Start(node) => self.call(&graph[*node]).map_err(at(*node))?,
                Step::Wait(node) => self.read(step.uses(graph)).map_err(at(*node))?,
                Step::While(node, body) => self.repeat(&graph[*node], body)?,
                Step::Exit(goes_on) => self.read(state.iter().copied().chain([*goes_on]))?,
                Step::Case(node, branches) => self.case(&graph[*node], branches)?,
            }
            self.clock += 1;
        }
        Ok(())
    }

    /// What the outputs do not replace must still be there when they have been written.
    fn nest(&mut self, nest: &Nest) -> Result {
        let (graph, leaves) = (self.graph, nest.leaves.iter().map(|leaf| leaf.value));
        nests::check(graph, nest)?;
        self.read(leaves.clone())?;
        if nest.is_border() {
            self.read(nest.outputs.iter().copied())?;
        }
        if let Some(update) = nest.update(graph) {
            self.pass_on(update.arrays, &nest.outputs)?;
        } else if nest.is_inline {
            self.registers.extend(&nest.outputs);
            return self.read(nest.outputs.iter().copied());
        }
        self.write(&nest.outputs)?;
        let is_replaced = |leaf: Value| {
            let is_in_its_place = |output: &Value| {
                self.layout.place(*output) == self.layout.place(leaf) && graph[*output].bytes() == graph[leaf].bytes()
            };
            nest.root == Root::Map
                && nest.outputs.iter().any(is_in_its_place)
                && nests::reads_in_step(graph, nest, leaf)
        };
        self.read(Vec::from_iter(leaves.filter(|leaf| !is_replaced(*leaf))))
    }

    fn call(&mut self, node: &Node) -> Result {
        self.read(node.operands.iter().copied())?;
        self.write(&node.results)?;
        let aliases = self.graph.work(node).map_or(&[][..], Work::aliases);
        let kept = (0..node.operands.len()).filter(|position| {
            let buffer = self.buffer_of(node.operands[*position]);
            !aliases
                .iter()
                .any(|[operand, result]| operand == position && self.buffer_of(node.results[*result]) == buffer)
        });
        self.read(Vec::from_iter(kept.map(|position| node.operands[position])))
    }

    /// One trip stands for all, if it leaves the state and all that it captures as the next one needs them.
    fn repeat(&mut self, node: &Node, body: &Body) -> Result {
        let block = &self.graph[node.op.blocks()[0]];
        // Their bytes may be anywhere among them, for as long as the loop runs.
        let rotated = || body.rotations.iter().flat_map(|it| it.buffers.iter().map(|buffer| (*buffer, it.bytes)));
        rotated().try_for_each(|(buffer, bytes)| self.touch(buffer, bytes).map(drop))?;
        self.read_small(&node.operands)?;
        self.carry(&node.operands, &block.parameters)?;
        self.define(&block.parameters)?;
        self.clock += 1;

        self.steps(body, &block.parameters)?;
        self.read_small(&block.yields)?;
        body.moves.iter().try_for_each(|copy| self.copy(copy))?;
        for rotation in &body.rotations {
            let buffers = Vec::from_iter(rotation.buffers.iter().map(|buffer| self.owner(*buffer)));
            let mut contents = Vec::from_iter(buffers.iter().map(|buffer| self.memory[*buffer]));
            contents.rotate_left(1);
            buffers.into_iter().zip(contents).for_each(|(buffer, contents)| self.set(buffer, contents));
        }
        self.carry(&block.yields, &block.parameters)?;
        self.read(body.captures.iter().copied())?;
        rotated().try_for_each(|(buffer, bytes)| self.touch(buffer, bytes).map(drop))?;

        let mut pairs = block.parameters.iter().zip(&node.results);
        require(
            pairs.all(|(state, result)| self.buffer_of(*state) == self.buffer_of(*result)),
            "a loop leaves its state elsewhere",
        )?;
        self.define(&node.results)
    }

    fn case(&mut self, node: &Node, branches: &[Body]) -> Result {
        self.read(node.operands.iter().copied())?;
        let (first, mut overwritten) = (self.undo.len(), FxHashSet::default());
        for (branch, block) in branches.iter().zip(node.op.blocks()) {
            self.clock += 1;
            self.steps(branch, &[])?;
            self.read_small(&self.graph[*block].yields)?;
            branch.moves.iter().try_for_each(|copy| self.copy(copy))?;
            self.carry(&self.graph[*block].yields, &node.results)?;
            for (buffer, old) in self.undo.split_off(first).into_iter().rev() {
                self.memory[buffer] = old;
                overwritten.insert(buffer);
            }
        }
        overwritten.retain(|buffer| self.memory[*buffer].is_some());
        overwritten.into_iter().for_each(|buffer| self.set(buffer, None));
        self.define(&node.results)
    }
}
