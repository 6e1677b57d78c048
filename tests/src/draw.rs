//! Draws a random collective, and spells it as StableHLO.

use crate::{
    array::Array,
    program::matrix,
    reference::{Collective, Computation, Grid, Op, Strategy},
    value::{Value, is_complex, is_float},
};
use manifest::{
    ElementType::{self, *},
    TensorType,
};
use rand::{
    Rng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

const ELEMENTS: &[ElementType] =
    &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F32, F64, Complex64, Complex128];

#[derive(Debug)]
pub struct Draw {
    pub collective: Collective,
    element: ElementType,
    strategy: Strategy,
    /// As the op lists them.
    groups: Vec<Vec<usize>>,
    /// Whether each dimension is dynamic.
    dynamic: Vec<bool>,
    as_send_and_recv: bool,
    seed: u64,
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

pub fn draw_grid(random: &mut StdRng, ranks: usize) -> Grid {
    let num_replicas = pick(random, &(1..=ranks).filter(|count| ranks.is_multiple_of(*count)).collect::<Vec<_>>());
    Grid { num_replicas, num_partitions: ranks / num_replicas }
}

/// Shuffled groups of `ids`, of one size unless `may_be_ragged`.
pub fn draw_groups(random: &mut StdRng, ids: usize, may_be_ragged: bool) -> Vec<Vec<usize>> {
    let mut rest: Vec<usize> = (0..ids).collect();
    if random.random_bool(0.7) {
        rest.shuffle(random);
    }
    let sizes: Vec<usize> =
        (1..=ids).filter(|size| ids.is_multiple_of(*size)).flat_map(|size| vec![size; size.min(4)]).collect();
    let (size, is_ragged, mut groups) = (pick(random, &sizes), may_be_ragged && random.random_bool(0.4), Vec::new());
    while !rest.is_empty() {
        let size = if is_ragged { random.random_range(1..=rest.len()) } else { size };
        groups.push(rest.drain(..size).collect());
    }
    groups
}

/// (source, target) pairs in which some ids may only send, only receive, or do neither.
pub fn draw_pairs(random: &mut StdRng, ids: usize) -> Vec<Vec<usize>> {
    let mut targets: Vec<usize> = (0..ids).collect();
    targets.shuffle(random);
    let pairs = targets.into_iter().enumerate().filter(|(source, _)| *source == 0 || random.random_bool(0.8));
    pairs.map(|(source, target)| vec![source, target]).collect()
}

fn draw_computation(random: &mut StdRng, element: ElementType) -> Computation {
    use Computation::*;
    match element {
        Bool => pick(random, &[Add, Multiply, Minimum, Maximum, And, Or, Xor]),
        _ if is_complex(element) => pick(random, &[Add, Add, Multiply, Subtract]),
        _ if is_float(element) => pick(random, &[Add, Add, Multiply, Minimum, Maximum, Subtract, DoubleAndAdd]),
        _ => pick(random, &[Add, Add, Multiply, Minimum, Maximum, And, Or, Xor, Subtract, DoubleAndAdd]),
    }
}

impl Draw {
    pub fn new(random: &mut StdRng, grid: Grid) -> Self {
        use Strategy::*;
        let (kind, mut element) = (random.random_range(0..7), pick(random, ELEMENTS));
        let dimensions = random.random_range(usize::from(kind < 3)..=3);
        let [axis, other_axis] = [(); 2].map(|()| random.random_range(0..dimensions.max(1)));
        let promoted =
            [(I8, I32), (U16, U64), (F16, F32), (BF16, F32), (F32, F64)].into_iter().find(|(from, _)| *from == element);
        let mut result_element = promoted.filter(|_| random.random_bool(0.25)).map_or(element, |(_, to)| to);
        let computation = draw_computation(random, result_element);
        let mut op = [
            Op::AllGather { all_gather_dim: axis },
            Op::AllToAll { split_dimension: axis, concat_dimension: other_axis },
            Op::ReduceScatter { scatter_dimension: axis, computation },
            Op::AllReduce(computation),
            Op::CollectiveReduce { root: 0, computation },
            Op::CollectiveBroadcast { root: 0 },
            Op::CollectivePermute,
        ][kind];
        if computation_of(op).is_none() {
            element = if random.random_bool(0.1) { pick(random, &[F8E5M2, F8E4M3FN]) } else { element };
            result_element = element;
        }

        let strategy = match op {
            Op::AllGather { .. } | Op::AllReduce(_) | Op::ReduceScatter { .. } => {
                pick(random, &[CrossReplica, CrossReplicaAndPartition, FlattenedIds])
            }
            _ => pick(random, &[CrossReplica, CrossPartition]),
        };
        let ids = match strategy {
            CrossReplica | CrossReplicaAndPartition => grid.num_replicas,
            CrossPartition => grid.num_partitions,
            FlattenedIds => grid.ranks(),
        };
        let mut groups = if op == Op::CollectivePermute {
            draw_pairs(random, ids)
        } else {
            draw_groups(random, ids, matches!(op, Op::AllReduce(_)))
        };
        if let Op::CollectiveBroadcast { root } | Op::CollectiveReduce { root, .. } = &mut op {
            // The verifier lets a reduce leave out only the highest ids, and a broadcast any.
            let listed = random.random_range(1..=groups.len());
            if kind == 4 {
                let listed_ids = listed * groups[0].len();
                groups = draw_groups(random, listed_ids, false);
            } else {
                groups.truncate(listed);
            }
            *root = if random.random_bool(0.5) { 0 } else { random.random_range(0..groups[0].len()) };
        }
        let process_groups = grid.process_groups(strategy, &groups);

        let mut operand_shape: Vec<usize> =
            (0..dimensions).map(|_| pick(random, &[1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 5, 7, 7, 17, 33, 0])).collect();
        if matches!(op, Op::AllToAll { .. } | Op::ReduceScatter { .. }) {
            operand_shape[axis] *= process_groups[0].len();
        }
        if matches!(op, Op::AllGather { .. } | Op::ReduceScatter { .. }) && operand_shape[axis] == 0 {
            // StableHLO's verifier refuses it.
            operand_shape[axis] = process_groups[0].len();
        }
        let may_be_dynamic = random.random_bool(0.2);
        Self {
            collective: Collective { op, process_groups, operand_shape, result_element, hosts: Vec::new() },
            element,
            strategy,
            groups,
            dynamic: (0..dimensions).map(|_| may_be_dynamic && random.random_bool(0.6)).collect(),
            // A send always has a channel handle, and a recv a static shape.
            as_send_and_recv: op == Op::CollectivePermute
                && strategy == CrossPartition
                && grid.num_partitions > 1
                && !may_be_dynamic
                && random.random_bool(0.5),
            seed: random.random(),
        }
    }

