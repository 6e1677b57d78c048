//! Calls to the runtime's kernels. Until element types are final, a call is a placeholder: an op of no
//! registered dialect, which IREE's input conversion passes through.

use crate::ir::{Builder, Element, Kind, Op, Shaped, Tensor, Value};
use manifest::{Kernel, KernelCall, TensorType};
use melior::ir::Type;

/// `(operands…, [the array to change in place], the results' dynamic lengths…) -> results…`, all signless.
pub const PLACEHOLDER: &str = "collectives.kernel";
const IMPORT: &str = "import";

pub struct Call<'c> {
    kernel: Kernel,
    /// Ends with the array, if the kernel works in place.
    operands: Vec<Tensor<'c>>,
    batch_axes: Option<usize>,
    shared_operand: Option<usize>,
}

pub fn call_of(placeholder: Op) -> Option<KernelCall> {
    KernelCall::from_import_name(placeholder.string(IMPORT)?)
}

/// Whether a kernel can stand in for `op`, as far as its place and its types go.
pub fn can_replace(op: Op) -> bool {
    op.is_plain() && op.operands().into_iter().chain(op.results()).all(can_carry) && !op.is_in_scalar_region()
}

pub fn can_carry(tensor: Value) -> bool {
    Shaped::of(tensor).element_name().parse::<manifest::ElementType>().is_ok()
}

/// `tensor` in a new buffer, just before `op`. IREE can neither merge two such copies nor hoist one.
pub fn copy<'c>(op: Op<'c>, tensor: Value<'c>) -> Value<'c> {
    let builder = Builder::before(op);
    let original = builder.tensor(builder.opaque_tensor(tensor));
    Call::new(Kernel::Copy, &[original]).batched(original.rank()).results(&Tensor::types(&[original]))[0].value
}

fn signless(tensor: Tensor) -> Tensor {
    let element = tensor.element();
    if element.is_integer() { tensor.bitcast(tensor.builder.element(Kind::Signed, element.bits)) } else { tensor }
}

impl<'c> Call<'c> {
    pub fn new(kernel: Kernel, operands: &[Tensor<'c>]) -> Self {
        Self { kernel, operands: operands.to_vec(), batch_axes: None, shared_operand: None }
    }

    /// The kernel sees the first `axes` of every tensor as one, along which its work is independent.
    pub fn batched(self, axes: usize) -> Self {
        Self { batch_axes: Some(axes), ..self }
    }

    pub fn sharing(self, operand: usize) -> Self {
        Self { shared_operand: Some(operand), ..self }
    }

    /// A result's dynamic length is that of the same axis of the last operand.
    pub fn results(self, types: &[Type<'c>]) -> Vec<Tensor<'c>> {
        self.results_sized(types, |axis| axis)
    }

    /// `source` gives the axis of the last operand that a result's dynamic axis has its length from.
    pub fn results_sized(self, types: &[Type<'c>], source: impl Fn(usize) -> usize) -> Vec<Tensor<'c>> {
        let builder = Tensor::innermost(&self.operands);
        let results: Vec<Shaped> = types.iter().map(|it| Shaped::of_type(*it).expect("it is a tensor")).collect();
        let open = |tensor: &Shaped| TensorType {
            element: tensor.element_name().parse().expect("its type was checked"),
            shape: vec![None; tensor.shape.len()],
        };
        let read = &self.operands[..self.operands.len() - usize::from(self.kernel.is_in_place())];
        let call = KernelCall {
            operands: read.iter().map(|operand| open(&operand.shaped())).collect(),
            results: results.iter().map(open).collect(),
            kernel: self.kernel,
            batch_axes: self.batch_axes,
            shared_operand: self.shared_operand,
        };

        let mut operands: Vec<_> = self.operands.iter().map(|operand| signless(*operand).value).collect();
        let sizes = builder.sizes_of(operands[operands.len() - 1]);
        let dynamic_axes = results.iter().flat_map(|it| (0..it.shape.len()).filter(|axis| it.shape[*axis].is_none()));
        operands.extend(dynamic_axes.map(|axis| builder.index(sizes[source(axis)])));
        let wire = |result: &Shaped<'c>| match Element::of(result.element) {
            element if element.is_integer() => result.with_element(builder.element(Kind::Signed, element.bits).of_type),
            _ => result.clone(),
        };
        let wires: Vec<Type> = results.iter().map(|result| wire(result).to_type()).collect();
        let placeholder = builder.op(PLACEHOLDER, &operands).string(IMPORT, &call.import_name()).tensors(&wires);
        placeholder.into_iter().zip(results).map(|(wire, it)| wire.bitcast(Element::of(it.element))).collect()
    }
}
