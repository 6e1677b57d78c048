//! Updates, and how workers share a scatter whose windows may meet.
//!
//! Each worker owns a stretch of the array. It goes through all the windows in their order, and applies its own.

use super::{
    loops::Loops,
    memory::{self, Array},
    writer::{I64, Lanes},
};
use crate::{
    graph::{Graph, Op, Update, Value},
    plan::Nest,
    scalar_op::ScalarOp,
    view::strides,
};

/// For a shorter one, asking whose it is takes as long as applying it.
const SHORTEST_WINDOW_SHARED: usize = 16;
/// A worker first lists its own among so many, without a branch that it could mispredict.
const WINDOWS_LISTED: usize = 128;
/// Bounds the search through an offset's sum.
const DEEPEST_OFFSET: usize = 8;

/// A known start is in the outputs' addresses already.
pub fn write_update<'w>(loops: &mut Loops<'_, 'w>, update: Update, outputs: &[Array<'w>]) {
    let (nest, index) = (loops.nest, loops.index(&loops.nest.loops));
    let (graph, writer, evaluator) = (loops.evaluator.graph, loops.evaluator.writer, &mut loops.evaluator);
    // The tile has no axis along which these change.
    let [start, is_inside] =
        [update.offsets, update.is_inside].map(|it| evaluator.element(it, &index).shuffle(None, &[0]));
    let mut write = || {
        let mut offsets = evaluator.offsets(&index, update.strides);
        if nest.known_start(graph).is_none() {
            offsets = offsets.after(start);
        }
        let mut values = Vec::from_iter(update.updates.iter().map(|update| evaluator.element(*update, &index)));
        if let Some(fold) = update.fold {
            let (elements, old): (Vec<_>, Vec<_>) = outputs.iter().map(|it| (it.element, it.load(&offsets))).unzip();
            values = evaluator.fold(fold, &elements, &old, &values);
        }
        outputs.iter().zip(values).for_each(|(output, value)| output.store(&offsets, value));
    };
    if is_inside.known() == Some(1) { write() } else { writer.only_if(is_inside, write) }
}

/// The first loops, which list the windows, if two of those are either apart or in the same place.
pub fn loops_over_rows(graph: &Graph, nest: &Nest, update: Update) -> Option<Vec<usize>> {
    let axes = update.strides.iter().zip(&*graph[update.offsets].shape);
    let extent = 1 + axes.map(|(stride, length)| stride.unsigned_abs() as usize * (length - 1)).sum::<usize>();
    let step = common_factor(graph, update.offsets, DEEPEST_OFFSET)?;
    let are_rows = step >= extent as i128 && strides(&graph[update.arrays[0]].shape).contains(&(step as i64));
    let listing = nest.loops.iter().take_while(|it| update.strides[it.axis] == 0).count();
    let Op::View(view) = &graph.definition(update.offsets)?.op else { return None };
    let is_in_window = |axis: usize| update.strides[axis] != 0 && view.steps[axis].iter().all(|far| *far == 0);
    let has_one_offset = nest.loops[listing..].iter().all(|it| is_in_window(it.axis));
    (extent >= SHORTEST_WINDOW_SHARED && are_rows && listing > 0 && has_one_offset).then(|| (0..listing).collect())
}

/// A number of which every element is a multiple.
fn common_factor(graph: &Graph, value: Value, depth: usize) -> Option<i128> {
    let node = graph.definition(graph.source(value)).filter(|_| depth > 0)?;
    match (&node.op, &node.operands[..]) {
        (Op::Elementwise(ScalarOp::Multiply), &[_, by]) => graph.integer(by).filter(|by| *by > 0),
        (Op::Elementwise(ScalarOp::Add), &[left, right]) => {
            let [left, right] = [common_factor(graph, left, depth - 1)?, common_factor(graph, right, depth - 1)?];
            (left.max(right) % left.min(right) == 0).then_some(left.min(right))
        }
        _ => None,
    }
}

/// Calls `apply` at each trip of the `listing` loops whose window starts from element `first` up to `end`.
pub fn for_own_windows<'a, 'w>(
    loops: &mut Loops<'a, 'w>,
    update: Update,
    listing: &[usize],
    [first, end]: [Lanes<'w>; 2],
    apply: &mut dyn FnMut(&mut Loops<'a, 'w>),
) {
    let (writer, nest) = (loops.evaluator.writer, loops.nest);
    let windows: usize = listing.iter().map(|position| nest.loops[*position].trips()).product();
    let (list, kept) = (writer.variable(I64, WINDOWS_LISTED).address, writer.variable(I64, 1));
    let [zero, windows, blocks, block_size] =
        [0, windows, windows.div_ceil(WINDOWS_LISTED), WINDOWS_LISTED].map(|it| writer.index(it as i64));
    writer.count([zero, blocks], |block| {
        kept.set(zero);
        let earlier = block * block_size;
        writer.count([earlier, (earlier + block_size).intrinsic("umin", &[windows], "")], |window| {
            loops.enter_all(listing, window, false);
            let index = loops.index(&nest.loops);
            let start = loops.evaluator.element(update.offsets, &index).shuffle(None, &[0]).resize(I64, true);
            memory::store(list.advance(I64, kept.get()), window);
            kept.set(kept.get() + (start - first).compare("ult", end - first).resize(I64, false));
        });
        loops.evaluator.forget();
        writer.only_if(kept.get().compare("ne", zero), || {
            writer.count([zero, kept.get()], |entry| {
                loops.enter_all(listing, memory::load(list.advance(I64, entry), I64, 1, false), false);
                apply(loops);
            })
        });
    });
}
