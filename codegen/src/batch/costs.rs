//! Guesses a region's time for each size of tile, and chooses one.
//!
//! Time is in *steps*: one cheap op on one element, of which a core does about [`STEPS_IN_A_CYCLE`].

use super::{
    cuts::{Cut, kernel_of},
    demands::Source,
    facts::in_one_step,
    region::Region,
};
use crate::{
    analysis::as_scatter_sum,
    graph::{NodeId, Op, Value},
};
use manifest::Kernel;
use rustc_hash::FxHashSet;

const STEPS_IN_A_CYCLE: f64 = 16.0;
/// An op on fewer elements takes as long.
const LANES: f64 = 16.0;
/// Shorter work is not worth waking a worker for.
const STEPS_FOR_A_WORKER: f64 = 80_000.0;
const FEWEST_STEPS: f64 = 1_500_000.0;
/// On one core, tiles may take this much longer than the ops that they replace,
const MOST_SLOWDOWN: f64 = 1.08;
/// and with the cores that they keep busy they must take no more than this.
const LEAST_GAIN: f64 = 0.92;
const LARGEST_VALUE_CACHED: f64 = 3e6;
/// Those who write `lax.map` often do so to save memory.
const LARGEST_VALUE_MAPPED: f64 = (4 << 20) as f64;

/// What things cost, in steps.
mod steps {
    pub const TILE: f64 = 1500.0;
    pub const NEST: f64 = 150.0;
    pub const KERNEL: f64 = 3000.0;
    pub const PRODUCT: f64 = 25_000.0;
    pub const MULTIPLICATION: f64 = 0.5;
    /// An element of a product's operand or result, which it copies into its own order.
    pub const PACKED: f64 = 8.0;
    /// A product's sum of no more terms than a vector has lanes.
    pub const THIN_SUM: f64 = 40.0;
    pub const KERNEL_ELEMENT: f64 = 60.0;
    pub const SCATTERED: f64 = 40.0;
    pub const GATHERED: f64 = 4.0;
    /// A byte that is written and read again, where the largest value has up to so many.
    pub const TRAFFIC: [(f64, f64); 4] =
        [(16e3, 0.15), (150e3, 0.3), (super::LARGEST_VALUE_CACHED, 0.8), (f64::INFINITY, 2.0)];
    pub const COPIED_BYTE: f64 = 0.4;
    /// The share that waiting for the slowest member adds to a loop, each time that a tile's size doubles.
    pub const WAITING: f64 = 0.05;
}

#[derive(Clone, Copy, PartialEq)]
pub enum TileSize {
    ByCost,
    /// No batch is cut.
    Whole,
    /// Every batch is cut, so that small tests reach the code for large programs.
    AtMost(usize),
}

/// Something that takes `each + per_member * members`.
#[derive(Clone, Copy, Default)]
struct Linear {
    each: f64,
    per_member: f64,
}

struct Item {
    runs: f64,
    work: Linear,
    least_work: f64,
    /// What it stores for the region's own use.
    bytes: Linear,
    /// Whether one worker would do all of it.
    is_serial: bool,
}

pub struct Costs {
    members: usize,
    items: Vec<Item>,
    /// What only tiles have to do: once, and for each.
    extra_in_all: f64,
    extra_for_each: f64,
    has_guard: bool,
}

#[derive(Clone, Copy)]
pub struct Choice {
    pub size: usize,
    /// The time that it saves.
    pub gain: f64,
    pub cycles: u64,
    pub width: usize,
}

impl Linear {
    fn at(self, members: usize) -> f64 {
        self.each + self.per_member * members as f64
    }

    fn times(self, factor: f64) -> Self {
        Self { each: self.each * factor, per_member: self.per_member * factor }
    }

    fn plus(self, other: Self) -> Self {
        Self { each: self.each + other.each, per_member: self.per_member + other.per_member }
    }
}

