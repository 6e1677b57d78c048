//! Random nests of loops, against the sum written out. Small integers make every type's sums exact.

use crate::{
    choice::multiply,
    method::choose,
    nest::{Method, Nest, Share, Tensor},
};
use cpu::InstructionSet;
use half::{bf16, f16};
use manifest::{ElementType, ElementType::*, Loop};
use rand::{prelude::*, rngs::StdRng};

const TYPES: [[ElementType; 3]; 8] = [
    [F32, F32, F32],
    [F32, F32, F32],
    [F64, F64, F64],
    [BF16, BF16, F32],
    [F16, BF16, F32],
    [F32, F16, F32],
    [F32, I8, F32],
    [I8, I8, I32],
];

struct Case {
    loops: Vec<Loop>,
    lengths: Vec<usize>,
    shapes: [Vec<usize>; 3],
}

fn draw(random: &mut StdRng) -> Case {
    const LENGTHS: [usize; 16] = [1, 1, 2, 3, 3, 5, 7, 8, 16, 17, 32, 50, 64, 131, 800, 9001];
    // Which tensors a batch, a row, a column and a term run along.
    const KINDS: [[bool; 3]; 4] = [[true; 3], [true, false, true], [false, true, true], [true, true, false]];
    let mut kinds: Vec<usize> = (0..4).flat_map(|kind| vec![kind; random.random_range(kind / 3..3)]).collect();
    kinds.shuffle(random);
    let lengths: Vec<usize> = kinds.iter().map(|_| *LENGTHS.choose(random).unwrap()).collect();
    let keeps_order = random.random_bool(0.3);
    let mut orders = [0, 1, 2].map(|tensor| Vec::from_iter((0..kinds.len()).filter(|at| KINDS[kinds[*at]][tensor])));
    orders.iter_mut().filter(|_| !keeps_order).for_each(|order| order.shuffle(random));
    let axis = |tensor: usize, at| orders[tensor].iter().position(|it| *it == at);
    let mut loops: Vec<Loop> = (0..kinds.len())
        .map(|at| Loop { left: axis(0, at), step: 1, right: axis(1, at), result: axis(2, at) })
        .collect();
    let mut shapes = orders.map(|order| Vec::from_iter(order.into_iter().map(|at| lengths[at])));
    // A row and a term that share an axis are a convolution's window.
    let [row, term] = [1, 3].map(|kind| kinds.iter().position(|it| *it == kind));
    if let (Some(row), Some(term), true) = (row, term, random.random_bool(0.4)) {
        shapes[0][loops[term].left.unwrap()] = 1;
        (loops[row].step, loops[term].step, loops[term].left) =
            (random.random_range(1..3), random.random_range(1..3), loops[row].left);
        shapes[0][loops[row].left.unwrap()] =
            [row, term].map(|at| (lengths[at] - 1) * loops[at].step).iter().sum::<usize>() + 1;
    }
    match lengths.iter().fold(1usize, |all, length| all.saturating_mul(*length)) {
        ..600_000 => Case { loops, lengths, shapes },
        _ => draw(random),
    }
}

fn reference(case: &Case, [left, right]: &[Vec<i8>; 2]) -> Vec<f64> {
    let stride =
        |tensor: usize, axis: Option<usize>| axis.map_or(0, |axis| case.shapes[tensor][axis + 1..].iter().product());
    let mut offsets = vec![[0; 3]];
    for (it, length) in case.loops.iter().zip(&case.lengths) {
        let strides = [it.step * stride(0, it.left), stride(1, it.right), stride(2, it.result)];
        let moved = |from: [usize; 3]| (0..*length).map(move |by| [0, 1, 2].map(|at| from[at] + by * strides[at]));
        offsets = offsets.into_iter().flat_map(moved).collect();
    }
    let mut sums = vec![0.0; case.shapes[2].iter().product()];
    offsets.into_iter().for_each(|[a, b, c]| sums[c] += f64::from(left[a]) * f64::from(right[b]));
    sums
}

