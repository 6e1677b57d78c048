//! One tile of a reduction's results. Each lane folds some of the terms, and then the lanes are folded.

use super::{
    elements::{Index, LONGEST_AXIS_IN_I32},
    loops::{Loops, Stretch},
    memory::Offsets,
    writer::{I32, I64, Lanes, Scalar, Variable},
};
use crate::{
    element::Element,
    graph::{Fold, Reduction},
    plan::{Nest, lane_positions},
    scalar_op::ScalarOp,
    view::strides,
};
use std::rc::Rc;

/// A lane adds at most so many floats in a row. Then it carries their sum into a total, and keeps what that rounds off.
const TERMS_IN_A_BLOCK: usize = 128;

struct Reducer<'a> {
    nest: &'a Nest,
    reduction: Reduction<'a>,
    elements: Vec<Element>,
    index: Rc<Index>,
    /// The positions of the reduced loops that take several trips.
    stepped: Vec<usize>,
    terms: i64,
}

/// What a long sum of floats has besides its accumulator.
#[derive(Clone, Copy)]
struct Carry<'w> {
    total: Variable<'w>,
    terms: Variable<'w>,
}

/// Gives the results, and where they go.
pub fn reduce<'a, 'w>(
    loops: &mut Loops<'a, 'w>,
    reduction: Reduction<'a>,
    part: Lanes<'w>,
) -> (Vec<Lanes<'w>>, Offsets<'w>) {
    let (graph, all) = (loops.evaluator.graph, &loops.nest.loops);
    let results = Reducer {
        elements: reduction.starts.iter().map(|start| graph[*start].element).collect(),
        index: loops.index(all),
        stepped: (0..all.len()).filter(|it| all[*it].is_reduced && all[*it].trips() > 1).collect(),
        terms: all.iter().filter(|it| it.is_reduced).map(|it| it.length as i64).product(),
        nest: loops.nest,
        reduction,
    }
    .results(loops, part);

    let mut kept = graph[reduction.inputs[0]].shape.to_vec();
    reduction.axes.iter().for_each(|axis| kept[*axis] = 1);
    let own = loops.index(&Vec::from_iter(all.iter().copied().filter(|it| !it.is_reduced)));
    let mut offsets = loops.evaluator.offsets(&own, &strides(&kept));
    if reduction.parts > 1 {
        let count = kept.iter().product::<usize>() as i64;
        offsets.base = offsets.base + part * part.integer(count);
        offsets.reach = offsets.reach.map(|[least, greatest]| [least, greatest + count * (reduction.parts as i64 - 1)]);
    }
    (results, offsets)
}

