//! The conformance suite: every HAL collective, reducer and element type, on any backend, against
//! the reference. Run it alone or under `mpirun`.

use anyhow::{Result, ensure};
use clap::Parser;
use collectives::{BackendChoice, Channel, Operation, Pattern, Reducer, Scalar};
use iree_collectives_tests::{
    array::Array,
    draw::{draw_groups, draw_pairs},
    on_every_rank::on_every_rank,
    reference::{Collective, Computation, Op},
    value::Value,
};
use manifest::ElementType;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

#[derive(Parser)]
struct Options {
    #[arg(long)]
    backend: BackendChoice,
    #[arg(long)]
    ranks: usize,
    /// How many times to draw groups and sizes for each collective, reducer and type
    #[arg(long, default_value_t = 2)]
    rounds: usize,
    /// Leave out the tensors of several MiB
    #[arg(long)]
    small: bool,
}

/// Elements in one member's part: on both sides of every size at which an algorithm changes.
const COUNTS: &[usize] = &[0, 1, 1, 3, 3, 16, 64, 65, 129, 257, 513, 1000, 4099, 17_001];
/// Large enough for several pipeline steps, and for stores that bypass the caches.
const LARGE_BYTES: usize = 17_000_008;
/// Larger results are checked at a stride.
const CHECKED: usize = 600;
const UNTOUCHED: u8 = 0xa5;

fn ops() -> Vec<Op> {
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

fn main() {
    let options = Options::parse();
    on_every_rank(options.backend, options.ranks, |world, hosts| {
        // Every rank makes the same draws.
        let mut random = StdRng::seed_from_u64(options.ranks as u64);
        let hosts = if options.backend == BackendChoice::Auto { hosts } else { &[] };
        let suite = Suite { world: &world, hosts, is_exact: options.backend != BackendChoice::Gcl };
        let mut cases = 0;
        for op in ops() {
            for scalar in Scalar::ALL.iter().flat_map(|scalar| vec![*scalar; options.rounds]) {
                let count = *COUNTS.choose(&mut random).unwrap();
                suite.check(&mut random, op, scalar, Some(count))?;
                cases += 1;
            }
        }
        for op in ops().into_iter().take(if options.small { 0 } else { 7 }) {
            suite.check(&mut random, op, Scalar::F64, None)?;
            cases += 1;
        }
        if world.position() == 0 {
            println!("{cases} cases passed on {} ranks", world.size());
        }
        Ok(())
    });
}

struct Suite<'a> {
    world: &'a Channel,
    hosts: &'a [usize],
    /// GCL chooses its own order, so floats get tame values and a tolerance.
    is_exact: bool,
}

impl Suite<'_> {
    /// Without a `count`, the tensor is large and the group is everyone.
    fn check(&self, random: &mut StdRng, mut op: Op, scalar: Scalar, count: Option<usize>) -> Result<()> {
        let (rank, ranks) = (self.world.position(), self.world.size());
        let splits = matches!(op, Op::AllToAll { .. } | Op::ReduceScatter { .. });
        let keeps_shape = !splits && !matches!(op, Op::AllGather { .. });
        let process_groups = match (op, count) {
            (Op::CollectivePermute, _) => draw_pairs(random, ranks),
            (_, Some(_)) => draw_groups(random, ranks, keeps_shape),
            (_, None) => vec![(0..ranks).rev().collect()],
        };
        if let Op::CollectiveBroadcast { root } | Op::CollectiveReduce { root, .. } = &mut op {
            *root = random.random_range(0..process_groups.iter().map(Vec::len).min().unwrap());
        }
        let count = count.unwrap_or(LARGE_BYTES / scalar.bytes() / if keeps_shape { 1 } else { ranks });
        let operand_shape = vec![if splits { count * process_groups[0].len() } else { count }];
        let element: ElementType = scalar.to_string().parse().unwrap();
        let collective =
            Collective { op, process_groups, operand_shape, result_element: element, hosts: self.hosts.to_vec() };
        let (seed, is_pooled): (u64, u64) = (random.random(), random.random());
        let value =
            |rank: usize, offset: usize| Value::arbitrary(element, [seed, rank as u64, offset as u64], !self.is_exact);

        let (channel, pattern) = self.channel_and_pattern(&collective)?;
        let operation = Operation { pattern, scalar, count: collective.result_shape()[0] };
        let operand = Array::from_fn(element, &collective.operand_shape, |offset| value(rank, offset)).bytes;
        // One more element shows a write past the end.
        let mut result = vec![UNTOUCHED; (operation.count + 1) * scalar.bytes()];
        if is_pooled >> (rank % 64) & 1 == 1 {
            let mut pooled = channel.pool().copy_of(&result)?;
            channel.run(&operation, &channel.pool().copy_of(&operand)?, &mut pooled)?;
            result.copy_from_slice(&pooled);
        } else {
            channel.run(&operation, &operand, &mut result)?;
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
        for offset in (0..written).step_by(written.div_ceil(CHECKED) | 1).chain(written.checked_sub(1)) {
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
