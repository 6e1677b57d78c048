//! Chooses a nest's loops, and the tile of each that one vector covers.
//!
//! A tile may span several axes. So `[n, 3]` fills its vectors as well as `[3 * n]` does, and a transpose moves
//! squares. The choice depends on the shapes and the CPU alone.

use super::{
    access::{Access, Accesses, Kind, reads_as_one},
    steps::{Loop, Nest, Root},
};
use crate::{graph::Graph, view::strides};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_REGISTERS: usize = 4;
/// A register has no more lanes than it has of these.
const NARROWEST_LANE_BYTES: usize = 4;
/// A part of the last axis is worth trying from this length on.
const SHORTEST_PART: usize = 4;
/// Memory's bound on a nest.
const BYTES_MOVED_IN_A_CYCLE: u64 = 32;
/// A nest touches at most so much of an array for each point of its loops.
const WIDEST_ELEMENT_BYTES: usize = 8;
/// Reads that are more registers apart than this, from one trip to the next, use only part of each cache line.
const MOST_REGISTERS_STRIDDEN: i64 = 8;

/// What things cost, in cycles.
mod cycles {
    /// Of a dependent add.
    pub const LATENCY: f32 = 4.0;
    pub const TRIP: f32 = 1.0;
    pub const INSTRUCTION: f32 = 0.4;
    /// For each instruction and each register of the tile. A longer body takes longer to compile, so it has to gain.
    pub const UNROLLING: f32 = 0.02;
    pub const WHOLE_STORE: f32 = 1.0;
    pub const PARTIAL_STORE: f32 = 1.5;
    pub const BROADCAST: f32 = 0.3;
    pub const RUN_READ: f32 = 0.5;
    /// A load, and the shuffle that places its lanes.
    pub const WINDOW_READ: f32 = 1.2;
    pub const GATHERED_LANE: f32 = 1.5;
    pub const CACHE_LINE: f32 = 1.0;
    pub const FIXED_POSITION: f32 = 0.3;
    pub const MOVING_POSITION: f32 = 1.5;
    /// To fold a reduction's registers into one, and then that one by halves.
    pub const REGISTER_FOLDED: f32 = 2.0;
    pub const HALVING: f32 = 3.0;
}

/// All that the choice depends on, so that equal nests share it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Problem {
    loops: Vec<Loop>,
    /// With a stride for each loop.
    accesses: Vec<Access>,
    rules: Vec<Rule>,
    /// How many elements a register holds.
    width: usize,
    cost: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Rule {
    Any,
    /// No element may be visited twice.
    Divides,
    OneByOne,
}

pub struct Tiler {
    vector_bytes: usize,
    solved: FxHashMap<Problem, (Vec<Loop>, u64)>,
}

/// For each loop, where each lane of a tile is along it.
pub fn lane_positions(loops: &[Loop]) -> Vec<Vec<i64>> {
    let lanes: usize = loops.iter().map(|it| it.tile).product();
    let along = |at: usize| {
        let inner: usize = loops[at + 1..].iter().map(|it| it.tile).product();
        (0..lanes).map(|lane| (lane / inner % loops[at].tile) as i64).collect()
    };
    (0..loops.len()).map(along).collect()
}

/// The fewest stretches of at most `width` that have all these offsets, each as its first and its last.
pub fn windows(offsets: &[i64], width: usize) -> Vec<[i64; 2]> {
    let (mut sorted, mut windows) = (offsets.to_vec(), Vec::<[i64; 2]>::new());
    sorted.sort_unstable();
    for offset in sorted {
        match windows.last_mut().filter(|[first, _]| offset - first < width as i64) {
            Some([_, last]) => *last = offset,
            None => windows.push([offset; 2]),
        }
    }
    windows
}

impl Tiler {
    pub fn new(vector_bytes: usize) -> Self {
        Self { vector_bytes, solved: FxHashMap::default() }
    }

