//! MLIR's values and types, as the code generator's.

use crate::{
    ir::{self, Diagnostic, Op},
    placeholder::Placeholder,
};
use codegen::{Builder, Element, Type, Value};
use melior::ir::ValueLike;

/// No machine has so much, and sums of a few such sizes do not overflow.
const MOST_BYTES: usize = 1 << 48;

/// A tensor's type. A scalar counts as a tensor without axes.
#[derive(Clone)]
pub struct Described {
    /// Of each part.
    pub part: Type,
    pub is_complex: bool,
}

/// One value for a real tensor, and two for a complex one. A tuple has its members' in a row.
pub type Parts = Vec<Value>;

pub fn obstacle(op: Op) -> Diagnostic {
    match Placeholder::of(op) {
        Some(Placeholder::GroupSize { .. }) => op.error("has no native code for groups of unequal or unknown sizes"),
        _ => op.error("has no native code"),
    }
}

/// `value` is one of the op's.
pub fn unknown_type(op: Op, value: ir::Value) -> Diagnostic {
    op.error(format!(
        "has no native code for {}: that needs static shapes, and the usual types undemoted",
        value.r#type()
    ))
}

impl Described {
    /// From its text, such as `tensor<2xcomplex<f32>>`. `None` if it has one of the `refused` element types.
    pub fn parse(text: &str, refused: &[&str]) -> Option<Self> {
        let (mut rest, mut shape) =
            (text.strip_prefix("tensor<").and_then(|it| it.strip_suffix('>')).unwrap_or(text), Vec::new());
        while let Some((length, tail)) =
            rest.split_once('x').and_then(|(length, tail)| Some((length.parse().ok()?, tail)))
        {
            shape.push(length);
            rest = tail;
        }
        let part = rest.strip_prefix("complex<").and_then(|it| it.strip_suffix('>'));
        let name = Some(part.unwrap_or(rest)).filter(|name| !refused.contains(&name.trim_start_matches('u')))?;
        let element = if name == "index" { Element::I64 } else { Element::named(name)? };
        shape.iter().try_fold(16, |bytes: usize, length: &usize| {
            bytes.checked_mul(*length.max(&1)).filter(|it| *it < MOST_BYTES)
        })?;
        Some(Self { part: Type::new(element, &shape), is_complex: part.is_some() })
    }

    pub fn parts(&self) -> Vec<Type> {
        vec![self.part.clone(); if self.is_complex { 2 } else { 1 }]
    }

    /// As it lies in memory, where the parts of a complex number are side by side.
    pub fn packed(&self) -> Type {
        if self.is_complex {
            Type::new(self.part.element, &[&self.part.shape[..], &[2]].concat())
        } else {
            self.part.clone()
        }
    }

    pub fn unpack(&self, builder: &mut Builder, packed: Value) -> Parts {
        if self.is_complex {
            (0..2).map(|part| builder.pick(packed, self.part.shape.len(), part)).collect()
        } else {
            vec![packed]
        }
    }
}

pub fn pack(builder: &mut Builder, parts: &[Value]) -> Value {
    if let [only] = *parts {
        return only;
    }
    let shape = [&builder[parts[0]].shape[..], &[1]].concat();
    // Parts that lie side by side before a reshape then need not be taken apart.
    if let [Some(real), Some(imaginary)] = [0, 1].map(|it| builder.reshaped(parts[it]))
        && builder[real] == builder[imaginary]
    {
        let packed = pack(builder, &[real, imaginary]);
        return builder.reshape(packed, &[&shape[..shape.len() - 1], &[2]].concat());
    }
    let layers = Vec::from_iter(parts.iter().map(|part| builder.reshape(*part, &shape)));
    builder.concatenate(&layers, shape.len() - 1)
}
