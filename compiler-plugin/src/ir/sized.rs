//! Signless tensors whose lengths may be dynamic.

use super::{
    builder::{Builder, Size},
    op::Value,
    shaped::Shaped,
};
use melior::ir::{Type, ValueLike};

/// A tensor, with a size for each of its dimensions.
#[derive(Clone)]
pub struct SizedTensor<'c> {
    pub value: Value<'c>,
    pub sizes: Vec<Size<'c>>,
}

impl<'c> SizedTensor<'c> {
    pub fn of(builder: Builder<'c>, value: Value<'c>) -> Self {
        Self { value, sizes: builder.sizes_of(value) }
    }

    pub fn empty(builder: Builder<'c>, element: Type<'c>, sizes: &[Size<'c>]) -> Self {
        let value = builder.op("tensor.empty", &Size::dynamic_values(sizes)).value(tensor_type(element, sizes));
        Self { value, sizes: sizes.to_vec() }
    }

    pub fn element(&self) -> Type<'c> {
        Shaped::of(self.value).element
    }

    pub fn dynamic_sizes(&self) -> Vec<Value<'c>> {
        Size::dynamic_values(&self.sizes)
    }

    /// The same bytes under another shape and element type. This copies nothing.
    pub fn view(&self, builder: Builder<'c>, element: Type<'c>, sizes: &[Size<'c>]) -> Self {
        let result = tensor_type(element, sizes);
        if result == self.value.r#type() && self.dynamic_sizes().is_empty() {
            return self.clone();
        }
        let name = if element == self.element() { "flow.tensor.reshape" } else { "flow.tensor.bitcast" };
        let operands: [&[Value]; 3] = [&[self.value], &self.dynamic_sizes(), &Size::dynamic_values(sizes)];
        Self { value: builder.op(name, &[]).segments(&operands).value(result), sizes: sizes.to_vec() }
    }

    pub fn reshape(&self, builder: Builder<'c>, sizes: &[Size<'c>]) -> Self {
        self.view(builder, self.element(), sizes)
    }
}

pub fn tensor_type<'c>(element: Type<'c>, sizes: &[Size<'c>]) -> Type<'c> {
    Shaped { element, shape: sizes.iter().map(|size| size.known()).collect() }.to_type()
}
