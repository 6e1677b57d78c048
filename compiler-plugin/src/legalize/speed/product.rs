//! Large matrix products and convolutions go to a kernel. IREE's own neither packs nor blocks for the caches.
//!
//! The kernel takes any order of axes, and widens as it reads. So it replaces the transposes and conversions of its
//! operands too, and a transpose of its result. This runs after [`dot`](crate::legalize::expansions::dot) and [`convolution`].

use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::{
        contraction::Contraction,
        expansions::convolution,
        kernel::{self, Call},
    },
};
use manifest::{Kernel, Loop};

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.dot", "stablehlo.dot_general", CONVOLUTION, TRANSPOSE], apply };

/// On a product that should not go to the kernel.
pub const FUSES: &str = "collectives.fuses";
const CONVOLUTION: &str = "stablehlo.convolution";
const TRANSPOSE: &str = "stablehlo.transpose";
/// Below this many multiplications, fusing gains more than the kernel does.
pub const FEWEST_PRODUCTS: usize = 1 << 15;
/// The kernel reads several long rows at once, which gains where a matrix is large. These are the least length of a row and
/// bytes of the matrix, for rows that are each summed, and for rows that are added to each other.
const LEAST_STREAMED_ALONG_ROWS: [usize; 2] = [512, 1 << 20];
const LEAST_STREAMED_ACROSS_ROWS: [usize; 2] = [256, 256 << 10];
/// Workers share only the results of the kernel, but the terms too of a fused sum.
const FEWEST_RESULTS_STREAMED: usize = 128;
/// With few terms and few reads of each element, the kernel's tiles are over before they have paid for themselves.
const MOST_READS_FUSED: usize = 8;
const MOST_TERMS_TIMES_READS_FUSED: usize = 128;
/// The kernel is better at widening longer rows.
const LONGEST_NARROW_ROW_FUSED: usize = 15;
/// So many are unrolled and fused, so that a batch of small matrices fills the vectors.
pub const MOST_TERMS_FUSED: usize = 6;
/// With the batch last, the kernel moves each element by itself. Fused code does so many multiplications meanwhile.
const PRODUCTS_FOR_A_STRIDED_MOVE: usize = 16;
pub const SHORTEST_BATCH_IN_LANES: usize = 8;

/// A tensor as it lies in memory, and where each axis that the op speaks of is in that.
struct Stored {
    shape: Vec<usize>,
    axes: Vec<usize>,
}

impl Stored {
    /// Cuts an axis into groups. It is then the one within a group, and this gives the axis of the groups.
    fn group(&mut self, axis: usize, groups: usize) -> usize {
        let stored = self.axes[axis];
        self.shape[stored] /= groups;
        self.shape.insert(stored, groups);
        self.axes.iter_mut().filter(|it| **it >= stored).for_each(|it| *it += 1);
        stored
    }
}

fn apply(root: Op) -> Option<Vec<Tensor>> {
    let op = if root.is(TRANSPOSE) { root.tensor(0).definition()? } else { root };
    (REWRITE.roots[..3].iter().any(|name| op.is(name)) && kernel::can_replace(op) && op.is_static()).then_some(())?;
    let last = transpose_of(op).unwrap_or(op);
    (last == root && op.attribute(FUSES).is_none()).then_some(())?;

    let (result, order) = (root.declared(0), root.list("permutation").unwrap_or_default());
    let place = |axis| order.iter().position(|it| *it == axis).unwrap_or(axis);
    let [(left, in_left), (right, in_right)] = [0, 1].map(|index| source(result.builder.tensor(op.operand(index))));
    let mut stored =
        [in_left, in_right, Stored { shape: result.shape(), axes: (0..result.rank()).map(place).collect() }];
    let loops = if op.is(CONVOLUTION) { convolution_loops(op, &mut stored)? } else { dot_loops(op, &stored) };

    let terms: usize =
        loops.iter().filter(|it| it.result.is_none()).filter_map(|it| Some(stored[1].shape[it.right?])).product();
    let products = result.count().saturating_mul(terms);
    let last_axis = stored[2].shape.iter().rposition(|length| *length > 1);
    let last_axis = last_axis.filter(|axis| stored[2].shape[*axis] >= SHORTEST_BATCH_IN_LANES);
    let has_batch_last =
        loops.iter().any(|it| last_axis.is_some() && it.result == last_axis && it.left.is_some() && it.right.is_some());
    let is_fused = !op.is(CONVOLUTION) && is_better_fused([left, right, result], terms, has_batch_last);
    let is_served = match [left, right, result].map(|it| it.shaped().element_name()).each_ref().map(String::as_str) {
        [left, right, "f32"] => [left, right].iter().all(|it| ["f32", "bf16", "f16", "i8"].contains(it)),
        types => types == ["f64"; 3] || types == ["i8", "i8", "i32"],
    };
    (is_served && !is_fused && terms > 1 && products >= FEWEST_PRODUCTS).then_some(())?;
    let operands = [left.reshape(&stored[0].shape), right.reshape(&stored[1].shape)];
    let sums = Call::new(Kernel::Product(loops), &operands).results(&[result.type_shaped(&stored[2].shape)])[0];
    Some(vec![sums.reshape(&result.shape())])
}