impl Costs {
    /// `runs` is how often one run of the region is in the function's count of runs.
    pub fn of(region: &Region, runs: f64) -> Self {
        let (demands, graph) = (&region.demands, region.demands.batch.graph);
        let mut costs = Self {
            members: demands.batch.members,
            items: Vec::new(),
            extra_in_all: 0.0,
            extra_for_each: steps::TILE,
            has_guard: false,
        };
        let (mut seen, results) = (FxHashSet::default(), FxHashSet::from_iter(region.results.iter().map(|it| it.1)));
        for &value in demands.trail.iter().filter(|value| seen.insert(**value)) {
            let (id, bytes) = (graph.node_of(value), graph[value].bytes() as f64);
            for (cut, source) in demands.of(value) {
                let is_scattered = cut.is_some_and(|axis| graph[value].shape[..axis].iter().any(|length| *length > 1));
                if is_scattered && (*source == Source::Operand || results.contains(&value)) {
                    costs.extra_in_all += steps::COPIED_BYTE * bytes;
                    costs.extra_for_each +=
                        steps::NEST * graph[value].shape[..cut.unwrap_or(0)].iter().product::<usize>() as f64;
                }
                if !demands.batch.facts.is_stored(value) && (*source == Source::Operand || results.contains(&value)) {
                    costs.extra_in_all += traffic(bytes) * bytes;
                }
                match (source, id) {
                    (Source::Computed(cuts), Some(id)) if graph[id].results[0] == value => {
                        costs.add(region, id, (cuts, *cut), runs, !results.contains(&value))
                    }
                    (Source::Carried, Some(id)) => costs.has_guard |= demands.guard(id).is_some(),
                    _ => {}
                }
            }
        }
        for (id, cuts) in &region.partials {
            costs.add(region, *id, (cuts, None), runs, false);
            let bytes = graph[graph[*id].results[0]].bytes() as f64;
            costs.extra_for_each += 2.0 * steps::TRAFFIC[steps::TRAFFIC.len() - 1].1 * bytes;
        }
        costs
    }

    fn add(&mut self, region: &Region, id: NodeId, (cuts, cut): (&[Cut], Cut), runs: f64, is_temporary: bool) {
        let (graph, facts, members) = (region.demands.batch.graph, region.demands.batch.facts, self.members as f64);
        let node = in_one_step(graph, id);
        let scaled = |amount: f64, is_cut: bool| match is_cut {
            true => Linear { each: 0.0, per_member: amount / members },
            false => Linear { each: amount, per_member: 0.0 },
        };
        let count = |value: Value, cut: Cut| scaled(graph[value].count() as f64, cut.is_some());
        let (result, operand) = (count(node.results[0], cut), |at: usize| count(node.operands[at], cuts[at]));
        let is_cut = cut.is_some() || cuts.iter().any(Option::is_some);
        let (mut least_work, mut overhead, mut is_serial) = (0.0, steps::NEST, false);
        let work = match (&node.op, kernel_of(graph, &node).map(|call| &call.kernel)) {
            (Op::Elementwise(op), _) => {
                least_work = LANES * op.cost() as f64;
                result.times(op.cost() as f64 * (graph[node.results[0]].element.bytes() as f64 / 4.0).max(1.0))
            }
            (Op::Reduce { .. }, _) => operand(0),
            (Op::Take(_), _) => result.times(steps::GATHERED),
            (Op::Update { strides, is_disjoint, .. }, _) => {
                is_serial = !is_disjoint && as_scatter_sum(graph, &node).is_none();
                let has_runs = strides.last().is_some_and(|stride| *stride == 1);
                operand(node.results.len()).times(if has_runs { steps::GATHERED } else { steps::SCATTERED })
            }
            (_, Some(Kernel::Product(loops))) => {
                let right = &graph[node.operands[1]].shape;
                let terms =
                    loops.iter().filter(|it| it.result.is_none()).filter_map(|it| Some(right[it.right?] as f64));
                let (sums, terms) = (graph[node.results[0]].count() as f64, terms.product::<f64>());
                (overhead, is_serial) = (steps::PRODUCT, terms > sums);
                let packed = operand(0).plus(operand(1)).plus(result).times(steps::PACKED);
                let thin = scaled(steps::THIN_SUM * sums / (terms / LANES).max(1.0).powi(2), is_cut);
                packed.plus(thin).plus(scaled(steps::MULTIPLICATION * sums * terms, is_cut))
            }
            (_, Some(_)) => {
                overhead = steps::KERNEL;
                operand(0).times(steps::KERNEL_ELEMENT)
            }
            _ => Linear::default(),
        };
        let is_stored =
            facts.is_stored(node.results[0]) && !graph.renames(&node) && !graph[node.results[0]].fits_registers();
        let is_new = is_stored && is_temporary && !matches!(node.op, Op::Update { .. } | Op::Undefined);
        self.items.push(Item {
            runs: facts.runs(id).map_or(1.0, |own| (own / runs).max(1.0)),
            work: work.plus(Linear { each: if is_stored { overhead } else { 0.0 }, per_member: 0.0 }),
            least_work,
            bytes: result.times(if is_new { graph[node.results[0]].element.bytes() as f64 } else { 0.0 }),
            is_serial,
        });
    }

