//! The batch-norm ops, as the spec defines them by simpler ones.

use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite {
    home: module_path!(),
    roots: &["stablehlo.batch_norm_inference", "stablehlo.batch_norm_training", "stablehlo.batch_norm_grad"],
    apply,
};

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (feature_axis, epsilon) = (op.integer("feature_index")? as usize, op.float("epsilon")?);
    op.is_static().then_some(())?;
    let operands = Vec::from_iter(op.tensors().into_iter().map(Tensor::at_least_f32));
    let (shape, zero) = (operands[0].shape(), operands[0].builder.scalar(0, operands[0].element()));
    let batch_axes = Vec::from_iter((0..shape.len()).filter(|axis| *axis != feature_axis));
    let batch_size: usize = batch_axes.iter().map(|axis| shape[*axis]).product();

    let spread = |by_feature| Tensor::broadcast(by_feature, &shape, &[feature_axis]);
    let sum = |terms| Tensor::reduce(terms, "add", zero, &batch_axes);
    let average = |total| total / Tensor::filled(total, batch_size as i128);
    let deviation = |variance| Tensor::unary(variance + Tensor::filled_with(variance, epsilon), "sqrt");
    let normalized = |centred, variance| centred / spread(deviation(variance));

    let results = match (op.name().as_str(), &operands[..]) {
        ("stablehlo.batch_norm_inference", &[x, scale, offset, mean, variance]) => {
            vec![normalized(x - spread(mean), variance) * spread(scale) + spread(offset)]
        }
        ("stablehlo.batch_norm_training", &[x, scale, offset]) => {
            let mean = average(sum(x));
            let centred = x - spread(mean);
            let variance = average(sum(centred * centred));
            vec![normalized(centred, variance) * spread(scale) + spread(offset), mean, variance]
        }
        (_, &[x, scale, mean, variance, of_output]) => {
            let normal = normalized(x - spread(mean), variance);
            let (of_scale, of_offset) = (sum(of_output * normal), sum(of_output));
            let projected = of_output - spread(average(of_offset)) - normal * spread(average(of_scale));
            vec![projected * spread(scale / deviation(variance)), of_scale, of_offset]
        }
        _ => return None,
    };
    Some(results.into_iter().enumerate().map(|(index, it)| it.convert(op.declared(index).element())).collect())
}
