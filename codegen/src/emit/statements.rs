//! A function's control flow and calls, with its small values in registers.
//!
//! LLVM's time grows faster than a function's length, so a long block is cut into functions. A small value that
//! another function or the runtime needs is spilled, where it is defined, to bytes of its own.

use super::{
    elements::{Evaluator, Leaves},
    library::Library,
    memory::{self, Array, Offsets},
    nests::{Units, write_nest},
    writer::{I32, I64, Label, Lanes, Scalar, Variable, Writer},
};
use crate::{
    analysis::trip_count,
    graph::{BlockId, Graph, Location, NodeId, Value},
    plan::{Address, Base, Body, Layout, MOST_WEIGHT, Move, Nest, Place, Plan, Root, Step, weight},
    target::Target,
};
use manifest::native::{Site, Work, slot};
use rustc_hash::FxHashMap;
use std::{
    cell::{Cell, RefCell},
    fmt::Write,
};

/// Lighter steps are not worth a function of their own.
const LEAST_WEIGHT: usize = MOST_WEIGHT / 16;
const MOST_BYTES_COPIED_INLINE: usize = 512;
const WIDEST_WORD_COPIED: usize = 4;
/// A shorter nest is not worth sharing among workers, nor timing inside a loop.
const FEWEST_CYCLES_SHARED: u64 = 6000;
/// A loop asks about this often whether the job has failed.
const CYCLES_BETWEEN_POLLS: u64 = 1 << 20;

struct Emitter<'a, 'w> {
    graph: &'a Graph,
    layout: &'a Layout,
    writer: &'w Writer<'w>,
    library: RefCell<&'a mut Library>,
    registers: RefCell<FxHashMap<Value, InRegisters<'w>>>,
    /// Offsets in the scratch, and among the library's constants.
    spills: RefCell<FxHashMap<Value, usize>>,
    constants: RefCell<FxHashMap<usize, usize>>,
    scratch_bytes: Cell<usize>,
    /// The functions that are being written, innermost last.
    frames: RefCell<Vec<Frame>>,
    /// Those that have ended, with their segments. A later one may still ask for a value to be spilled.
    ended: RefCell<Vec<(Frame, Vec<usize>)>>,
    name: &'a str,
    times_loops: bool,
    loop_depth: Cell<usize>,
    numbers: Cell<usize>,
}

#[derive(Clone, Copy)]
struct InRegisters<'w> {
    lanes: Lanes<'w>,
    /// The number of the function that has them.
    function: usize,
    /// The writer's point just after their definition.
    mark: usize,
}

struct Frame {
    number: usize,
    /// Where it goes when the runtime says to stop.
    stop: Label,
    tables: String,
    /// Where the exit of each of its open loops leads.
    exits: Vec<Label>,
}

/// A nest's view of the values around it, when it is in the same function.
struct Surroundings<'a, 'b, 'w> {
    emitter: &'a Emitter<'b, 'w>,
    nest: &'a Nest,
}

/// And when it has a function of its own.
struct Parameters<'w>(FxHashMap<Value, Array<'w>>);

pub struct Form<'a> {
    pub name: &'a str,
    pub is_exported: bool,
    pub times_loops: bool,
}

/// Adds the function to the library, and gives the bytes of scratch that it needs.
pub fn emit_function(
    graph: &Graph,
    Plan { body, layout }: &Plan,
    Form { name, is_exported, times_loops }: Form,
    target: &Target,
    library: &mut Library,
) -> usize {
    let writer = Writer::new(target);
    let (registers, spills, constants, frames, ended, loop_depth, numbers) = Default::default();
    let (library, scratch_bytes) = (RefCell::new(library), Cell::new(layout.scratch_bytes));
    let emitter = Emitter {
        graph,
        layout,
        writer: &writer,
        library,
        registers,
        spills,
        constants,
        scratch_bytes,
        frames,
        ended,
        name,
        times_loops,
        loop_depth,
        numbers,
    };
    emitter.function(|| {
        emitter.steps(&body.steps);
        body.moves.iter().for_each(|it| emitter.copy(it));
    });
    for (Frame { number, tables, .. }, segments) in emitter.ended.take() {
        let result = if number == 0 && is_exported { "i32" } else { "hidden i32" };
        emitter.library.borrow_mut().define(
            result,
            &emitter.symbol(number),
            "ptr %slots",
            &writer.text(&segments),
            &tables,
        );
    }
    emitter.scratch_bytes.get()
}