    fn largest_value(&self, size: usize) -> f64 {
        self.items.iter().map(|item| item.bytes.at(size)).fold(0.0, f64::max)
    }

    /// On one core, and with a charge for the workers that would be idle. There are `tiles` of this `size`.
    fn times(&self, size: usize, tiles: usize) -> [f64; 2] {
        // One member that is still too large for the caches has a batch of its own, as a rule.
        let is_cut_again = size == 1 && self.members > 1;
        let per_byte =
            traffic(self.largest_value(size).min(if is_cut_again { LARGEST_VALUE_CACHED } else { f64::INFINITY }));
        let waiting = if self.has_guard { 1.0 + steps::WAITING * (size as f64).log2() } else { 1.0 };
        let mut times = [0.0; 2];
        for item in &self.items {
            let once = item.work.at(size).max(item.least_work) + per_byte * item.bytes.at(size);
            let busy = if item.is_serial { 1.0 } else { once / STEPS_FOR_A_WORKER }.max(tiles as f64);
            let all = once * item.runs * tiles as f64 * waiting;
            times = [times[0] + all, times[1] + all * (1.0 + 1.0 / busy.sqrt())];
        }
        let extra = if tiles > 1 { self.extra_in_all + self.extra_for_each * tiles as f64 } else { 0.0 };
        times.map(|time| time + extra)
    }

    fn choice(&self, size: usize, gain: f64) -> Choice {
        let total = self.times(size, 1)[0];
        let width = |item: &Item| if item.is_serial { 0.0 } else { item.work.at(size) / STEPS_FOR_A_WORKER };
        let span: f64 = self.items.iter().map(|it| it.runs * it.work.at(size) / width(it).max(1.0)).sum();
        let work: f64 = self.items.iter().map(|it| it.runs * it.work.at(size)).sum();
        Choice { size, gain, cycles: ((total + steps::TILE) / STEPS_IN_A_CYCLE) as u64, width: (work / span) as usize }
    }

    /// `None` if tiles would gain nothing.
    pub fn choose(&self, wanted: TileSize) -> Option<Choice> {
        if let TileSize::AtMost(size) = wanted {
            return Some(self.choice(size.min(self.members - 1), self.items.len() as f64));
        }
        let (members, [alone, shared]) = (self.members, self.times(self.members, 1));
        // An even division repeats no member, and needs no masks.
        let powers = (0..members.ilog2() + 1).map(|power| 1 << power);
        let sizes = powers.flat_map(|it: usize| [it, 3 * it, members.div_ceil(it)]).filter(|size| *size < members);
        let priced = sizes.filter(|size| {
            *size < LANES as usize || size.is_multiple_of(LANES as usize) || members.is_multiple_of(*size)
        });
        let priced = priced.map(|size| (size, self.times(size, members.div_ceil(size))));
        let fitting = priced.filter(|(_, times)| times[0] <= MOST_SLOWDOWN * alone && times[1] <= LEAST_GAIN * shared);
        let (size, times) = fitting.min_by(|left, right| left.1[1].total_cmp(&right.1[1]))?;
        (alone >= FEWEST_STEPS).then(|| self.choice(size, shared - times[1]))
    }

    /// For a region that is one trip of a loop.
    pub fn choose_for_trips(&self, wanted: TileSize) -> Option<Choice> {
        let trip = self.times(1, 1)[0];
        let pays = steps::TILE <= (MOST_SLOWDOWN - 1.0) * trip && trip * self.members as f64 >= FEWEST_STEPS;
        let fits = self.largest_value(1) <= LARGEST_VALUE_MAPPED;
        (wanted != TileSize::ByCost || (pays && fits)).then(|| self.choice(1, trip))
    }
}

fn traffic(largest_value: f64) -> f64 {
    steps::TRAFFIC.iter().find(|(bytes, _)| largest_value <= *bytes).map_or(0.0, |(_, per_byte)| *per_byte)
}
