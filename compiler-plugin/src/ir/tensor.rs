//! Builds StableHLO as expressions on tensors.

use super::{
    builder::{Builder, NewOp},
    element::{Element, Kind},
    op::{Op, Region, Value},
    shaped::Shaped,
};
use melior::ir::{Type, ValueLike};
use std::{fmt::Display, ops};

/// A value, with the place where what is computed from it goes. An expression on tensors from inside
/// and outside a region that is being built goes inside it.
///
/// The methods that take or give a shape need static shapes.
#[derive(Clone, Copy)]
pub struct Tensor<'c> {
    pub value: Value<'c>,
    pub builder: Builder<'c>,
}

/// The padding of one axis.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edges {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

fn tensor_type<'c>(shape: &[usize], element: Element<'c>) -> Type<'c> {
    Shaped { shape: shape.iter().copied().map(Some).collect(), element: element.of_type }.to_type()
}

impl<'c> Op<'c> {
    /// The operands, for computing with just before this op.
    pub fn tensors(self) -> Vec<Tensor<'c>> {
        Builder::before(self).tensors(self.operands())
    }

    pub fn tensor(self, index: usize) -> Tensor<'c> {
        Builder::before(self).tensor(self.operand(index))
    }

    /// A result, for its shape and element type.
    pub fn declared(self, index: usize) -> Tensor<'c> {
        Builder::before(self).tensor(self.result(index))
    }

    /// Whether every operand and result is a ranked tensor of plain elements.
    pub fn is_plain(self) -> bool {
        let is_plain = |value| Shaped::try_of(value).is_some_and(|it| Element::of(it.element).kind != Kind::Other);
        self.operands().into_iter().chain(self.results()).all(is_plain)
    }

    /// Whether it is plain, and all their shapes are static.
    pub fn is_static(self) -> bool {
        self.is_plain()
            && self.operands().into_iter().chain(self.results()).all(|it| Shaped::of(it).element_count().is_some())
    }

    /// This op on other operands, without its regions and the attributes in `without`.
    pub fn on(self, operands: &[Tensor<'c>], without: &[&str]) -> NewOp<'c> {
        Tensor::innermost(operands).op_like(self, &Tensor::values(operands), without)
    }
}

impl<'c> NewOp<'c> {
    pub fn tensors(self, results: &[Type<'c>]) -> Vec<Tensor<'c>> {
        let builder = self.builder;
        builder.tensors(self.insert(results).results())
    }

    pub fn tensor(self, result: Type<'c>) -> Tensor<'c> {
        self.tensors(&[result])[0]
    }
}

impl<'c> Builder<'c> {
    pub fn tensor(self, value: Value<'c>) -> Tensor<'c> {
        Tensor { value, builder: self }
    }

    pub fn tensors(self, values: Vec<Value<'c>>) -> Vec<Tensor<'c>> {
        values.into_iter().map(|value| self.tensor(value)).collect()
    }

    /// `literal` is what MLIR takes inside `dense<…>`.
    pub fn dense(self, literal: impl Display, shape: &[usize], element: Element<'c>) -> Tensor<'c> {
        let of_type = tensor_type(shape, element);
        self.op("stablehlo.constant", &[]).attr("value", format!("dense<{literal}> : {of_type}")).tensor(of_type)
    }

    pub fn scalar(self, number: i128, element: Element<'c>) -> Tensor<'c> {
        match element.kind {
            Kind::Float => self.dense(format!("{number}.0"), &[], element),
            Kind::Complex => self.dense(format!("({number}.0, 0.0)"), &[], element),
            _ => self.dense(number, &[], element),
        }
    }

    pub fn iota(self, shape: &[usize], axis: usize, element: Element<'c>) -> Tensor<'c> {
        self.op("stablehlo.iota", &[])
            .attr("iota_dimension", format!("{axis} : i64"))
            .tensor(tensor_type(shape, element))
    }

    /// A StableHLO region, which returns what `body` makes of its arguments.
    pub fn function(self, arguments: &[Type<'c>], body: impl FnOnce(&[Tensor<'c>]) -> Vec<Tensor<'c>>) -> Region<'c> {
        self.build_region(arguments, |inner, arguments| {
            let results = Tensor::values(&body(&inner.tensors(arguments)));
            inner.op("stablehlo.return", &results).insert(&[]);
        })
    }
}

impl<'c> Tensor<'c> {
    pub fn values(tensors: &[Self]) -> Vec<Value<'c>> {
        tensors.iter().map(|tensor| tensor.value).collect()
    }

    pub fn types(tensors: &[Self]) -> Vec<Type<'c>> {
        tensors.iter().map(|tensor| tensor.value.r#type()).collect()
    }

    pub fn innermost(tensors: &[Self]) -> Builder<'c> {
        tensors.iter().map(|tensor| tensor.builder).max_by_key(|builder| builder.depth).expect("there is an operand")
    }

    /// `name` is without the dialect.
    pub fn op(name: &str, operands: &[Self]) -> NewOp<'c> {
        Self::innermost(operands).op(&format!("stablehlo.{name}"), &Self::values(operands))
    }

    pub fn shaped(self) -> Shaped<'c> {
        Shaped::of(self.value)
    }

    pub fn element(self) -> Element<'c> {
        Element::of(self.shaped().element)
    }

    pub fn rank(self) -> usize {
        self.shaped().shape.len()
    }

    pub fn shape(self) -> Vec<usize> {
        self.shaped().shape.into_iter().map(|length| length.expect("the shape is static")).collect()
    }

    pub fn count(self) -> usize {
        self.shape().iter().product()
    }

    pub fn type_with(self, element: Element<'c>) -> Type<'c> {
        self.shaped().with_element(element.of_type).to_type()
    }

    pub fn type_shaped(self, shape: &[usize]) -> Type<'c> {
        tensor_type(shape, self.element())
    }

    pub fn definition(self) -> Option<Op<'c>> {
        self.builder.anchor().definition_of(self.value)
    }

    /// The value of all its elements, if they are one real constant.
    pub fn splat(self) -> Option<f64> {
        match self.definition()? {
            op if op.is("stablehlo.constant") => op.splat(),
            op if op.is("stablehlo.broadcast_in_dim") => op.tensor(0).splat(),
            _ => None,
        }
    }

    pub fn unary(self, name: &str) -> Self {
        Self::op(name, &[self]).tensor(self.value.r#type())
    }

    pub fn binary(self, name: &str, other: Self) -> Self {
        Self::op(name, &[self, other]).tensor(self.value.r#type())
    }

    /// `direction` is `EQ`, `LT` or the like.
    pub fn compare(self, direction: &str, other: Self) -> Self {
        Self::op("compare", &[self, other])
            .attr("comparison_direction", format!("#stablehlo<comparison_direction {direction}>"))
            .tensor(self.type_with(self.builder.element(Kind::Bool, 1)))
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        Self::op("select", &[self, if_true, if_false]).tensor(if_true.value.r#type())
    }

    pub fn convert(self, element: Element<'c>) -> Self {
        if self.element() == element { self } else { Self::op("convert", &[self]).tensor(self.type_with(element)) }
    }

    pub fn convert_to(self, kind: Kind, bits: usize) -> Self {
        self.convert(self.builder.element(kind, bits))
    }

    pub fn at_least_f32(self) -> Self {
        if self.element().is_narrow_float() { self.convert_to(Kind::Float, 32) } else { self }
    }

    /// To a type of the same width.
    pub fn bitcast(self, element: Element<'c>) -> Self {
        if self.element() == element {
            self
        } else {
            Self::op("bitcast_convert", &[self]).tensor(self.type_with(element))
        }
    }

    /// The real and the imaginary part of a complex tensor.
    pub fn parts(self) -> [Self; 2] {
        let part = self.type_with(self.builder.element(Kind::Float, self.element().bits));
        ["real", "imag"].map(|name| Self::op(name, &[self]).tensor(part))
    }

    pub fn from_parts([real, imaginary]: [Self; 2]) -> Self {
        let complex = real.builder.element(Kind::Complex, real.element().bits);
        Self::op("complex", &[real, imaginary]).tensor(real.type_with(complex))
    }

    /// This scalar, in the shape of `model`, which may be dynamic.
    pub fn spread_like(self, model: Self) -> Self {
        if model.shaped().element_count().is_some() {
            return self.broadcast(&model.shape(), &[]);
        }
        let lengths = model.builder.parse_type(&format!("tensor<{}xindex>", model.rank()));
        let lengths = model.builder.op("shape.shape_of", &[model.value]).tensor(lengths);
        Self::op("dynamic_broadcast_in_dim", &[self, lengths])
            .list("broadcast_dimensions", &[])
            .tensor(model.type_with(self.element()))
    }

    /// A constant of this tensor's type.
    pub fn filled(self, number: i128) -> Self {
        self.builder.scalar(number, self.element()).spread_like(self)
    }

    /// As [`Self::filled`], with a finite float.
    pub fn filled_with(self, number: f64) -> Self {
        self.builder.dense(format!("{number:.17e}"), &[], self.element()).spread_like(self)
    }

    /// Its axes become `axes` of `shape`.
    pub fn broadcast(self, shape: &[usize], axes: &[usize]) -> Self {
        if self.shape() == shape && axes.is_sorted() {
            return self;
        }
        Self::op("broadcast_in_dim", &[self]).list("broadcast_dimensions", axes).tensor(self.type_shaped(shape))
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        if self.shape() == shape { self } else { Self::op("reshape", &[self]).tensor(self.type_shaped(shape)) }
    }

    pub fn transpose(self, permutation: &[usize]) -> Self {
        if permutation.is_sorted() {
            return self;
        }
        let shaped = self.shaped();
        let result = shaped.with_shape(permutation.iter().map(|axis| shaped.shape[*axis])).to_type();
        Self::op("transpose", &[self]).list("permutation", permutation).tensor(result)
    }

    pub fn reverse(self, axes: &[usize]) -> Self {
        Self::op("reverse", &[self]).list("dimensions", axes).tensor(self.value.r#type())
    }

    /// `shape` elements, `strides` apart, from `starts` on.
    pub fn strided(self, starts: &[usize], strides: &[usize], shape: &[usize]) -> Self {
        let limit = |axis: usize| starts[axis] + (shape[axis] * strides[axis]).saturating_sub(strides[axis] - 1);
        if self.shape() == shape {
            return self;
        }
        Self::op("slice", &[self])
            .list("start_indices", starts)
            .list("limit_indices", &(0..shape.len()).map(limit).collect::<Vec<_>>())
            .list("strides", strides)
            .tensor(self.type_shaped(shape))
    }

    /// Every `stride`th element of `range` along one axis.
    pub fn slice(self, axis: usize, range: ops::Range<usize>, stride: usize) -> Self {
        let (mut starts, mut strides, mut shape) = (vec![0; self.rank()], vec![1; self.rank()], self.shape());
        (starts[axis], strides[axis], shape[axis]) = (range.start, stride, range.len().div_ceil(stride));
        self.strided(&starts, &strides, &shape)
    }

    pub fn concatenate(tensors: &[Self], axis: usize) -> Self {
        let mut shape = tensors[0].shape();
        shape[axis] = tensors.iter().map(|tensor| tensor.shape()[axis]).sum();
        Self::op("concatenate", tensors)
            .attr("dimension", format!("{axis} : i64"))
            .tensor(tensors[0].type_shaped(&shape))
    }

    pub fn pad(self, scalar: Self, edges: &[Edges]) -> Self {
        if edges.iter().all(|it| *it == Edges::default()) {
            return self;
        }
        let padded = |(length, edges): (usize, &Edges)| {
            (edges.low + edges.high + (length + length.saturating_sub(1) * edges.interior) as i64) as usize
        };
        let each = |edge: fn(&Edges) -> i64| edges.iter().map(edge).collect::<Vec<_>>();
        Self::op("pad", &[self, scalar])
            .i64_array("edge_padding_low", &each(|it| it.low))
            .i64_array("edge_padding_high", &each(|it| it.high))
            .i64_array("interior_padding", &each(|it| it.interior as i64))
            .tensor(self.type_shaped(&self.shape().into_iter().zip(edges).map(padded).collect::<Vec<_>>()))
    }

    /// Folds `axes` away with the binary op `name`.
    pub fn reduce(self, name: &str, start: Self, axes: &[usize]) -> Self {
        let builder = Self::innermost(&[self, start]);
        let body = builder.function(&[start.value.r#type(); 2], |pair| vec![pair[0].binary(name, pair[1])]);
        let shaped = self.shaped();
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis)).map(|axis| shaped.shape[axis]);
        Self::op("reduce", &[self, start])
            .list("dimensions", axes)
            .regions(vec![body])
            .tensor(shaped.with_shape(kept).to_type())
    }

    pub fn cumulative_sum(self, axis: usize) -> Self {
        let (zero, mut window, mut padding) =
            (self.builder.scalar(0, self.element()), vec![1; self.rank()], vec![[0; 2]; self.rank()]);
        (window[axis], padding[axis][0]) = (self.shape()[axis], self.shape()[axis] - 1);
        Self::op("reduce_window", &[self, zero])
            .list("window_dimensions", &window)
            .attr("padding", format!("dense<{padding:?}> : tensor<{}x2xi64>", self.rank()))
            .regions(vec![self.builder.function(&[zero.value.r#type(); 2], |pair| vec![pair[0] + pair[1]])])
            .tensor(self.value.r#type())
    }

    /// The elements at `indices` along `axis`, as NumPy's `take` with clipping.
    pub fn take(self, axis: usize, indices: Self) -> Self {
        let (mut sizes, listed) = (self.shape(), indices.rank());
        let shape = [&sizes[..axis], &indices.shape(), &sizes[axis + 1..]].concat();
        let window_axes: Vec<usize> = (0..axis).chain(axis + listed..shape.len()).collect();
        sizes[axis] = 1;
        let numbers = format!(
            "#stablehlo.gather<offset_dims = {window_axes:?}, collapsed_slice_dims = [{axis}], \
             start_index_map = [{axis}], index_vector_dim = {listed}>"
        );
        Self::op("gather", &[self, indices])
            .attr("dimension_numbers", numbers)
            .list("slice_sizes", &sizes)
            .tensor(self.type_shaped(&shape))
    }

    /// Folds `rows` into the rows at `indices`, where those are in range, with the region `combine`.
    pub fn put_with(self, indices: Self, rows: Self, combine: Region<'c>) -> Self {
        let numbers = format!(
            "#stablehlo.scatter<update_window_dims = {:?}, inserted_window_dims = [0], \
             scatter_dims_to_operand_dims = [0], index_vector_dim = {}>",
            (indices.rank()..rows.rank()).collect::<Vec<_>>(),
            indices.rank()
        );
        let scatter = Self::op("scatter", &[self, indices, rows]).attr("scatter_dimension_numbers", numbers);
        scatter.regions(vec![combine]).tensor(self.value.r#type())
    }

    /// Replaces the rows at `indices`, where those are in range.
    pub fn put(self, indices: Self, rows: Self) -> Self {
        let replace =
            Self::innermost(&[self, indices, rows]).function(&[self.type_shaped(&[]); 2], |pair| vec![pair[1]]);
        self.put_with(indices, rows, replace)
    }

    pub fn repeat_while(
        state: &[Self],
        condition: impl FnOnce(&[Self]) -> Self,
        body: impl FnOnce(&[Self]) -> Vec<Self>,
    ) -> Vec<Self> {
        let (builder, types) = (Self::innermost(state), Self::types(state));
        let regions = vec![builder.function(&types, |state| vec![condition(state)]), builder.function(&types, body)];
        Self::op("while", state).regions(regions).tensors(&types)
    }

    /// Runs `body` this scalar's number of times. It gets the trip, from 0, and the state.
    pub fn times(self, state: &[Self], body: impl FnOnce(Self, &[Self]) -> Vec<Self>) -> Vec<Self> {
        let one = self.filled(1);
        let step = |state: &[Self]| [vec![state[0] + one], body(state[0], &state[1..])].concat();
        Self::repeat_while(&[&[self.filled(0)], state].concat(), |state| state[0].compare("LT", self), step)
            .split_off(1)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal),+) => {$(
        impl ops::$trait for Tensor<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary($name, other)
            }
        }
    )+};
}

operators!(Add add "add", Sub sub "subtract", Mul mul "multiply", Div div "divide", Rem rem "remainder");
operators!(BitAnd bitand "and", BitOr bitor "or", BitXor bitxor "xor");