fn is_better_fused([left, right, result]: [Tensor; 3], terms: usize, has_batch_last: bool) -> bool {
    let (larger, products) =
        (if left.count() >= right.count() { left } else { right }, result.count().saturating_mul(terms));
    let reads = products / larger.count().max(1);
    let row = larger.shape().into_iter().rfind(|length| *length > 1).unwrap_or(1);
    let [shortest_row, fewest_bytes] = if result.shape().last() == Some(&row) && row != terms {
        LEAST_STREAMED_ACROSS_ROWS
    } else {
        LEAST_STREAMED_ALONG_ROWS
    };
    let is_streamed = match larger.element() {
        element if element == result.element() => {
            result.count() >= FEWEST_RESULTS_STREAMED
                && row >= shortest_row
                && larger.count() * element.bits / 8 >= fewest_bytes
        }
        _ => row > LONGEST_NARROW_ROW_FUSED,
    };
    let is_short = reads <= MOST_READS_FUSED && terms * reads <= MOST_TERMS_TIMES_READS_FUSED;
    let moved = left.count() + right.count() + result.count();
    products <= left.count().min(right.count())
        || terms <= MOST_TERMS_FUSED
        || (is_short && larger.element() == result.element())
        || (reads <= 2 && !is_streamed)
        || (has_batch_last && products < PRODUCTS_FOR_A_STRIDED_MOVE * moved)
}

/// The transpose that alone takes a product's result.
pub fn transpose_of(op: Op) -> Option<Op> {
    match op.users_of(op.result(0))[..] {
        [user] if user.is(TRANSPOSE) && user.block() == op.block() => Some(user),
        _ => None,
    }
}

/// The loops of a product, with the shapes in which they see its operands and its result.
pub fn loops_of(op: Op) -> Option<([Vec<usize>; 3], Vec<Loop>)> {
    let mut stored = [op.tensor(0), op.tensor(1), op.declared(0)]
        .map(|it| Stored { shape: it.shape(), axes: (0..it.rank()).collect() });
    let loops = if op.is(CONVOLUTION) { convolution_loops(op, &mut stored)? } else { dot_loops(op, &stored) };
    Some((stored.map(|it| it.shape), loops))
}

/// What `tensor` is a transpose or an exact widening of.
fn source(mut tensor: Tensor) -> (Tensor, Stored) {
    let mut axes: Vec<usize> = (0..tensor.rank()).collect();
    while let Some(op) = tensor.definition() {
        let widens = || {
            let names = [op.tensor(0), tensor].map(|it| it.shaped().element_name());
            matches!(
                names.each_ref().map(String::as_str),
                ["bf16" | "f16" | "i8", "f32"] | ["i8", "bf16" | "f16" | "i32"]
            )
        };
        match op.list("permutation").filter(|_| op.is(TRANSPOSE)) {
            Some(order) => axes.iter_mut().for_each(|axis| *axis = order[*axis]),
            None if op.is("stablehlo.convert") && widens() => {}
            None => break,
        }
        tensor.value = op.operand(0);
    }
    (tensor, Stored { shape: tensor.shape(), axes })
}

/// `axes` are the op's, in its left operand, its right one and its result.
fn along(stored: &[Stored; 3], axes: [Option<usize>; 3], step: usize) -> Loop {
    let [left, right, result] = [0, 1, 2].map(|tensor| axes[tensor].map(|axis| stored[tensor].axes[axis]));
    Loop { left, step, right, result }
}

fn dot_loops(op: Op, stored: &[Stored; 3]) -> Vec<Loop> {
    let product = Contraction::of(op);
    let pairs = |[left, right]: &[Vec<usize>; 2]| {
        Vec::from_iter(left.iter().zip(right).map(|(left, right)| [Some(*left), Some(*right)]))
    };
    let free = |side: usize| {
        Vec::from_iter(product.free(side).into_iter().map(|axis| [0, 1].map(|it| (it == side).then_some(axis))))
    };
    let kept = [pairs(&product.batches), free(0), free(1)].concat().into_iter().zip((0..).map(Some));
    let all = kept.chain(pairs(&product.terms).into_iter().map(|axes| (axes, None)));
    all.map(|([left, right], result)| along(stored, [left, right, result], 1)).collect()
}

fn convolution_loops(op: Op, stored: &mut [Stored; 3]) -> Option<Vec<Loop>> {
    let [input, filter, output] = convolution::axes(op).filter(|_| convolution::is_explicit(op))?;
    let [by_feature, by_batch] =
        ["feature_group_count", "batch_group_count"].map(|it| op.integer(it).unwrap_or(1) as usize);
    let grouped = [if by_batch > 1 { input.batch } else { input.feature }, filter.batch, output.feature];
    let mut loops = Vec::new();
    if by_feature * by_batch > 1 {
        let [left, right, result] = [0, 1, 2].map(|it| Some(stored[it].group(grouped[it], by_feature * by_batch)));
        loops.push(Loop { left, step: 1, right, result });
    }
    loops.push(along(stored, [Some(input.batch), None, Some(output.batch)], 1));
    loops.push(along(stored, [None, Some(filter.batch), Some(output.feature)], 1));
    loops.push(along(stored, [Some(input.feature), Some(filter.feature), None], 1));
    for (dimension, &axis) in input.spatial.iter().enumerate() {
        let step = |name| op.list(name).map_or(1, |steps| steps[dimension]);
        loops.push(along(stored, [Some(axis), None, Some(output.spatial[dimension])], step("window_strides")));
        loops.push(along(stored, [Some(axis), Some(filter.spatial[dimension]), None], step("rhs_dilation")));
    }
    Some(loops)
}