impl<'a, 'w> Emitter<'a, 'w> {
    fn number(&self) -> usize {
        self.numbers.replace(self.numbers.get() + 1)
    }

    fn frame<T>(&self, look: impl FnOnce(&mut Frame) -> T) -> T {
        look(self.frames.borrow_mut().last_mut().expect("a function has begun"))
    }

    /// Gives its name.
    fn function(&self, write: impl FnOnce()) -> String {
        let (writer, stop) = (self.writer, self.writer.label());
        self.frames.borrow_mut().push(Frame { number: self.number(), stop, tables: String::new(), exits: Vec::new() });
        let body = writer.function(|| {
            write();
            writer.line(format_args!("ret i32 0"));
            writer.begin(stop);
            writer.line(format_args!("ret i32 1"));
        });
        let frame = self.frames.borrow_mut().pop().expect("it has begun");
        let symbol = self.symbol(frame.number);
        self.ended.borrow_mut().push((frame, body));
        symbol
    }

    fn symbol(&self, number: usize) -> String {
        if number == 0 { format!("@{}", self.name) } else { format!("@{}_{number}", self.name) }
    }

    fn stop_unless_zero(&self, status: Lanes<'w>) {
        self.writer.leave_unless(status.compare("eq", status.integer(0)), self.frame(|it| it.stop));
    }

    fn steps(&self, steps: &[Step]) {
        let weights = Vec::from_iter(steps.iter().map(weight));
        if weights.iter().sum::<usize>() <= MOST_WEIGHT {
            return steps.iter().for_each(|step| self.step(step));
        }
        let (mut first, is_exit) = (0, |at: usize| matches!(steps[at], Step::Exit(_)));
        while first < steps.len() {
            let (mut end, mut total) = (first + 1, weights[first]);
            while end < steps.len() && !is_exit(first) && !is_exit(end) && total + weights[end] <= MOST_WEIGHT {
                (total, end) = (total + weights[end], end + 1);
            }
            let write = || steps[first..end].iter().for_each(|step| self.step(step));
            if total < LEAST_WEIGHT {
                write();
            } else {
                let name = self.function(write);
                self.stop_unless_zero(self.writer.assign(I32, 1, format_args!("call i32 {name}(ptr %slots)")));
            }
            first = end;
        }
    }

    fn step(&self, step: &Step) {
        match step {
            Step::Nest(nest) if nest.is_inline => self.inline_nest(nest),
            Step::Nest(nest) => self.called_nest(nest),
            Step::Alias(_) => {}
            Step::Call(node) | Step::Start(node) => {
                let node = &self.graph[*node];
                let work = self.graph.work(node).expect("the step is a call's");
                let tensors = Vec::from_iter(
                    node.operands.iter().chain(&node.results).map(|it| self.address(self.layout.place(*it))),
                );
                let function = if let Work::Tiles(tiles) = work { format!("@{}", tiles.symbol) } else { "null".into() };
                let work = match (step, work) {
                    (Step::Start(_), Work::Exchange(transfer)) => Work::Start(transfer.clone()),
                    _ => work.clone(),
                };
                self.serve(work, Some(node.location), &tensors, &function);
            }
            Step::Wait(node) => self.serve(Work::Wait, Some(self.graph[*node].location), &[], "null"),
            Step::Copy(it) => self.copy(it),
            Step::While(node, body) => self.repeat(*node, body),
            Step::Exit(goes_on) => {
                self.writer.leave_unless(self.whole(*goes_on), self.frame(|it| it.exits[it.exits.len() - 1]))
            }
            Step::Case(node, branches) => self.case(*node, branches),
        }
    }

    fn define(&self, value: Value, lanes: Lanes<'w>) {
        self.registers
            .borrow_mut()
            .insert(value, InRegisters { lanes, function: self.frame(|it| it.number), mark: self.writer.mark() });
    }

