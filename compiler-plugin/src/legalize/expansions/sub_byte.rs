//! Computes on integers of two and four bits as bytes. IREE packs them, and then misplaces them wherever
//! a row does not end with a byte.

use crate::{
    ir::{Builder, Element, Kind, Op, Rewrite, Shaped, Tensor, Value, ValueExt},
    legalize::saturation::saturate,
};
use melior::ir::{Type, ValueLike};

/// Puts an op on bytes between conversions.
pub const WIDEN: Rewrite = Rewrite { home: module_path!(), roots: &[], apply: widen };
/// Replaces a conversion to such a type and from it, as between two widened ops, by its effect.
pub const CANCEL: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convert"], apply: cancel };

fn narrow_element(value: Value) -> Option<Element> {
    Some(Element::of(Shaped::try_of(value)?.element)).filter(|element| element.is_integer() && element.bits < 8)
}

fn as_bytes(tensor: Tensor) -> Tensor {
    narrow_element(tensor.value).map_or(tensor, |element| tensor.convert_to(element.kind, 8))
}

fn wide_type<'c>(builder: Builder<'c>, value: Value<'c>) -> Type<'c> {
    narrow_element(value).map_or(value.r#type(), |it| builder.tensor(value).type_with(builder.element(it.kind, 8)))
}

/// Bytes as they would be after a round trip through `narrow`.
fn wrap<'c>(bytes: Tensor<'c>, narrow: Element) -> Tensor<'c> {
    let spare = bytes.filled(8 - narrow.bits as i128);
    let shift_back = if narrow.kind == Kind::Signed { "shift_right_arithmetic" } else { "shift_right_logical" };
    bytes.binary("shift_left", spare).binary(shift_back, spare)
}

fn cancel(op: Op) -> Option<Vec<Tensor>> {
    let narrow = narrow_element(op.operand(0))?;
    let (builder, source) = (Builder::before(op), op.definition_of(op.operand(0))?);
    let byte = builder.element(narrow.kind, 8);
    let bytes = if source.is("stablehlo.constant") {
        let (numbers, shape) = (source.integers()?, op.tensor(0).shape());
        let listed = builder.dense(format!("{numbers:?}"), &[numbers.len()], byte);
        wrap(
            if numbers.len() == 1 { listed.reshape(&[]).broadcast(&shape, &[]) } else { listed.reshape(&shape) },
            narrow,
        )
    } else {
        let original = source.is("stablehlo.convert").then(|| builder.tensor(source.operand(0)))?;
        match original.element().kind {
            Kind::Float | Kind::Complex => saturate(original, byte, narrow.range()),
            _ => wrap(original.convert(byte), narrow),
        }
    };
    Some(vec![bytes.convert(op.declared(0).element())])
}

