//! Converts element types to and from those that a placeholder can carry.

use crate::ir::{Builder, Element, Shaped, Value};
use melior::ir::Type;

/// Whether IREE stores each element in whole bytes of its own. It gives an `i1` one byte.
pub fn fills_bytes(tensor: &Shaped) -> bool {
    tensor.element_name() != "tf32" && !(2..8).contains(&Element::of(tensor.element).bits)
}

pub fn convert<'c>(builder: Builder<'c>, tensor: Value<'c>, element: Type<'c>) -> Value<'c> {
    change_element(builder, "stablehlo.convert", tensor, element)
}

fn change_element<'c>(builder: Builder<'c>, op: &str, tensor: Value<'c>, element: Type<'c>) -> Value<'c> {
    let from = Shaped::of(tensor);
    if from.element == element { tensor } else { builder.op(op, &[tensor]).value(from.with_element(element).to_type()) }
}

/// The signless, byte-sized type in which a tensor's elements travel.
pub fn wire_element<'c>(builder: Builder<'c>, tensor: &Shaped<'c>) -> Type<'c> {
    match (fills_bytes(tensor), tensor.is_integer()) {
        (false, true) => builder.parse_type("i8"),
        (false, false) => builder.parse_type("f32"),
        (true, true) => builder.parse_type(tensor.element_name().trim_start_matches('u')),
        (true, false) => tensor.element,
    }
}

pub fn to_wire<'c>(builder: Builder<'c>, tensor: Value<'c>) -> Value<'c> {
    let from = Shaped::of(tensor);
    change_element(builder, wire_conversion(&from), tensor, wire_element(builder, &from))
}

pub fn from_wire<'c>(builder: Builder<'c>, tensor: Value<'c>, element: Type<'c>) -> Value<'c> {
    change_element(builder, wire_conversion(&Shaped::of(tensor).with_element(element)), tensor, element)
}

fn wire_conversion(tensor: &Shaped) -> &'static str {
    if fills_bytes(tensor) { "stablehlo.bitcast_convert" } else { "stablehlo.convert" }
}