    pub fn tile(&mut self, graph: &Graph, nest: &mut Nest) {
        let (inputs, shape) = (nest.inputs(graph), nest.shape(graph));
        let (count, reduced) = (graph[inputs[0]].count(), nest.reduction(graph).map_or(&[][..], |it| it.axes));
        let axes = (0..shape.len()).filter(|axis| shape[*axis] > 1);
        let loops =
            axes.map(|axis| Loop { axis, length: shape[axis], tile: shape[axis], is_reduced: reduced.contains(&axis) });
        if count == 1 || (nest.is_inline && !matches!(nest.root, Root::Update(_))) {
            (nest.loops, nest.cycles) = (loops.collect(), nest.cost as u64);
            return;
        }

        let (leaves, mut known) =
            (FxHashSet::from_iter(nest.leaves.iter().map(|leaf| leaf.value)), Accesses::in_nest());
        let mut accesses_of = |value| known.of(graph, value, &|it| leaves.contains(&it));
        let mut accesses = Vec::from_iter(inputs.iter().map(|input| accesses_of(*input))).concat();
        let kept = Vec::from_iter((0..shape.len()).map(|axis| if reduced.contains(&axis) { 1 } else { shape[axis] }));
        let (mut written, mut rule) = (strides(&kept), vec![Rule::Any; shape.len()]);
        if nest.is_ordered(graph) {
            reduced.iter().for_each(|axis| rule[*axis] = Rule::OneByOne);
        }
        if let Some(update) = nest.update(graph) {
            written = update.strides.to_vec();
            let places = [update.offsets, update.is_inside].map(accesses_of).concat();
            for (axis, rule) in rule.iter_mut().enumerate() {
                if update.strides[axis] == 0 || places.iter().any(|it| it.strides[axis] != 0) {
                    *rule = Rule::OneByOne;
                } else if update.fold.is_some() {
                    *rule = Rule::Divides;
                }
            }
        }
        accesses.push(Access { kind: Kind::Write, strides: written });
        accesses.sort_unstable();
        accesses.dedup();

        let mut joined = Vec::<Loop>::new();
        for (number, inner) in loops.enumerate() {
            let is_one_with = |outer: &mut Loop| {
                (outer.is_reduced, rule[outer.axis]) == (inner.is_reduced, rule[inner.axis])
                    && reads_as_one(&accesses, [outer.axis, inner.axis], shape)
                    // Workers may share an update's first axis only.
                    && (number > 1 || !matches!(nest.root, Root::Update(_)) || rule[inner.axis] != Rule::OneByOne)
            };
            let length = inner.length * joined.pop_if(is_one_with).map_or(1, |outer| outer.length);
            joined.push(Loop { length, ..inner });
        }
        let along_loops =
            |it: &Access| Access { kind: it.kind, strides: joined.iter().map(|at| it.strides[at.axis]).collect() };
        let stored = || nest.leaves.iter().map(|leaf| &leaf.value).chain(&nest.outputs).map(|value| &graph[*value]);
        let lane_bytes = stored().filter(|it| it.count() > 1).map(|it| it.element.bytes());
        let problem = Problem {
            accesses: accesses.iter().map(along_loops).collect(),
            rules: joined.iter().map(|it| rule[it.axis]).collect(),
            width: self.vector_bytes / lane_bytes.fold(NARROWEST_LANE_BYTES, usize::max),
            cost: nest.cost.next_power_of_two(),
            loops: joined.iter().map(|it| Loop { tile: 1, ..*it }).collect(),
        };
        let (loops, cycles) = self.solved.entry(problem).or_insert_with_key(Problem::solve).clone();
        let bytes: usize = stored().map(|it| it.bytes().min(WIDEST_ELEMENT_BYTES * count)).sum();
        (nest.loops, nest.cycles) = (loops, cycles.max(bytes as u64 / BYTES_MOVED_IN_A_CYCLE));
    }
}

