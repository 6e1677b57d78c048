//! The loops of one nest, and the tile that they are at.

use super::{
    elements::{Coordinate, Evaluator, Index},
    writer::Lanes,
};
use crate::plan::{Loop, Nest, lane_positions};
use std::rc::Rc;

pub struct Loops<'a, 'w> {
    pub evaluator: Evaluator<'a, 'w>,
    pub nest: &'a Nest,
    /// How many trips each loop has taken.
    pub trips: Vec<Lanes<'w>>,
}

/// Some of one loop's trips.
#[derive(Clone, Copy)]
pub struct Stretch<'w> {
    /// Among the nest's loops.
    pub position: usize,
    pub first: Lanes<'w>,
    pub end: Lanes<'w>,
}

impl<'a, 'w> Loops<'a, 'w> {
    pub fn new(mut evaluator: Evaluator<'a, 'w>, nest: &'a Nest) -> Self {
        let zero = evaluator.writer.index(0);
        evaluator.counters = nest.loops.iter().map(|it| (zero, (it.length - it.tile) as i64)).collect();
        Self { evaluator, nest, trips: vec![zero; nest.loops.len()] }
    }

    pub fn enter(&mut self, position: usize, trip: Lanes<'w>) {
        let (it, start) = (self.nest.loops[position], trip * trip.integer(self.nest.loops[position].tile as i64));
        self.trips[position] = trip;
        self.evaluator.counters[position].0 = if it.overlaps() {
            start.intrinsic("umin", &[trip.integer((it.length - it.tile) as i64)], "")
        } else {
            start
        };
    }

    /// `number` counts the trips of these loops together. If it `goes_round` them several times, this says how often.
    pub fn enter_all(&mut self, positions: &[usize], mut number: Lanes<'w>, goes_round: bool) -> Lanes<'w> {
        for (depth, &position) in positions.iter().enumerate().rev() {
            let trips = number.integer(self.nest.loops[position].trips() as i64);
            self.enter(position, if depth == 0 && !goes_round { number } else { number.binary("urem", trips) });
            number = number / trips;
        }
        number
    }

    /// Where the tile starts along a loop.
    pub fn start(&self, position: usize) -> Lanes<'w> {
        self.evaluator.counters[position].0
    }

    /// Each of these loops takes all its trips, but for one that has a `stretch`.
    pub fn run(&mut self, positions: &[usize], stretch: Option<Stretch<'w>>, body: &mut dyn FnMut(&mut Self)) {
        let Some((&position, inner)) = positions.split_first() else { return body(self) };
        let (writer, trips) = (self.evaluator.writer, self.nest.loops[position].trips());
        let range = match stretch.filter(|stretch| stretch.position == position) {
            Some(Stretch { first, end, .. }) => [first, end],
            None if trips == 1 => return self.run(inner, stretch, body),
            None => [writer.index(0), writer.index(trips as i64)],
        };
        writer.count(range, |trip| {
            self.enter(position, trip);
            self.run(inner, stretch, body);
        });
        self.evaluator.forget();
    }

    /// The tile of these loops, with the other axes at 0.
    pub fn index(&self, loops: &[Loop]) -> Rc<Index> {
        let (all, lanes) = (&self.nest.loops, loops.iter().map(|it| it.tile).product());
        let rank = self.nest.shape(self.evaluator.graph).len();
        let mut axes = vec![Coordinate { steps: vec![0; all.len()], lanes: vec![0; lanes] }; rank];
        for (it, lanes) in loops.iter().zip(lane_positions(loops)) {
            axes[it.axis] =
                Coordinate { steps: all.iter().map(|other| i64::from(other == it && it.trips() > 1)).collect(), lanes };
        }
        Rc::new(Index { axes, lanes, may_stray: false })
    }
}
