//! Rearranges tensors around an exchange, since a channel only splits and joins along the leading axis.

use super::elements;
use crate::{
    ir::{Builder, Shaped, Size, SizedTensor, Value},
    placeholder::{Exchange, Placeholder},
};

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The operand's axis that is cut into one part for each member.
    pub split_axis: Option<usize>,
    /// How the parts from the members make the result.
    pub join: Option<Join>,
    /// How many there are, unless the launch decides that.
    pub members: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Join {
    Concatenate(usize),
    /// Along a new leading axis.
    Stack,
}

/// Inserts `exchange` on a tensor of any element type.
pub fn exchange<'c>(
    builder: Builder<'c>,
    exchange: Exchange,
    layout: Layout,
    tensor: Value<'c>,
    root: Option<Value<'c>>,
    result: &Shaped<'c>,
) -> Value<'c> {
    let mut sent = SizedTensor::of(builder, elements::to_wire(builder, tensor));
    let members = || match layout.members {
        Some(members) => Size::Static(members),
        None => {
            let size = Placeholder::GroupSize { grouping: exchange.grouping };
            Size::Dynamic(size.insert(builder, &[], &[builder.parse_type("index")]).result(0))
        }
    };

    // The shape of what one member gives another.
    let mut part = sent.sizes.clone();
    let around = |part: &[Size<'c>], axis: usize| [builder.product(&part[..axis]), builder.product(&part[axis..])];
    if let Some(axis) = layout.split_axis {
        let members = members();
        part[axis] = builder.quotient(sent.sizes[axis], members);
        let whole = builder.product(&[part[axis], members]);
        require_equal(builder, whole, sent.sizes[axis], "the dimension to split is not a multiple of the group size");
        let [outer, inner] = around(&part, axis);
        sent = swap_blocks(builder, sent, [outer, members, inner]);
    }
    let mut joined = part.clone();
    match layout.join {
        Some(Join::Concatenate(axis)) => joined[axis] = builder.product(&[part[axis], members()]),
        Some(Join::Stack) => joined.insert(0, members()),
        None => {}
    }
    let declared = as_declared(builder, &joined, result);
    if declared.iter().any(|size| size.known() == Some(0)) {
        let nothing = SizedTensor::empty(builder, sent.element(), &declared);
        return elements::from_wire(builder, nothing.value, result.element);
    }

    let length = vec![builder.product(&joined)];
    let operands = Vec::from_iter([sent.value].into_iter().chain(root).chain(Size::dynamic_values(&length)));
    let flat = Shaped::of(sent.value).with_shape([length[0].known()]).to_type();
    let unsigned = exchange.reducer.is_some() && result.element_name().starts_with('u');
    let placeholder =
        Placeholder::Exchange(Exchange { unsigned, ..exchange.clone() }).insert(builder, &operands, &[flat]);

    let mut received = SizedTensor { value: placeholder.result(0), sizes: length };
    if let Some(Join::Concatenate(axis)) = layout.join {
        let [outer, inner] = around(&part, axis);
        received = swap_blocks(builder, received, [members(), outer, inner]);
    }
    elements::from_wire(builder, received.reshape(builder, &declared).value, result.element)
}

/// Sees the tensor as `[a, b, inner]`, and puts its elements in the order `[b, a, inner]`. It keeps its type.
fn swap_blocks<'c>(builder: Builder<'c>, tensor: SizedTensor<'c>, [a, b, inner]: [Size<'c>; 3]) -> SizedTensor<'c> {
    if a.known() == Some(1) || b.known() == Some(1) {
        return tensor;
    }
    let swapped = builder.tensor(tensor.reshape(builder, &[a, b, inner]).value).transpose(&[1, 0, 2]);
    SizedTensor { value: swapped.value, sizes: vec![b, a, inner] }.reshape(builder, &tensor.sizes)
}

/// The result's sizes, static or dynamic as its declared type has them.
fn as_declared<'c>(builder: Builder<'c>, actual: &[Size<'c>], declared: &Shaped) -> Vec<Size<'c>> {
    let convert = |(&actual, declared): (&Size<'c>, &Option<usize>)| match *declared {
        Some(length) => {
            require_equal(builder, actual, Size::Static(length), "the result does not have its declared shape");
            Size::Static(length)
        }
        None => Size::Dynamic(builder.index(actual)),
    };
    actual.iter().zip(&declared.shape).map(convert).collect()
}

/// Static sizes have been compared already.
fn require_equal<'c>(builder: Builder<'c>, left: Size<'c>, right: Size<'c>, message: &str) {
    if left.known().and(right.known()).is_none() {
        builder.require(builder.equal(builder.index(left), builder.index(right)), message);
    }
}