impl Problem {
    fn solve(&self) -> (Vec<Loop>, u64) {
        let most = MOST_REGISTERS * self.width;
        let extents = |at: usize, room: usize| {
            let length = self.loops[at].length;
            let fits = move |tile: &usize| match self.rules[at] {
                Rule::Any => tile.is_power_of_two() || *tile == length,
                Rule::Divides => length.is_multiple_of(*tile),
                Rule::OneByOne => *tile == 1,
            };
            (1..=room.min(length)).filter(fits)
        };
        let with = |loops: &[Loop], at: usize, tile| {
            let mut loops = loops.to_vec();
            loops[at].tile = tile;
            loops
        };
        // Some last axes whole or the very last in part, with a part of any one other.
        let (mut candidates, mut bases) = (Vec::new(), vec![self.loops.clone()]);
        let mut whole = self.loops.clone();
        for at in (0..whole.len()).rev() {
            whole[at].tile = whole[at].length;
            if self.rules[at] == Rule::OneByOne || whole.iter().map(|it| it.tile).product::<usize>() > most {
                break;
            }
            bases.push(whole.clone());
        }
        let last = self.loops.len() - 1;
        bases.extend(
            extents(last, self.width).filter(|tile| *tile >= SHORTEST_PART).map(|tile| with(&self.loops, last, tile)),
        );
        // A short last axis, such as a complex number's, moves as one element when the others are transposed.
        if let [.., before, pair] = self.loops[..]
            && pair.length < SHORTEST_PART
            && self.rules[last] != Rule::OneByOne
        {
            let parts = extents(last - 1, self.width).filter(|tile| *tile >= SHORTEST_PART && *tile < before.length);
            bases.extend(parts.map(|tile| with(&with(&self.loops, last, pair.length), last - 1, tile)));
        }
        for base in bases {
            let room = most / base.iter().map(|it| it.tile).product::<usize>();
            for at in (0..base.len()).rev().filter(|at| base[*at].tile == 1) {
                candidates.extend(extents(at, room).skip(1).map(|tile| with(&base, at, tile)));
            }
            candidates.push(base);
        }
        let priced = candidates.into_iter().map(|loops| (self.cycles(&loops), loops));
        let (cycles, loops) = priced.min_by(|left, right| left.0.total_cmp(&right.0)).expect("one lane always works");
        (loops, cycles as u64)
    }

    fn cycles(&self, loops: &[Loop]) -> f32 {
        use cycles::*;
        let (positions, lanes) = (lane_positions(loops), loops.iter().map(|it| it.tile).product::<usize>());
        let registers = lanes.div_ceil(self.width) as f32;
        let reduced = || loops.iter().filter(|it| it.is_reduced);
        let kept_trips = loops.iter().filter(|it| !it.is_reduced).map(|it| it.trips()).product::<usize>() as f32;
        let reduced_trips = reduced().map(|it| it.trips()).product::<usize>() as f32;
        let innermost = loops.iter().rposition(|it| it.trips() > 1 && (it.is_reduced || reduced_trips == 1.0));

        let mut each_trip = TRIP + registers * self.cost as f32 * (INSTRUCTION + UNROLLING * registers);
        let mut each_result = 0.0;
        for access in &self.accesses {
            let offset =
                |lane: usize| positions.iter().zip(&access.strides).map(|(at, stride)| at[lane] * stride).sum();
            let mut offsets = Vec::<i64>::from_iter((0..lanes).map(offset));
            let is_uniform = offsets.iter().all(|offset| *offset == 0);
            match access.kind {
                Kind::Write => {
                    offsets.sort_unstable();
                    offsets.dedup();
                    let runs = offsets.chunk_by(|a, b| a + 1 == *b).map(|run| run.len());
                    let stores = runs.map(|run| run / self.width + (run % self.width).count_ones() as usize);
                    let stores = stores.sum::<usize>() as f32;
                    let whole = registers.min(stores);
                    each_result += WHOLE_STORE * whole + PARTIAL_STORE * (stores - whole);
                }
                _ if is_uniform => each_trip += BROADCAST,
                Kind::Indirect => each_trip += GATHERED_LANE * lanes as f32,
                Kind::Position => {
                    let is_fixed =
                        loops.iter().zip(&access.strides).all(|(it, stride)| *stride == 0 || it.trips() == 1);
                    each_trip += registers * if is_fixed { FIXED_POSITION } else { MOVING_POSITION };
                }
                Kind::Read => {
                    for part in offsets.chunks(self.width) {
                        let is_run = part.windows(2).all(|pair| pair[0] + 1 == pair[1]);
                        each_trip +=
                            if is_run { RUN_READ } else { WINDOW_READ * windows(part, self.width).len() as f32 };
                    }
                    let stride = innermost.map_or(0, |at| (access.strides[at] * loops[at].tile as i64).abs());
                    if stride > MOST_REGISTERS_STRIDDEN * self.width as i64 {
                        each_trip += CACHE_LINE * (1 + windows(&offsets, self.width).len()) as f32;
                    }
                }
            }
        }
        if reduced().next().is_some() {
            let terms = reduced().map(|it| it.tile).product::<usize>() as f32;
            each_trip = each_trip.max(LATENCY);
            each_result += REGISTER_FOLDED * registers.min(terms - 1.0) + HALVING * terms.log2();
        }
        kept_trips * (each_result + each_trip * reduced_trips)
    }
}
