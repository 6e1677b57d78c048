//! What a profile says of each site.

use crate::computations::Computation;
use manifest::{
    ElementType, Kernel, KernelCall, Routine, TensorType,
    native::{Site, Work},
};

/// `None` for what is no computation.
pub fn describe(Site { work, location, caller }: &Site) -> Option<Computation> {
    let (name, bytes, operations) = match work {
        Work::Enter => ("loop".into(), 0, 0.0),
        Work::Nest { name, bytes, .. } => (name.clone(), *bytes, 0.0),
        Work::Foreign { name, .. } => (name.clone(), 0, 0.0),
        Work::Kernel(call) => {
            let tensors = call.operands.iter().chain(&call.results);
            let bytes = tensors.map(|it| count(it) as usize * it.element.bytes()).sum();
            let operands = Vec::from_iter(call.operands.iter().map(|it| it.to_string().replace("tensor<", "")));
            let operands = Vec::from_iter(operands.iter().filter_map(|it| it.strip_suffix('>'))).join(", ");
            (format!("{} {operands}", call.kernel.name()), bytes, operations(call))
        }
        Work::Tiles(tiles) => (format!("tiles {}x{}", tiles.count(), tiles.size), 0, 0.0),
        Work::ScatterSum { scalar, elements, terms } => {
            (format!("scatter {terms}x{scalar} into {elements}"), terms * (size_of::<i32>() + scalar.bytes()), 0.0)
        }
        Work::Copy { bytes } => ("copy".into(), 2 * bytes, 0.0),
        Work::Restore { .. } => ("copy".into(), 0, 0.0),
        _ => return None,
    };
    let line = |position: &str| position.rsplit_once(':').map(|(line, _)| line.into());
    Some(Computation {
        caller: line(caller),
        bytes: bytes as f64,
        operations,
        ..Computation::new(name, line(location))
    })
}

fn lengths(tensor: &TensorType) -> Vec<f64> {
    tensor.shape.iter().flatten().map(|length| *length as f64).collect()
}

fn count(tensor: &TensorType) -> f64 {
    lengths(tensor).iter().product()
}

/// Real additions and multiplications, as each algorithm's are usually counted. Zero where there is no such count.
fn operations(call: &KernelCall) -> f64 {
    let (first, result) = (&call.operands[0], &call.results[0]);
    let item = lengths(first).split_off(call.batch_axes.unwrap_or(0));
    let is_complex = |it: &TensorType| matches!(it.element, ElementType::Complex64 | ElementType::Complex128);
    let (shorter, longer) = (item.iter().copied().fold(f64::MAX, f64::min), item.iter().copied().fold(1.0, f64::max));
    let elimination = count(first) * shorter * (1.0 - shorter / longer / 3.0);
    match &call.kernel {
        Kernel::Product(loops) => {
            let terms = loops.iter().filter(|it| it.result.is_none()).filter_map(|it| it.right);
            2.0 * count(result) * terms.map(|axis| lengths(&call.operands[1])[axis]).product::<f64>()
        }
        Kernel::Fourier { .. } => {
            let signal = if count(first) > count(result) { first } else { result };
            let length = lengths(signal)[call.batch_axes.unwrap_or(0)..].iter().product::<f64>().max(1.0);
            count(signal) * length.log2() * if is_complex(signal) { 5.0 } else { 2.5 }
        }
        Kernel::Linalg(routine) => {
            let real = match routine {
                Routine::Potrf { .. } => elimination / 2.0,
                Routine::Getrf => elimination,
                Routine::Geqrf | Routine::Orgqr => 2.0 * elimination,
                Routine::Trsm { .. } => count(result) * shorter,
                _ => 0.0,
            };
            if is_complex(first) { 4.0 * real } else { real }
        }
        _ => 0.0,
    }
}