fn widen(op: Op) -> Option<Vec<Tensor>> {
    let name = op.name();
    let name = name.strip_prefix("stablehlo.").filter(|name| !["constant", "convert", "return"].contains(name))?;
    if name == "bitcast_convert" {
        let is_narrow = |tensor: Tensor| narrow_element(tensor.value).is_some() || is_f4(tensor);
        let [operand, result] = [op.tensor(0), op.declared(0)];
        return (op.is_static() && (is_narrow(operand) || is_narrow(result)))
            .then(|| vec![regroup_bits(operand, result)]);
    }
    let narrow = op.operands().into_iter().chain(op.results()).find_map(narrow_element)?;
    let (builder, mut operands) = (Builder::before(op), op.tensors());
    operands.iter_mut().for_each(|operand| *operand = as_bytes(*operand));
    if ["count_leading_zeros", "popcnt", "shift_right_logical"].contains(&name) {
        operands[0] = operands[0] & operands[0].filled((1 << narrow.bits) - 1);
    }
    let types: Vec<Type> = op.results().into_iter().map(|result| wide_type(builder, result)).collect();
    let wide = builder.op_like(op, &Tensor::values(&operands), &[]).regions(op.clone_regions()).insert(&types);
    for block in wide.blocks() {
        for argument in block.arguments().into_iter().filter(|it| narrow_element(*it).is_some()) {
            let entry = Builder::before(block.ops()[0]);
            let (narrowed, wide_type) =
                (entry.op("stablehlo.convert", &[argument]).insert(&[argument.r#type()]), wide_type(entry, argument));
            argument.replace_uses(narrowed.result(0));
            argument.set_type(wide_type);
            narrowed.set_operands(&[argument]);
        }
        let end = block.terminator();
        end.set_operands(&Tensor::values(&end.tensors().into_iter().map(as_bytes).collect::<Vec<_>>()));
    }
    let mut results = builder.tensors(wide.results());
    if name == "count_leading_zeros" {
        results[0] = results[0] - results[0].filled(8 - narrow.bits as i128);
    }
    Some(
        results
            .into_iter()
            .zip(op.results())
            .map(|(wide, it)| narrow_element(it).map_or(wide, |it| wide.convert(it)))
            .collect(),
    )
}

/// A `bitcast_convert` with such a type on either side. The lowest bits are the first element.
fn regroup_bits<'c>(operand: Tensor<'c>, result: Tensor<'c>) -> Tensor<'c> {
    let (from, to, builder) = (operand.element(), result.element(), operand.builder);
    let word = builder.element(Kind::Unsigned, from.bits.max(to.bits).max(8));
    let shifts = |pieces: Tensor<'c>, bits: usize| {
        let place = builder.iota(&pieces.shape(), pieces.rank() - 1, word);
        place * place.filled(bits as i128)
    };
    let bits = match from.bits {
        _ if is_f4(operand) => bits_of_f4(operand).convert(word),
        ..8 => operand.convert(word),
        _ => operand.bitcast(word),
    };
    let regrouped = if from.bits < to.bits {
        let placed = (bits & bits.filled((1 << from.bits) - 1)).binary("shift_left", shifts(operand, from.bits));
        placed.reduce("or", builder.scalar(0, word), &[result.rank()])
    } else if from.bits > to.bits {
        bits.broadcast(&result.shape(), &(0..operand.rank()).collect::<Vec<_>>())
            .binary("shift_right_logical", shifts(result, to.bits))
    } else {
        bits
    };
    match to.bits {
        _ if is_f4(result) => f4_of_bits(regrouped).convert(to),
        ..8 => regrouped.convert(to),
        _ => regrouped.bitcast(to),
    }
}

fn is_f4(tensor: Tensor) -> bool {
    tensor.shaped().element_name() == "f4E2M1FN"
}

/// Its three low bits count through 0, 0.5, 1, 1.5, 2, 3, 4 and 6. From 1 on they are those of an f32, less this.
const F4_BIAS: i128 = 252;

fn bits_of_f4(floats: Tensor) -> Tensor {
    let word = floats.convert_to(Kind::Float, 32).bitcast(floats.builder.element(Kind::Signed, 32));
    let field = |first, mask| word.binary("shift_right_logical", word.filled(first)) & word.filled(mask);
    let magnitude = field(22, 0x1ff);
    let normal = magnitude - word.filled(F4_BIAS);
    field(28, 8) + normal.compare("EQ", word.filled(0)).select(word.filled(1), normal.binary("maximum", word.filled(0)))
}

/// Gives f32s.
fn f4_of_bits(bits: Tensor) -> Tensor {
    let bits = bits.convert_to(Kind::Signed, 32);
    let (code, placed) =
        (bits & bits.filled(7), |field, first| Tensor::binary(field, "shift_left", bits.filled(first)));
    let small = code * bits.filled(F4_BIAS);
    let magnitude = code.compare("LT", bits.filled(2)).select(small, code + bits.filled(F4_BIAS));
    let word = placed(bits & bits.filled(8), 28).binary("or", placed(magnitude, 22));
    word.bitcast(bits.builder.element(Kind::Float, 32))
}
