//! Measures what one core of this machine can do, for a profile's rates to be compared with.

use kernels::{Bound, Share};
use manifest::{ElementType, Kernel, KernelCall, Loop, TensorType};
use std::{hint::black_box, time::Instant};

/// More than one core has of any cache.
const BYTES_READ: usize = 128 << 20;
const SIDE: usize = 384;
const TRIES: usize = 3;

/// In each nanosecond.
pub struct Limits {
    pub bytes: f64,
    pub operations: f64,
}

impl Limits {
    /// It takes about a tenth of a second.
    pub fn of_one_core() -> Self {
        let words = vec![1u64; BYTES_READ / size_of::<u64>()];
        let read = shortest(|| _ = black_box(black_box(&words).iter().fold(0, |all, word| all ^ word)));
        Self { bytes: BYTES_READ as f64 / read, operations: 2.0 * SIDE.pow(3) as f64 / time_a_product() }
    }
}

/// In nanoseconds.
fn shortest(work: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_nanos() as f64
    };
    (0..TRIES).map(time).fold(f64::MAX, f64::min)
}

fn time_a_product() -> f64 {
    let (shape, mut matrices) = ([SIDE; 2], [(); 3].map(|()| vec![1f32; SIDE * SIDE]));
    let loops = [(Some(0), None, Some(0)), (None, Some(1), Some(1)), (Some(1), Some(0), None)];
    let call = KernelCall {
        kernel: Kernel::Product(loops.map(|(left, right, result)| Loop { left, step: 1, right, result }).into()),
        operands: vec![TensorType::new(ElementType::F32, &shape); 2],
        results: vec![TensorType::new(ElementType::F32, &shape)],
        batch_axes: None,
        shared_operand: None,
    };
    let tensors = matrices.each_mut().map(|it| Bound { start: it.as_mut_ptr().expose_provenance(), shape: &shape });
    // SAFETY: the matrices are as the call says, and nothing else uses them.
    shortest(|| unsafe { kernels::run(&call, &tensors, Share { index: 0, count: 1 }) })
}
