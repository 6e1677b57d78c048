//! Runs one collective on a rank's channel, and checks every element of its result against the reference.

use crate::{
    array::Array,
    draw::{draw_groups, draw_pairs},
    on_every_rank::run_either_way,
    reference::{Collective, Computation, Op},
    value::Value,
};
use anyhow::{Result, ensure};
use collectives::{Channel, Operation, Pattern, Reducer, Scalar};
use manifest::ElementType;
use rand::{Rng, rngs::StdRng};

const UNTOUCHED: u8 = 0xa5;

#[derive(Clone, Copy)]
pub enum Size {
    /// This many elements in one member's part, in groups that are drawn.
    Part(usize),
    /// About this many bytes in the larger of operand and result, in a group of everyone.
    Whole(usize),
}

/// The four that only move come first.
pub fn ops() -> Vec<Op> {
    use Computation::*;
    let mut ops = vec![
        Op::AllGather { all_gather_dim: 0 },
        Op::AllToAll { split_dimension: 0, concat_dimension: 0 },
        Op::CollectiveBroadcast { root: 0 },
        Op::CollectivePermute,
    ];
    for computation in [Add, Multiply, Minimum, Maximum, Average] {
        ops.extend([
            Op::AllReduce(computation),
            Op::ReduceScatter { scatter_dimension: 0, computation },
            Op::CollectiveReduce { root: 0, computation },
        ]);
    }
    ops
}

pub struct Suite<'a> {
    pub world: &'a Channel,
    pub hosts: &'a [usize],
    /// GCL chooses its own order, so floats get tame values and a tolerance.
    pub is_exact: bool,
    /// Operands repeat after this many elements, so the slow reference is needed for only that many of each part.
    /// It is a prime, which no step or slice is a multiple of.
    pub period: usize,
}