    fn in_registers(&self, value: Value) -> Option<Lanes<'w>> {
        let InRegisters { lanes, function, .. } = *self.registers.borrow().get(&value)?;
        (lanes.known().is_some() || function == self.frame(|it| it.number)).then_some(lanes)
    }

    /// All of a small value.
    fn whole(&self, value: Value) -> Lanes<'w> {
        self.in_registers(value)
            .unwrap_or_else(|| self.array(value, 0).load(&Offsets::first(self.writer, self.graph[value].count())))
    }

    /// Its offset in the scratch.
    fn spill(&self, value: Value) -> usize {
        if let Some(offset) = self.spills.borrow().get(&value) {
            return *offset;
        }
        let (of_type, InRegisters { lanes, mark, .. }) = (&self.graph[value], self.registers.borrow()[&value]);
        let offset = self.scratch_bytes.get().next_multiple_of(of_type.bytes().next_power_of_two());
        self.scratch_bytes.set(offset + of_type.bytes());
        self.spills.borrow_mut().insert(value, offset);
        self.writer.write_at(mark, || self.array(value, 0).store(&Offsets::first(self.writer, of_type.count()), lanes));
        offset
    }

    fn address(&self, place: Place) -> Address {
        let Address { slot, offset } = match place.base {
            Base::Buffer(buffer) => self.layout.address(buffer),
            Base::Constant(index) => {
                let add = || self.library.borrow_mut().constant(&self.graph.constants[index]);
                Address { slot: slot::CONSTANTS, offset: *self.constants.borrow_mut().entry(index).or_insert_with(add) }
            }
            Base::Registers(value) => Address { slot: slot::SCRATCH, offset: self.spill(value) },
        };
        Address { slot, offset: offset + place.offset }
    }

    fn pointer(&self, Address { slot, offset }: Address) -> Lanes<'w> {
        let start = memory::slot(self.writer, self.writer.index(slot as i64), !self.layout.changes(slot));
        start.advance(Scalar::Integer(8), self.writer.index(offset as i64))
    }

    fn place_of_element(&self, value: Value, offset: usize) -> Place {
        let place = self.layout.place(value);
        Place { offset: place.offset + offset * self.graph[value].element.bytes(), ..place }
    }

    /// From its element at `offset` on.
    fn array(&self, value: Value, offset: usize) -> Array<'w> {
        let (of_type, place) = (&self.graph[value], self.place_of_element(value, offset));
        Array {
            start: self.pointer(self.address(place)),
            element: of_type.element,
            count: of_type.count() - offset,
            is_constant: matches!(place.base, Base::Constant(_)),
        }
    }

    /// A constant table of references.
    fn table(&self, addresses: &[Address]) -> String {
        if addresses.is_empty() {
            return "null".into();
        }
        let words =
            Vec::from_iter(addresses.iter().flat_map(|it| [it.slot, it.offset]).map(|word| format!("i64 {word}")));
        let name = self.symbol(self.number());
        let _ = self.frame(|it| {
            writeln!(it.tables, "{name} = private constant [{} x i64] [{}]", words.len(), words.join(", "))
        });
        name
    }

    fn serve(&self, work: Work, location: Option<usize>, tensors: &[Address], nest: &str) {
        let Location { position, caller } =
            location.and_then(|it| self.graph.locations.get(it)).cloned().unwrap_or_default();
        let (table, serve) = (self.table(tensors), self.pointer(Address::in_slot(slot::SERVE)));
        let site = self.library.borrow().sites.len();
        self.library.borrow_mut().sites.push(Site { work, location: position, caller });
        let call = format_args!("call i32 {serve:#}(ptr %slots, i64 {site}, ptr {table}, ptr {nest})");
        self.stop_unless_zero(self.writer.assign(I32, 1, call));
    }

    fn copy(&self, &Move { value, from, to }: &Move) {
        let bytes = self.graph[value].bytes();
        if let Base::Registers(value) = from.base
            && let Some(lanes) = self.in_registers(value).filter(|_| bytes == self.graph[value].bytes())
        {
            let (start, of_type) = (self.pointer(self.address(to)), &self.graph[value]);
            let target = Array { start, element: of_type.element, count: of_type.count(), is_constant: false };
            return target.store(&Offsets::first(self.writer, of_type.count()), lanes);
        }
        let addresses = [from, to].map(|place| self.address(place));
        if bytes > MOST_BYTES_COPIED_INLINE {
            self.serve(Work::Copy { bytes }, None, &addresses, "null");
        } else if bytes > 0 {
            let unit = 1 << (WIDEST_WORD_COPIED | bytes | addresses[0].offset | addresses[1].offset).trailing_zeros();
            let [from, to] = addresses.map(|it| self.pointer(it));
            memory::store(to, memory::load(from, Scalar::Integer(8 * unit), bytes / unit, false));
        }
    }

    fn inline_nest(&self, nest: &Nest) {
        let (in_memory, leaves) = (matches!(nest.root, Root::Update(_)), Surroundings { emitter: self, nest });
        let outputs = Vec::from_iter(
            nest.outputs
                .iter()
                .filter(|_| in_memory)
                .map(|it| self.array(*it, nest.known_start(self.graph).unwrap_or(0))),
        );
        let (evaluator, units) = (Evaluator::new(self.graph, self.writer, &leaves), Units::of(self.graph, nest, false));
        let results = write_nest(evaluator, nest, &outputs, &units, [self.writer.index(0); 2]);
        nest.outputs.iter().zip(results).filter(|_| !in_memory).for_each(|(output, lanes)| self.define(*output, lanes));
    }

    fn called_nest(&self, nest: &Nest) {
        let (graph, is_long) = (self.graph, nest.cycles >= FEWEST_CYCLES_SHARED);
        let (leaves, start) = (nest.leaves.iter().map(|leaf| (leaf.value, 0)), nest.known_start(graph).unwrap_or(0));
        // Each array, and the element that its address is that of.
        let arrays = Vec::from_iter(leaves.chain(nest.outputs.iter().map(|output| (*output, start))));
        let places = Vec::from_iter(arrays.iter().map(|(value, first)| self.place_of_element(*value, *first)));
        let (writer, units) = (Writer::new(self.writer.target), Units::of(graph, nest, is_long));
        let body = writer.function(|| {
            let references = writer.parameter("references", Scalar::Pointer);
            let array = |(at, &(value, first)): (usize, &(Value, usize))| {
                let [slot, offset] = [2 * at, 2 * at + 1]
                    .map(|word| memory::load(references.advance(I64, writer.index(word as i64)), I64, 1, true));
                Array {
                    start: memory::slot(&writer, slot, true).advance(Scalar::Integer(8), offset),
                    element: graph[value].element,
                    count: graph[value].count() - first,
                    is_constant: places[nest.leaves.len()..].iter().all(|output| output.base != places[at].base),
                }
            };
            let mut leaves = Vec::from_iter(arrays.iter().enumerate().map(array));
            let outputs = leaves.split_off(nest.leaves.len());
            let leaves = Parameters(nest.leaves.iter().map(|leaf| leaf.value).zip(leaves).collect());
            let range = ["first", "end"].map(|name| writer.parameter(name, I64));
            write_nest(Evaluator::new(graph, &writer, &leaves), nest, &outputs, &units, range);
            writer.line(format_args!("ret void"));
        });
        let function = self.library.borrow_mut().nest(writer.text(&body));
        let addresses = Vec::from_iter(places.into_iter().map(|place| self.address(place)));
        if is_long || self.times_loops || self.loop_depth.get() == 0 {
            let shape = String::from_iter(nest.shape(graph).iter().map(|length| format!("{length}x")));
            let name = format!("{} {shape}{}", nest.name(), graph[nest.outputs[0]].element);
            // A slice reads, and an update writes, less than its array.
            let reached = nest.shape(graph).iter().product::<usize>();
            let bytes = arrays.iter().map(|(it, _)| graph[*it].count().min(reached) * graph[*it].element.bytes()).sum();
            let (cycles, repeats_work) = (nest.cycles, units.stretch.is_some());
            let work = Work::Nest { name, units: units.count, cycles, bytes, repeats_work };
            self.serve(work, Some(nest.location), &addresses, &function);
        } else {
            let table = self.table(&addresses);
            self.writer.line(format_args!("call void {function}(ptr %slots, ptr {table}, i64 0, i64 {})", units.count));
        }
    }

    /// One for each result that is small.
    fn variables(&self, node: NodeId) -> Vec<(usize, Variable<'w>)> {
        let small =
            self.graph[node].results.iter().map(|it| &self.graph[*it]).enumerate().filter(|it| it.1.fits_registers());
        small.map(|(position, it)| (position, self.writer.variable(Scalar::of(it.element), it.count()))).collect()
    }

    /// A block, up to where all its yields are in their places.
    fn block(&self, block: BlockId, body: &Body, variables: &[(usize, Variable<'w>)]) {
        self.steps(&body.steps);
        variables.iter().for_each(|(position, variable)| variable.set(self.whole(self.graph[block].yields[*position])));
        body.moves.iter().for_each(|it| self.copy(it));
    }

    fn repeat(&self, id: NodeId, body: &Body) {
        let (writer, node, variables) = (self.writer, &self.graph[id], self.variables(id));
        let (block, [top, after], trips) =
            (node.op.blocks()[0], [writer.label(), writer.label()], writer.variable(I64, 1));
        let slot_at = |number: usize| {
            writer.parameter("slots", Scalar::Pointer).advance(Scalar::Pointer, writer.index(number as i64))
        };
        let is_timed = self.loop_depth.replace(self.loop_depth.get() + 1) == 0 || self.times_loops;
        if is_timed {
            self.serve(Work::Enter, Some(node.location), &[], "null");
        }
        variables.iter().for_each(|(position, variable)| variable.set(self.whole(node.operands[*position])));
        for rotation in &body.rotations {
            let slots = rotation.buffers.iter().zip(rotation.first_slot..);
            slots.for_each(|(buffer, slot)| {
                memory::store(slot_at(slot), self.pointer(self.layout.home_address(*buffer)))
            });
        }
        trips.set(writer.index(0));
        writer.jump(top);
        writer.begin(top);
        variables
            .iter()
            .for_each(|(position, variable)| self.define(self.graph[block].parameters[*position], variable.get()));
        self.frame(|it| it.exits.push(after));
        self.block(block, body, &variables);
        self.frame(|it| it.exits.pop());
        for rotation in &body.rotations {
            let slots = rotation.first_slot..rotation.first_slot + rotation.buffers.len();
            let addresses = Vec::from_iter(slots.clone().map(|slot| self.pointer(Address::in_slot(slot))));
            slots.zip(addresses.iter().cycle().skip(1)).for_each(|(slot, next)| memory::store(slot_at(slot), *next));
        }
        let (period, each) = ((CYCLES_BETWEEN_POLLS / body.cycles).next_power_of_two(), trip_count(self.graph, node));
        if each.is_none_or(|count| count as u64 >= period) {
            let count = trips.get() + writer.index(1);
            trips.set(count);
            writer.leave_unless((count & count.integer(period as i64 - 1)).compare("eq", count.integer(0)), top);
            self.serve(Work::Poll, None, &[], "null");
        }
        writer.jump(top);

        writer.begin(after);
        variables.iter().for_each(|(position, variable)| self.define(node.results[*position], variable.get()));
        for rotation in &body.rotations {
            let (first_slot, count, bytes) = (rotation.first_slot, rotation.buffers.len(), rotation.bytes);
            let homes = Vec::from_iter(rotation.buffers.iter().map(|buffer| self.layout.home_address(*buffer)));
            self.serve(
                Work::Restore { first_slot, count, spares: rotation.has_spare.into(), bytes },
                None,
                &homes,
                "null",
            );
        }
        self.loop_depth.set(self.loop_depth.get() - 1);
        if is_timed {
            self.serve(Work::Leave, None, &[], "null");
        }
    }

    fn case(&self, id: NodeId, branches: &[Body]) {
        let (writer, node, variables) = (self.writer, &self.graph[id], self.variables(id));
        let (labels, after) = (Vec::from_iter(branches.iter().map(|_| writer.label())), writer.label());
        let listed =
            String::from_iter(labels[..labels.len() - 1].iter().enumerate().map(|(at, it)| format!("i32 {at}, {it} ")));
        let index = self.whole(node.operands[0]);
        writer.line(format_args!("switch {index}, {} [{listed}]", labels[labels.len() - 1]));
        for ((label, branch), block) in labels.into_iter().zip(branches).zip(node.op.blocks()) {
            writer.begin(label);
            self.block(*block, branch, &variables);
            writer.jump(after);
        }
        writer.begin(after);
        variables.iter().for_each(|(position, variable)| self.define(node.results[*position], variable.get()));
    }
}

impl<'w> Leaves<'w> for Surroundings<'_, '_, 'w> {
    fn has(&self, value: Value) -> bool {
        self.nest.reads(value)
    }

    fn in_registers(&self, value: Value) -> Option<Lanes<'w>> {
        self.emitter.in_registers(value)
    }

    fn in_memory(&self, value: Value) -> Array<'w> {
        self.emitter.array(value, 0)
    }
}

impl<'w> Leaves<'w> for Parameters<'w> {
    fn has(&self, value: Value) -> bool {
        self.0.contains_key(&value)
    }

    fn in_registers(&self, _: Value) -> Option<Lanes<'w>> {
        None
    }

    fn in_memory(&self, value: Value) -> Array<'w> {
        self.0[&value]
    }
}