/// In words of 8 bytes, to be aligned.
fn encode(element: ElementType, numbers: impl Iterator<Item = f64>) -> Vec<u64> {
    let bytes = |number: f64| match element {
        F32 => (number as f32).to_bits().into(),
        BF16 => bf16::from_f64(number).to_bits().into(),
        F16 => f16::from_f64(number).to_bits().into(),
        I8 | I32 => number as i64 as u64,
        _ => number.to_bits(),
    };
    let bytes: Vec<u8> = numbers.flat_map(|it| u64::to_le_bytes(bytes(it)).into_iter().take(element.bytes())).collect();
    bytes.chunks(8).map(|word| word.iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))).collect()
}

fn run(
    case: &Case,
    types: [ElementType; 3],
    buffers: &mut [Vec<u64>; 3],
    count: usize,
    instructions: InstructionSet,
) -> Method {
    let tensors = [0, 1, 2].map(|at| Tensor {
        element: types[at],
        shape: &case.shapes[at],
        start: buffers[at].as_mut_ptr().cast(),
    });
    // SAFETY: the buffers have the tensors' sizes, and the caller has checked the CPU.
    (0..count).for_each(|index| unsafe { multiply(&case.loops, tensors, Share { index, count }, instructions) });
    choose(Nest::new(&case.loops, tensors), instructions).method
}

fn instruction_sets() -> impl Iterator<Item = InstructionSet> {
    InstructionSet::ALL.into_iter().filter(|it| *it <= InstructionSet::of_this_cpu())
}

/// Compares every instruction set with the reference, and gives the method that they took.
fn check(case: &Case, types: [ElementType; 3], random: &mut StdRng) -> Method {
    let limit = if types[2] == I32 { 127 } else { 4 };
    let numbers = [0, 1].map(|at| {
        Vec::from_iter((0..case.shapes[at].iter().product()).map(|_| random.random_range(-limit - 1..=limit)))
    });
    let sums = reference(case, &numbers);
    let [left, right] = [0, 1].map(|at| encode(types[at], numbers[at].iter().map(|it| f64::from(*it))));
    let (expected, mut buffers) = (encode(types[2], sums.iter().copied()), [left, right, Vec::new()]);
    let methods = Vec::from_iter(instruction_sets().map(|instructions| {
        buffers[2] = encode(types[2], sums.iter().map(|_| 0.5e9));
        let method = run(case, types, &mut buffers, random.random_range(1..5), instructions);
        assert!(buffers[2] == expected, "{method:?} with {instructions:?} on {types:?} {:?}", case.shapes);
        method
    }));
    methods[0]
}

#[test]
fn every_method_gives_the_sum_on_every_instruction_set() {
    let mut seen = [0; 4];
    for seed in 0..2500 {
        let random = &mut StdRng::seed_from_u64(seed);
        seen[check(&draw(random), *TYPES.choose(random).unwrap(), random) as usize] += 1;
    }
    assert!(seen.iter().all(|count| *count > 10), "{seen:?}");
}

#[test]
fn a_matrix_beyond_the_cache_is_streamed_to_the_right_sums() {
    let along = |left, right, result| Loop { left, step: 1, right, result };
    let loops = vec![along(Some(0), None, Some(0)), along(None, Some(1), Some(1)), along(Some(1), Some(0), None)];
    for [rows, terms, columns] in [[1, 2100, 203], [3, 97, 4200], [7, 803, 517]] {
        let shapes = [vec![rows, terms], vec![terms, columns], vec![rows, columns]];
        let case = Case { loops: loops.clone(), lengths: vec![rows, columns, terms], shapes };
        for types in TYPES {
            assert_eq!(check(&case, types, &mut StdRng::seed_from_u64(0)), Method::Streamed);
        }
    }
}

#[test]
fn rounding_does_not_depend_on_the_number_of_workers() {
    for seed in 0..500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let case = draw(random);
        let mut buffers =
            case.shapes.each_ref().map(|shape| encode(F32, (0..shape.iter().product()).map(|_| random.random())));
        let [alone, shared] = [1, 3].map(|count| {
            run(&case, [F32; 3], &mut buffers, count, InstructionSet::of_this_cpu());
            buffers[2].clone()
        });
        assert!(alone == shared, "seed {seed}");
    }
}