impl Suite<'_> {
    /// Every rank must make the same draws.
    pub fn check(&self, random: &mut StdRng, mut op: Op, scalar: Scalar, size: Size) -> Result<()> {
        let (rank, ranks) = (self.world.position(), self.world.size());
        let splits = matches!(op, Op::AllToAll { .. } | Op::ReduceScatter { .. });
        let keeps_shape = !splits && !matches!(op, Op::AllGather { .. });
        let process_groups = match (op, size) {
            (Op::CollectivePermute, _) => draw_pairs(random, ranks),
            (_, Size::Part(_)) => draw_groups(random, ranks, keeps_shape),
            (_, Size::Whole(_)) => vec![(0..ranks).rev().collect()],
        };
        if let Op::CollectiveBroadcast { root } | Op::CollectiveReduce { root, .. } = &mut op {
            *root = random.random_range(0..process_groups.iter().map(Vec::len).min().unwrap());
        }
        let count = match size {
            Size::Part(count) => count,
            Size::Whole(bytes) => bytes / scalar.bytes() / if keeps_shape { 1 } else { ranks },
        };
        let operand_shape = vec![if splits { count * process_groups[0].len() } else { count }];
        let element: ElementType = scalar.to_string().parse().unwrap();
        let collective =
            Collective { op, process_groups, operand_shape, result_element: element, hosts: self.hosts.to_vec() };
        let [seed, is_pooled]: [u64; 2] = [random.random(), random.random()];
        // Each rank has its own way, as it has its own kind of memory.
        let is_started = seed >> (rank % 64) & 1 == 1;
        let value = |rank: usize, offset: usize| {
            let within = offset / count * self.period + offset % count % self.period;
            Value::arbitrary(element, [seed, rank as u64, within as u64], !self.is_exact)
        };

        let (channel, pattern) = self.channel_and_pattern(&collective)?;
        let operation = Operation { pattern, scalar, count: collective.result_shape()[0] };
        let mut operand = vec![0; collective.operand_shape[0] * scalar.bytes()];
        for (index, part) in operand.chunks_mut(count.max(1) * scalar.bytes()).enumerate() {
            let first = Array::from_fn(element, &[count.min(self.period)], |at| value(rank, index * count + at)).bytes;
            part.chunks_mut(first.len()).for_each(|again| again.copy_from_slice(&first[..again.len()]));
        }
        // One more element shows a write past the end.
        let mut result = vec![UNTOUCHED; (operation.count + 1) * scalar.bytes()];
        if is_pooled >> (rank % 64) & 1 == 1 {
            let mut pooled = channel.pool().copy_of(&result)?;
            run_either_way(&channel, is_started, &operation, &channel.pool().copy_of(&operand)?, &mut pooled)?;
            result.copy_from_slice(&pooled);
        } else {
            run_either_way(&channel, is_started, &operation, &operand, &mut result)?;
        }

        // HAL's reduce leaves the results of all but the root alone.
        let written = if matches!(pattern, Pattern::Reduce { root, .. } if root != channel.position()) {
            0
        } else {
            operation.count
        };
        ensure!(
            result[written * scalar.bytes()..].iter().all(|byte| *byte == UNTOUCHED),
            "rank {rank} wrote too much in {collective:?}"
        );
        for offset in self.unrepeated(&result[..written * scalar.bytes()], count, scalar.bytes()) {
            let found = Value::decode(element, &result[offset * scalar.bytes()..][..scalar.bytes()]);
            let expected = collective.result(rank, offset, value);
            let is_close = !self.is_exact
                && scalar.is_float()
                && (found.real() - expected.real()).abs() <= 1e-2 * (1.0 + expected.real().abs());
            ensure!(
                found.is_identical_to(expected) || is_close,
                "rank {rank} has {found:?} at {offset}, not {expected:?}, in {collective:?}"
            );
        }
        Ok(())
    }

    /// The offsets of the elements that are not known to equal the one a period before them, in parts of `count`.
    fn unrepeated(&self, result: &[u8], count: usize, bytes: usize) -> Vec<usize> {
        let mut offsets = Vec::new();
        for (index, part) in result.chunks(count.max(1) * bytes).enumerate() {
            for (turn, found) in part.chunks(self.period * bytes).enumerate() {
                if turn == 0 || !part.starts_with(found) {
                    offsets.extend((0..found.len() / bytes).map(|at| index * count + turn * self.period + at));
                }
            }
        }
        offsets
    }

    fn channel_and_pattern(&self, Collective { op, process_groups, .. }: &Collective) -> Result<(Channel, Pattern)> {
        let rank = self.world.position();
        let reducer = |computation| match computation {
            Computation::Add => Reducer::Sum,
            Computation::Multiply => Reducer::Product,
            Computation::Minimum => Reducer::Minimum,
            Computation::Maximum => Reducer::Maximum,
            _ => Reducer::Average,
        };
        let pattern = match *op {
            Op::AllGather { .. } => Pattern::AllGather,
            Op::AllReduce(computation) => Pattern::AllReduce(reducer(computation)),
            Op::AllToAll { .. } => Pattern::AllToAll,
            Op::ReduceScatter { computation, .. } => Pattern::ReduceScatter(reducer(computation)),
            Op::CollectiveBroadcast { root } => Pattern::Broadcast { root },
            Op::CollectiveReduce { root, computation } => Pattern::Reduce { root, reducer: reducer(computation) },
            Op::CollectivePermute => {
                let [target, source] =
                    [0, 1].map(|ours| process_groups.iter().find(|pair| pair[ours] == rank).map(|pair| pair[1 - ours]));
                return Ok((self.world.clone(), Pattern::SendRecv { target, source }));
            }
        };
        let color = process_groups.iter().position(|group| group.contains(&rank)).unwrap();
        let key = process_groups[color].iter().position(|member| *member == rank).unwrap();
        Ok((self.world.split(Some(color as i32), key as i32)?, pattern))
    }
}