    fn tensor(&self, element: ElementType, shape: &[usize]) -> String {
        let shape =
            shape.iter().zip(&self.dynamic).map(|(length, is_dynamic)| Some(*length).filter(|_| !is_dynamic)).collect();
        TensorType { element, shape }.to_string()
    }

    /// Native code needs static shapes. The parts that a region folds have one only if all ranks have as many.
    pub fn can_be_native(&self, ranks: usize) -> bool {
        use Computation::*;
        let Collective { op, process_groups: groups, operand_shape, result_element, .. } = &self.collective;
        let is_folded = match computation_of(*op) {
            Some(Xor | Subtract | DoubleAndAdd) => true,
            Some(And | Or) => *result_element != Bool,
            Some(Multiply) => is_complex(*result_element),
            _ => false,
        };
        let is_even = groups.iter().all(|group| group.len() * groups.len() == ranks);
        !self.dynamic.contains(&true) && (is_even || !is_folded || operand_shape.contains(&0))
    }

    pub fn operand_type(&self) -> String {
        self.tensor(self.element, &self.collective.operand_shape)
    }

    pub fn result_type(&self) -> String {
        self.tensor(self.collective.result_element, &self.collective.result_shape())
    }

    fn value(&self, rank: usize, offset: usize) -> Value {
        Value::arbitrary(self.element, [self.seed, rank as u64, offset as u64], false)
    }

