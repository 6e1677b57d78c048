//! The StableHLO spec's collectives, one element at a time. Slow, and meant to be obviously right.
//!
//! It shares no code with the product. Names are the spec's.

use crate::value::{Value, is_float};
use manifest::ElementType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    FlattenedIds,
}

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub num_replicas: usize,
    pub num_partitions: usize,
}

impl Grid {
    pub fn ranks(self) -> usize {
        self.num_replicas * self.num_partitions
    }

    /// The spec's "Parallel execution" section, with each process as its rank.
    pub fn process_groups(self, strategy: Strategy, groups: &[Vec<usize>]) -> Vec<Vec<usize>> {
        let rank = |replica_id: usize, partition_id: usize| replica_id * self.num_partitions + partition_id;
        let mut process_groups = Vec::new();
        for group in groups {
            match strategy {
                Strategy::CrossReplica => {
                    for partition_id in 0..self.num_partitions {
                        process_groups.push(group.iter().map(|replica_id| rank(*replica_id, partition_id)).collect());
                    }
                }
                Strategy::CrossPartition => {
                    for replica_id in 0..self.num_replicas {
                        process_groups.push(group.iter().map(|partition_id| rank(replica_id, *partition_id)).collect());
                    }
                }
                Strategy::CrossReplicaAndPartition => {
                    let mut process_group = Vec::new();
                    for partition_id in 0..self.num_partitions {
                        process_group.extend(group.iter().map(|replica_id| rank(*replica_id, partition_id)));
                    }
                    process_groups.push(process_group);
                }
                Strategy::FlattenedIds => process_groups.push(group.clone()),
            }
        }
        process_groups
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Computation {
    Add,
    Multiply,
    Minimum,
    Maximum,
    /// Only the HAL has it.
    Average,
    And,
    Or,
    Xor,
    Subtract,
    /// `(a + a) + b`, which has several ops and depends on the order.
    DoubleAndAdd,
}

impl Computation {
    fn apply(self, left: Value, right: Value, element: ElementType) -> Value {
        use {Computation::*, Value::*};
        let exact = match (self, left, right) {
            (DoubleAndAdd, ..) => Add.apply(Add.apply(left, left, element), right, element),
            (Add | Average, Integer(a), Integer(b)) => Integer(a + b),
            (Subtract, Integer(a), Integer(b)) => Integer(a - b),
            (Multiply, Integer(a), Integer(b)) => Integer(a.wrapping_mul(b)),
            (Minimum, Integer(a), Integer(b)) => Integer(a.min(b)),
            (Maximum, Integer(a), Integer(b)) => Integer(a.max(b)),
            (And, Integer(a), Integer(b)) => Integer(a & b),
            (Or, Integer(a), Integer(b)) => Integer(a | b),
            (Xor, Integer(a), Integer(b)) => Integer(a ^ b),
            (Add | Average, Float(a), Float(b)) => Float(a + b),
            (Subtract, Float(a), Float(b)) => Float(a - b),
            (Multiply, Float(a), Float(b)) => Float(a * b),
            (Minimum | Maximum, Float(a), Float(b)) if a.is_nan() || b.is_nan() => Float(f64::NAN),
            (Minimum, Float(a), Float(b)) => Float(std::cmp::min_by(a, b, f64::total_cmp)),
            (Maximum, Float(a), Float(b)) => Float(std::cmp::max_by(a, b, f64::total_cmp)),
            (Add, Complex(a, b), Complex(c, d)) => Complex(a + c, b + d),
            (Subtract, Complex(a, b), Complex(c, d)) => Complex(a - c, b - d),
            (Multiply, Complex(a, b), Complex(c, d)) => Complex(a * c - b * d, a * d + b * c),
            _ => panic!("{self:?} does not take {left:?}"),
        };
        exact.rounded_to(element)
    }

    /// The spec leaves the order open. Ours is a left fold of each host's left fold, in which the
    /// channel's own reducers keep f16 and bf16 in f32.
    fn reduce(self, by_host: Vec<Vec<Value>>, element: ElementType) -> Value {
        use Computation::*;
        let is_native = matches!(self, Add | Multiply | Minimum | Maximum | Average);
        let partial = if is_native && is_float(element) && element.bytes() == 2 { ElementType::F32 } else { element };
        let fold = |values: Vec<Value>| {
            values.into_iter().map(|it| it.rounded_to(partial)).reduce(|a, b| self.apply(a, b, partial)).unwrap()
        };
        let count = by_host.iter().map(Vec::len).sum::<usize>();
        let result = match (self, fold(by_host.into_iter().map(fold).collect())) {
            (Average, Value::Integer(sum)) => Value::Integer(sum / count as i128),
            (Average, Value::Float(sum)) => Value::Float(sum / count as f64).rounded_to(partial),
            (_, total) => total,
        };
        result.rounded_to(element)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    AllGather {
        all_gather_dim: usize,
    },
    AllReduce(Computation),
    AllToAll {
        split_dimension: usize,
        concat_dimension: usize,
    },
    ReduceScatter {
        scatter_dimension: usize,
        computation: Computation,
    },
    CollectiveBroadcast {
        root: usize,
    },
    CollectiveReduce {
        root: usize,
        computation: Computation,
    },
    /// Its process groups are (source, target) pairs.
    CollectivePermute,
}

#[derive(Clone, Debug)]
pub struct Collective {
    pub op: Op,
    pub process_groups: Vec<Vec<usize>>,
    pub operand_shape: Vec<usize>,
    pub result_element: ElementType,
    /// By rank. Empty if all are on one host.
    pub hosts: Vec<usize>,
}

impl Collective {
    pub fn result_shape(&self) -> Vec<usize> {
        let (mut shape, size) = (self.operand_shape.clone(), self.process_groups.first().map_or(1, Vec::len));
        if let Op::AllToAll { split_dimension: axis, .. } | Op::ReduceScatter { scatter_dimension: axis, .. } = self.op
        {
            shape[axis] /= size;
        }
        if let Op::AllToAll { concat_dimension: axis, .. } | Op::AllGather { all_gather_dim: axis } = self.op {
            shape[axis] *= size;
        }
        shape
    }

    /// The element at the row-major `offset` of `rank`'s result. `operand` gives any rank's operand
    /// in the same way.
    pub fn result(&self, rank: usize, offset: usize, operand: impl Fn(usize, usize) -> Value) -> Value {
        let zero = Value::Integer(0).rounded_to(self.result_element);
        let mut index = unravel(offset, &self.result_shape());
        let at = |sender, index: &[usize]| {
            operand(sender, index.iter().zip(&self.operand_shape).fold(0, |offset, (i, length)| offset * length + i))
        };
        if self.op == Op::CollectivePermute {
            return self.process_groups.iter().find(|pair| pair[1] == rank).map_or(zero, |pair| at(pair[0], &index));
        }
        let Some(group) = self.process_groups.iter().find(|group| group.contains(&rank)) else { return zero };
        let position = group.iter().position(|member| *member == rank).unwrap();
        let reduce = |computation: Computation, index: &[usize]| {
            let host_of = |member: &usize| self.hosts.get(*member);
            let firsts = group
                .iter()
                .filter(|member| group.iter().find(|other| host_of(other) == host_of(member)) == Some(member));
            let on_host = |first| {
                group
                    .iter()
                    .filter(|member| host_of(member) == host_of(first))
                    .map(|member| at(*member, index))
                    .collect()
            };
            computation.reduce(firsts.map(on_host).collect(), self.result_element)
        };
        match self.op {
            Op::AllGather { all_gather_dim: axis } => {
                let sender = group[index[axis] / self.operand_shape[axis]];
                index[axis] %= self.operand_shape[axis];
                at(sender, &index)
            }
            Op::AllReduce(computation) => reduce(computation, &index),
            Op::AllToAll { split_dimension, concat_dimension } => {
                let mut part_shape = self.operand_shape.clone();
                part_shape[split_dimension] /= group.len();
                let sender = group[index[concat_dimension] / part_shape[concat_dimension]];
                index[concat_dimension] %= part_shape[concat_dimension];
                index[split_dimension] += position * part_shape[split_dimension];
                at(sender, &index)
            }
            Op::ReduceScatter { scatter_dimension: axis, computation } => {
                index[axis] += position * (self.operand_shape[axis] / group.len());
                reduce(computation, &index)
            }
            Op::CollectiveBroadcast { root } => at(group[root], &index),
            Op::CollectiveReduce { root, computation } if root == position => reduce(computation, &index),
            Op::CollectiveReduce { .. } | Op::CollectivePermute => zero,
        }
    }
}

fn unravel(mut offset: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (index[axis], offset) = (offset % shape[axis], offset / shape[axis]);
    }
    index
}
