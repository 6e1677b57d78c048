//! The loops of one nest.

use super::{
    conversion::convert,
    elements::{Coordinate, Evaluator, Index},
    memory::{Array, Offsets},
    writer::{I32, I64, Lanes, Scalar, Variable},
};
use crate::{
    element::Element,
    graph::{Fold, Graph, Node, Op},
    plan::{Loop, Nest, Root, lane_positions},
    scalar_op::ScalarOp,
    view::strides,
};
use std::rc::Rc;

/// A lane that would add more f32 terms than this in a row adds them in f64.
const LONGEST_SINGLE_SUM: usize = 128;
/// Outer loops become one until that has this many trips, for workers to share.
const ENOUGH_UNITS: usize = 48;

/// How the outermost loops of a nest make up units that do not depend on each other.
pub struct Units {
    parts: usize,
    /// Positions among the nest's loops.
    loops: Vec<usize>,
    pub count: usize,
}

pub struct NestWriter<'a, 'w> {
    evaluator: Evaluator<'a, 'w>,
    nest: &'a Nest,
    /// Empty if the outputs stay in registers.
    outputs: &'a [Array<'w>],
    /// How many trips each loop has taken.
    trips: Vec<Lanes<'w>>,
    results: Vec<Lanes<'w>>,
}

impl Units {
    pub fn of(graph: &Graph, nest: &Nest, is_shared: bool) -> Self {
        let (parts, most_loops) = match nest.root {
            Root::Map => (1, usize::MAX),
            Root::Reduce(node) | Root::Update(node) => match graph[node].op {
                Op::Reduce { parts, .. } => (parts, usize::MAX),
                Op::Update { is_disjoint: true, .. } => (1, 1),
                _ => (1, 0),
            },
        };
        let mut units = Self { parts, loops: Vec::new(), count: parts };
        for (position, it) in nest.loops.iter().enumerate().filter(|(_, it)| !it.is_reduced).take(most_loops) {
            if is_shared && units.count < ENOUGH_UNITS && (units.count < 8 || position + 1 < nest.loops.len()) {
                units.loops.push(position);
                units.count *= it.trips();
            }
        }
        units
    }
}

/// Writes a nest, for some of its units. Gives the outputs that stay in registers.
pub fn write_nest<'w>(
    mut evaluator: Evaluator<'_, 'w>,
    nest: &Nest,
    outputs: &[Array<'w>],
    units: &Units,
    range: [Lanes<'w>; 2],
) -> Vec<Lanes<'w>> {
    let (writer, zero) = (evaluator.writer, evaluator.writer.index(0));
    evaluator.counters = nest.loops.iter().map(|it| (zero, (it.length - it.tile) as i64)).collect();
    let mut this = NestWriter { evaluator, nest, outputs, trips: vec![zero; nest.loops.len()], results: Vec::new() };
    let inner =
        Vec::from_iter((0..nest.loops.len()).filter(|it| !nest.loops[*it].is_reduced && !units.loops.contains(it)));
    let mut unit = |mut rest: Lanes<'w>| {
        for (number, &position) in units.loops.iter().enumerate().rev() {
            let trips = writer.index(nest.loops[position].trips() as i64);
            this.enter(position, if number == 0 && units.parts == 1 { rest } else { rest.binary("urem", trips) });
            rest = rest / trips;
        }
        this.in_loops(&inner, None, &mut |this| match nest.root {
            Root::Map => this.map(),
            Root::Reduce(node) => this.reduce(&this.evaluator.graph[node], rest),
            Root::Update(node) => this.update(&this.evaluator.graph[node]),
        });
    };
    if units.count == 1 {
        unit(zero)
    } else {
        writer.count(range, unit)
    }
    this.results
}

impl<'a, 'w> NestWriter<'a, 'w> {
    fn enter(&mut self, position: usize, trip: Lanes<'w>) {
        let (it, start) = (self.nest.loops[position], trip * trip.integer(self.nest.loops[position].tile as i64));
        self.trips[position] = trip;
        self.evaluator.counters[position].0 = if it.overlaps() {
            start.intrinsic("umin", &[trip.integer((it.length - it.tile) as i64)], "")
        } else {
            start
        };
    }