impl Reducer<'_> {
    fn results<'w>(&self, loops: &mut Loops<'_, 'w>, part: Lanes<'w>) -> Vec<Lanes<'w>> {
        let has_one_trip = self.stepped.is_empty() && self.reduction.parts == 1;
        let partial = if has_one_trip { self.terms(loops) } else { self.accumulated(loops, part) };
        let mut totals = self.across_lanes(loops, partial);
        totals.truncate(self.elements.len());
        if has_one_trip || matches!(self.reduction.fold, Fold::Plain(_)) {
            let starts = self.starts(loops);
            totals = self.fold(loops, &starts, &totals);
        }
        totals
    }

    fn fold<'w>(&self, loops: &mut Loops<'_, 'w>, old: &[Lanes<'w>], new: &[Lanes<'w>]) -> Vec<Lanes<'w>> {
        loops.evaluator.fold(self.reduction.fold, &self.elements, old, new)
    }

    fn is_selection(&self) -> bool {
        matches!(self.reduction.fold, Fold::Selection { .. })
    }

    fn position_type(&self) -> Scalar {
        if self.terms < LONGEST_AXIS_IN_I32 { I32 } else { I64 }
    }

    /// Each reduced loop's position, and how many terms apart its elements are in row-major order.
    fn term_strides(&self) -> Vec<(usize, i64)> {
        let mut stride = self.terms;
        let reduced = self.nest.loops.iter().enumerate().filter(|(_, it)| it.is_reduced);
        let with_stride = reduced.map(|(position, it)| {
            stride /= it.length as i64;
            (position, stride)
        });
        with_stride.collect()
    }

    fn starts<'w>(&self, loops: &mut Loops<'_, 'w>) -> Vec<Lanes<'w>> {
        self.reduction.starts.iter().map(|start| loops.evaluator.element(*start, &Index::of_scalar())).collect()
    }

    /// The present tile of each input. A selection also has where the tile starts among the terms.
    fn terms<'w>(&self, loops: &mut Loops<'_, 'w>) -> Vec<Lanes<'w>> {
        let mut terms =
            Vec::from_iter(self.reduction.inputs.iter().map(|it| loops.evaluator.element(*it, &self.index)));
        if self.is_selection() {
            let writer = loops.evaluator.writer;
            let add = |sum, (position, stride)| sum + loops.start(position) * writer.index(stride);
            terms.push(self.term_strides().into_iter().fold(writer.index(0), add).resize(self.position_type(), true));
        }
        terms
    }

    /// What each lane begins with. A block begins with the starts, as in XLA, so that a function such as `sum + x * x`
    /// means what it seems to. A selection gives the same however often it sees them.
    fn initial<'w>(&self, loops: &mut Loops<'_, 'w>) -> Vec<Lanes<'w>> {
        let writer = loops.evaluator.writer;
        if let Fold::Plain(ops) = self.reduction.fold {
            let identity = |(op, element): (&ScalarOp, &Element)| {
                writer.constant(Scalar::of(*element), op.identity(*element).expect("the fold is plain"))
            };
            return ops.iter().zip(&self.elements).map(identity).collect();
        }
        let before_all = self.is_selection().then(|| writer.constant(self.position_type(), -self.terms as u64));
        self.starts(loops).into_iter().chain(before_all).collect()
    }

    /// Runs the reduced loops, or one part's share of them.
    fn accumulated<'w>(&self, loops: &mut Loops<'_, 'w>, part: Lanes<'w>) -> Vec<Lanes<'w>> {
        let (writer, lanes, initial) = (loops.evaluator.writer, self.index.lanes, self.initial(loops));
        let variable = |first: Lanes<'w>, lanes| {
            let variable = writer.variable(first.scalar, lanes);
            variable.set(first);
            variable
        };
        let accumulators = Vec::from_iter(initial.iter().map(|first| variable(*first, lanes)));
        let carry = self
            .is_long_sum()
            .then(|| Carry { total: variable(initial[0], lanes), terms: variable(writer.index(0), 1) });

        let stretch = self.stretch_of(part);
        let mut run = || {
            loops.run(&self.stepped, stretch, &mut |loops| {
                self.take_in_tile(loops, &accumulators);
                carry.into_iter().for_each(|carry| carry.count_term(accumulators[0]));
            })
        };
        match stretch {
            Some(Stretch { first, end, .. }) => writer.only_if(first.compare("ne", end), run),
            None => run(),
        }
        let each = accumulators.iter().map(|accumulator| accumulator.get());
        each.map(|sum| carry.map_or(sum, |carry| carry.total.get() + sum)).collect()
    }

    fn is_sum(&self) -> bool {
        *self.reduction.fold == Fold::Plain(vec![ScalarOp::Add]) && self.elements[0].is_float()
    }

    fn is_long_sum(&self) -> bool {
        let trips = |position: usize| self.nest.loops[position].trips();
        let in_a_part = |position: &usize| match self.divided_loop() {
            Some(divided) if divided == *position => trips(divided).div_ceil(self.reduction.parts),
            _ => trips(*position),
        };
        self.is_sum() && self.stepped.iter().map(in_a_part).product::<usize>() > TERMS_IN_A_BLOCK
    }

    /// The outermost with a trip for each part, or else the longest.
    fn divided_loop(&self) -> Option<usize> {
        let busy_parts = |position: &usize| self.nest.loops[*position].trips().min(self.reduction.parts);
        self.stepped.iter().copied().rev().max_by_key(busy_parts).filter(|_| self.reduction.parts > 1)
    }

    fn stretch_of<'w>(&self, part: Lanes<'w>) -> Option<Stretch<'w>> {
        assert!(self.reduction.parts == 1 || !self.stepped.is_empty(), "every part would fold all the terms");
        let position = self.divided_loop()?;
        let [trips, parts] =
            [self.nest.loops[position].trips(), self.reduction.parts].map(|it| part.integer(it as i64));
        Some(Stretch { position, first: part * trips / parts, end: (part + part.integer(1)) * trips / parts })
    }

    fn take_in_tile<'w>(&self, loops: &mut Loops<'_, 'w>, accumulators: &[Variable<'w>]) {
        let (writer, all) = (loops.evaluator.writer, &self.nest.loops);
        let old = Vec::from_iter(accumulators.iter().map(|accumulator| accumulator.get()));
        let factors = self.is_sum().then(|| loops.evaluator.factors(self.reduction.inputs[0], &self.index));
        let mut new = match factors.flatten() {
            Some([left, right]) => vec![left.multiply_add(right, old[0])],
            None => {
                let terms = self.terms(loops);
                self.fold(loops, &old, &terms)
            }
        };
        // A last tile that overlaps has some lanes that the one before had.
        for (position, lanes) in lane_positions(all).iter().enumerate() {
            if all[position].is_reduced && all[position].overlaps() {
                let unmoved = loops.trips[position] * writer.index(all[position].tile as i64);
                let repeated = (unmoved - loops.start(position)).resize(I32, true);
                let is_fresh = writer.constants(I32, lanes).compare("sge", repeated);
                new.iter_mut().zip(&old).for_each(|(new, old)| *new = is_fresh.select(*new, *old));
            }
        }
        accumulators.iter().zip(new).for_each(|(accumulator, new)| accumulator.set(new));
    }

    /// Folds what two lanes have. A selection takes first the one whose choice came first.
    fn merge<'w>(&self, loops: &mut Loops<'_, 'w>, one: &[Lanes<'w>], other: &[Lanes<'w>]) -> Vec<Lanes<'w>> {
        let (Some(here), Some(there), true) = (one.last(), other.last(), self.is_selection()) else {
            return self.fold(loops, one, other);
        };
        let is_in_order = here.compare("slt", *there);
        let [first, second] = [(one, other), (other, one)]
            .map(|(a, b)| Vec::from_iter(a.iter().zip(b).map(|(a, b)| is_in_order.select(*a, *b))));
        self.fold(loops, &first, &second)
    }

    /// Folds the lanes that belong to one result, by halves.
    fn across_lanes<'w>(&self, loops: &mut Loops<'_, 'w>, partial: Vec<Lanes<'w>>) -> Vec<Lanes<'w>> {
        let (all, lanes) = (&self.nest.loops, self.index.lanes);
        let (positions, mut sums) = (lane_positions(all), Vec::from_iter(partial.iter().map(|it| it.spread(lanes))));
        if let Some(tile_start) = sums.last_mut().filter(|_| self.is_selection()) {
            let strides = self.term_strides();
            let within =
                |lane: usize| strides.iter().map(|(position, stride)| positions[*position][lane] * stride).sum();
            *tile_start =
                *tile_start + tile_start.writer.constants(tile_start.scalar, &Vec::from_iter((0..lanes).map(within)));
        }
        let result_of = |lane: usize| {
            let kept = all.iter().zip(&positions).filter(|(it, _)| !it.is_reduced);
            kept.fold(0, |result, (it, at)| result * it.tile + at[lane] as usize)
        };
        let (mut owners, mut odd_ones) = (Vec::from_iter((0..lanes).map(result_of)), Vec::new());
        let results = owners.iter().max().map_or(1, |last| last + 1);
        let pick = |sums: &[Lanes<'w>], lanes: &[i64]| Vec::from_iter(sums.iter().map(|sum| sum.shuffle(None, lanes)));
        loop {
            let lanes_of =
                |result| Vec::from_iter((0..owners.len() as i64).filter(|lane| owners[*lane as usize] == result));
            let groups = Vec::from_iter((0..results).map(lanes_of));
            let (terms, half) = (groups[0].len(), groups[0].len() / 2);
            if terms % 2 == 1 {
                odd_ones.push(pick(&sums, &Vec::from_iter(groups.iter().map(|group| group[terms - 1]))));
            }
            if half == 0 {
                break;
            }
            // Either way, a register of the result draws on only two of the operand's.
            let is_interleaved = results == 1 || groups[0][1] > groups[0][0] + 1;
            let pair = |group: &[i64], it: usize| {
                if is_interleaved { (group[it], group[it + half]) } else { (group[2 * it], group[2 * it + 1]) }
            };
            let mut pairs = Vec::from_iter(groups.iter().flat_map(|group| (0..half).map(|it| pair(group, it))));
            pairs.sort_unstable();
            let (first, second): (Vec<i64>, Vec<i64>) = pairs.into_iter().unzip();
            let folded = self.merge(loops, &pick(&sums, &first), &pick(&sums, &second));
            sums = folded.into_iter().map(|sum| sum.spread(first.len())).collect();
            owners = first.iter().map(|lane| owners[*lane as usize]).collect();
        }
        odd_ones.into_iter().rev().reduce(|sums, odd| self.merge(loops, &sums, &odd)).expect("one lane is left")
    }
}

impl<'w> Carry<'w> {
    /// At the end of a block, this moves the accumulator into the total, by Knuth's exact sum of two floats.
    fn count_term(self, accumulator: Variable<'w>) {
        let terms = self.terms.get();
        let terms = terms + terms.integer(1);
        self.terms.set(terms);
        let ends_block = terms.binary("urem", terms.integer(TERMS_IN_A_BLOCK as i64)).compare("eq", terms.integer(0));
        terms.writer.only_if(ends_block, || {
            let (before, block) = (self.total.get(), accumulator.get());
            let total = before + block;
            let added = total - before;
            let lost = (before - (total - added)) + (block - added);
            self.total.set(total);
            // Beside an infinite total it is NaN.
            accumulator.set(lost.compare("one", lost.float(0.0)).select(lost, lost.float(-0.0)));
        });
    }
}