    pub fn operand(&self, rank: usize) -> Array {
        Array::from_fn(self.element, &self.collective.operand_shape, |offset| self.value(rank, offset))
    }

    pub fn result(&self, rank: usize) -> Array {
        let value = |offset| self.collective.result(rank, offset, |rank, offset| self.value(rank, offset));
        Array::from_fn(self.collective.result_element, &self.collective.result_shape(), value)
    }

    /// Ops that make `%result{index}` from `%arg{index}`.
    pub fn to_stablehlo(&self, index: usize) -> String {
        let (op, operand, result) = (self.collective.op, self.operand_type(), self.result_type());
        let list = if op == Op::CollectivePermute { "source_target_pairs" } else { "replica_groups" };
        let mut attributes = format!("{list} = {}", matrix(&self.groups));
        if self.strategy != Strategy::CrossReplica {
            attributes += &format!(", channel_handle = #stablehlo.channel_handle<handle = {}, type = 1>", index + 1);
        }
        if self.strategy == Strategy::FlattenedIds {
            attributes += ", use_global_device_ids";
        }
        if self.as_send_and_recv {
            let token = "!stablehlo.token";
            return format!(
                "%token{index} = stablehlo.create_token : {token}
                 %sent{index} = \"stablehlo.send\"(%arg{index}, %token{index}) {{{attributes}}} : ({operand}, {token}) -> {token}
                 %result{index}, %done{index} = \"stablehlo.recv\"(%sent{index}) {{{attributes}}} : ({token}) -> ({result}, {token})"
            );
        }
        let (name, own) = match op {
            Op::AllGather { all_gather_dim } => ("all_gather", format!(", all_gather_dim = {all_gather_dim} : i64")),
            Op::AllReduce(_) => ("all_reduce", String::new()),
            Op::AllToAll { split_dimension: split, concat_dimension: concat } => {
                let count = self.groups[0].len();
                (
                    "all_to_all",
                    format!(
                        ", split_dimension = {split} : i64, concat_dimension = {concat} : i64, split_count = {count} : i64"
                    ),
                )
            }
            Op::ReduceScatter { scatter_dimension, .. } => {
                ("reduce_scatter", format!(", scatter_dimension = {scatter_dimension} : i64"))
            }
            Op::CollectiveBroadcast { .. } => ("collective_broadcast", String::new()),
            Op::CollectiveReduce { .. } => ("collective_reduce", String::new()),
            Op::CollectivePermute => ("collective_permute", String::new()),
        };
        let region = computation_of(op).map(|it| region(it, self.collective.result_element)).unwrap_or_default();
        match op {
            Op::CollectiveBroadcast { root: root @ 1.. } | Op::CollectiveReduce { root: root @ 1.., .. } => format!(
                "%root{index} = stablehlo.constant dense<[{root}]> : tensor<1xi32>
                 %result{index} = \"stablehlo.{name}\"(%arg{index}, %root{index}) {region} {{{attributes}, has_dynamic_root}} : ({operand}, tensor<1xi32>) -> {result}"
            ),
            _ => format!("%result{index} = \"stablehlo.{name}\"(%arg{index}) {region} {{{attributes}{own}}} : ({operand}) -> {result}"),
        }
    }
}

fn computation_of(op: Op) -> Option<Computation> {
    match op {
        Op::AllReduce(computation)
        | Op::ReduceScatter { computation, .. }
        | Op::CollectiveReduce { computation, .. } => Some(computation),
        _ => None,
    }
}

fn region(computation: Computation, element: ElementType) -> String {
    let scalar = format!("tensor<{element}>");
    if computation != Computation::DoubleAndAdd {
        return crate::program::region(&format!("{computation:?}").to_lowercase(), element.name());
    }
    format!(
        "({{ ^bb0(%a: {scalar}, %b: {scalar}): %twice = stablehlo.add %a, %a : {scalar}
            %c = stablehlo.add %twice, %b : {scalar} stablehlo.return %c : {scalar} }})"
    )
}