    /// The first loop takes only the trips in `range`, if there is one.
    fn in_loops(&mut self, positions: &[usize], range: Option<[Lanes<'w>; 2]>, body: &mut dyn FnMut(&mut Self)) {
        let Some((&position, inner)) = positions.split_first() else { return body(self) };
        let (writer, trips) = (self.evaluator.writer, self.nest.loops[position].trips());
        if trips == 1 && range.is_none() {
            return self.in_loops(inner, None, body);
        }
        writer.count(range.unwrap_or([writer.index(0), writer.index(trips as i64)]), |trip| {
            self.enter(position, trip);
            self.in_loops(inner, None, body);
        });
        self.evaluator.forget();
    }

    /// The tile of these loops, with the other axes at 0.
    fn index(&self, loops: &[Loop]) -> Rc<Index> {
        let (all, lanes) = (&self.nest.loops, loops.iter().map(|it| it.tile).product());
        let rank = self.evaluator.graph[self.nest.inputs(self.evaluator.graph)[0]].shape.len();
        let mut axes = vec![Coordinate { steps: vec![0; all.len()], lanes: vec![0; lanes] }; rank];
        for (it, lanes) in loops.iter().zip(lane_positions(loops)) {
            axes[it.axis] =
                Coordinate { steps: all.iter().map(|other| i64::from(other == it && it.trips() > 1)).collect(), lanes };
        }
        Rc::new(Index { axes, lanes, may_stray: false })
    }

    fn inputs(&mut self, index: &Rc<Index>) -> Vec<Lanes<'w>> {
        self.nest.inputs(self.evaluator.graph).iter().map(|input| self.evaluator.element(*input, index)).collect()
    }

    fn elements(&self) -> Vec<Element> {
        self.nest.outputs.iter().map(|output| self.evaluator.graph[*output].element).collect()
    }

    fn finish(&mut self, values: Vec<Lanes<'w>>, offsets: &Offsets<'w>) {
        self.outputs.iter().zip(&values).for_each(|(output, value)| output.store(offsets, *value));
        self.results = values;
    }

    /// All is read before anything is written, since an output may take a leaf's place.
    fn map(&mut self) {
        let index = self.index(&self.nest.loops);
        let values = self.inputs(&index);
        self.finish(
            values,
            &self.evaluator.offsets(&index, &strides(&self.evaluator.graph[self.nest.outputs[0]].shape)),
        );
    }

    /// A known start is in the outputs' addresses already.
    fn update(&mut self, node: &Node) {
        let Op::Update { strides, fold, .. } = &node.op else { unreachable!("the nest is an update's") };
        let (graph, writer, index) = (self.evaluator.graph, self.evaluator.writer, self.index(&self.nest.loops));
        let (updates, places) = self.nest.inputs(graph).split_at(self.outputs.len());
        // The tile has no axis along which these change.
        let [start, is_inside] = [0, 1].map(|it| self.evaluator.element(places[it], &index).shuffle(None, &[0]));
        let mut write = || {
            let mut offsets = self.evaluator.offsets(&index, strides);
            if self.nest.known_start(graph).is_none() {
                offsets.base = offsets.base + start.resize(I64, true);
            }
            let mut values = Vec::from_iter(updates.iter().map(|update| self.evaluator.element(*update, &index)));
            if let Some(fold) = fold {
                let old = Vec::from_iter(self.outputs.iter().map(|output| output.load(&offsets)));
                values = self.evaluator.fold(fold, &self.elements(), &old, &values);
            }
            self.finish(values, &offsets);
        };
        if is_inside.known().is_some() { write() } else { writer.only_if(is_inside, write) }
    }

    fn reduce(&mut self, node: &Node, part: Lanes<'w>) {
        let Op::Reduce { axes, fold, parts } = &node.op else { unreachable!("the nest is a reduction's") };
        let (graph, writer, loops, count) =
            (self.evaluator.graph, self.evaluator.writer, &self.nest.loops, node.results.len());
        let (index, elements) = (self.index(loops), self.elements());
        let reduced = Vec::from_iter((0..loops.len()).filter(|it| loops[*it].is_reduced && loops[*it].trips() > 1));
        let is_sum = *fold == Fold::Plain(vec![ScalarOp::Add]);
        let is_long = reduced.iter().map(|it| loops[*it].trips()).product::<usize>() > LONGEST_SINGLE_SUM * parts;
        let wide = if is_sum && is_long && elements == [Element::F32] { vec![Element::F64] } else { elements.clone() };

        let starts = |this: &mut Self| {
            let operands = &node.operands[count..2 * count];
            Vec::from_iter(operands.iter().map(|it| this.evaluator.element(*it, &Index::of_scalar())))
        };
        let has_one_term = reduced.is_empty() && *parts == 1;
        // As in XLA, so a function such as `sum + x * x`, which is not associative, means what it seems to.
        let begins_with_starts = !has_one_term && !self.nest.commutes(graph);

        let sums = if has_one_term {
            self.inputs(&index)
        } else {
            let sums = Vec::from_iter(wide.iter().map(|element| writer.variable(Scalar::of(*element), index.lanes)));
            for (position, sum) in sums.iter().enumerate() {
                let identity = if let Fold::Plain(ops) = fold { ops[position].identity(wide[position]) } else { None };
                sum.set(writer.constant(Scalar::of(wide[position]), identity.unwrap_or(0)));
            }
            if begins_with_starts {
                sums.iter().zip(starts(self)).for_each(|(sum, start)| sum.set(start.spread(index.lanes)));
            }
            let mut add = |this: &mut Self| this.accumulate(fold, &sums, &wide, &reduced, &index);
            if *parts == 1 {
                self.in_loops(&reduced, None, &mut add);
            } else {
                let trips = writer.index(reduced.first().map_or(1, |it| loops[*it].trips()) as i64);
                let range = [part, part + part.integer(1)].map(|it| it * trips / part.integer(*parts as i64));
                writer.only_if(range[0].compare("ne", range[1]), || self.in_loops(&reduced, Some(range), &mut add));
                self.evaluator.forget();
            }
            sums.iter().map(|sum| sum.get()).collect()
        };
        let totals = self.across_lanes(fold, &wide, sums.into_iter().map(|sum| sum.spread(index.lanes)).collect());
        let totals = Vec::from_iter((0..count).map(|it| convert(totals[it], wide[it], elements[it])));
        let results = if begins_with_starts {
            totals
        } else {
            let starts = starts(self);
            self.evaluator.fold(fold, &elements, &starts, &totals)
        };

        let shape = &graph[node.operands[0]].shape;
        let kept = Vec::from_iter((0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }));
        let own = self.index(&Vec::from_iter(loops.iter().copied().filter(|it| !it.is_reduced)));
        let mut offsets = self.evaluator.offsets(&own, &strides(&kept));
        if *parts > 1 {
            offsets.base = offsets.base + part * part.integer(kept.iter().product::<usize>() as i64);
        }
        self.finish(results, &offsets);
    }

    /// Takes one tile into the accumulators.
    fn accumulate(
        &mut self,
        fold: &Fold,
        sums: &[Variable<'w>],
        wide: &[Element],
        reduced: &[usize],
        index: &Rc<Index>,
    ) {
        let (graph, writer, loops) = (self.evaluator.graph, self.evaluator.writer, &self.nest.loops);
        let (old, elements) = (Vec::from_iter(sums.iter().map(|sum| sum.get())), self.elements());
        let is_plain_sum = *fold == Fold::Plain(vec![ScalarOp::Add]) && wide == elements;
        let mut new = match is_plain_sum.then(|| self.evaluator.factors(self.nest.inputs(graph)[0], index)).flatten() {
            Some([left, right]) => vec![left.multiply_add(right, old[0])],
            None => {
                let terms =
                    self.inputs(index).into_iter().enumerate().map(|(it, term)| convert(term, elements[it], wide[it]));
                let terms = Vec::from_iter(terms);
                let folded = self.evaluator.fold(fold, wide, &old, &terms);
                // Nothing is known that a block leaves its operand alone with, so the first terms are taken as they are.
                let later = reduced
                    .iter()
                    .map(|it| self.trips[*it])
                    .filter(|_| matches!(fold, Fold::Block { commutes: true, .. }))
                    .reduce(|a, b| a | b);
                let is_first = later.map(|later| later.compare("eq", later.integer(0)));
                folded
                    .into_iter()
                    .zip(terms)
                    .map(|(folded, term)| is_first.map_or(folded, |it| it.select(term, folded)))
                    .collect()
            }
        };
        // A last tile that overlaps has some lanes that the one before had.
        for (position, lanes) in
            lane_positions(loops).iter().enumerate().filter(|(it, _)| loops[*it].is_reduced && loops[*it].overlaps())
        {
            let repeated =
                self.trips[position] * writer.index(loops[position].tile as i64) - self.evaluator.counters[position].0;
            let is_fresh = writer.constants(I32, lanes).compare("sge", repeated.resize(I32, true));
            new.iter_mut().zip(&old).for_each(|(new, old)| *new = is_fresh.select(*new, *old));
        }
        sums.iter().zip(new).for_each(|(sum, new)| sum.set(new));
    }

    /// Folds the lanes that belong to one result, by halves.
    fn across_lanes(&mut self, fold: &Fold, elements: &[Element], mut sums: Vec<Lanes<'w>>) -> Vec<Lanes<'w>> {
        let loops = &self.nest.loops;
        let positions = lane_positions(loops);
        let result_of = |lane: usize| {
            let kept = loops.iter().zip(&positions).filter(|(it, _)| !it.is_reduced);
            kept.fold(0, |result, (it, at)| result * it.tile + at[lane] as usize)
        };
        let (mut owners, mut odd_ones) = (Vec::from_iter((0..sums[0].count).map(result_of)), Vec::new());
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
            let folded = self.evaluator.fold(fold, elements, &pick(&sums, &first), &pick(&sums, &second));
            sums = folded.into_iter().map(|sum| sum.spread(first.len())).collect();
            owners = first.iter().map(|lane| owners[*lane as usize]).collect();
        }
        odd_ones
            .into_iter()
            .rev()
            .reduce(|sums, odd| self.evaluator.fold(fold, elements, &sums, &odd))
            .expect("one lane is left")
    }
}
