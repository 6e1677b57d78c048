//! Chooses the code for a product's types and method, and for the CPU.

use crate::{
    block::for_each_block,
    dots, lanes, method,
    nest::{LEFT, Method, NEAR_BYTES, Nest, Share, Tensor},
    pack::pack,
    packed::{self, Packer},
    streamed,
};
use cpu::{Element, InstructionSet, Narrow, Sum, Vector, VectorCode};
use half::{bf16, f16};
use manifest::{ElementType::*, Loop};

/// Computes one share of `[left, right, result]`. Panics on types or loops that [`manifest::Kernel::Product`]
/// does not allow.
///
/// # Safety
/// The tensors must be valid and aligned, and the result apart from the operands. Meanwhile nothing may write to
/// them but the product's other shares. The CPU must have `instructions`.
pub unsafe fn multiply(loops: &[Loop], tensors: [Tensor; 3], share: Share, instructions: InstructionSet) {
    let nest = &method::choose(Nest::new(loops, tensors), instructions);
    let narrow = match (nest.tensors.map(|tensor| tensor.element), nest.method) {
        ([BF16, BF16, F32], Method::Packed) => Some(Narrow::BF16),
        ([I8, I8, I32], Method::Packed) => Some(Narrow::I8),
        _ => None,
    };
    // SAFETY: guaranteed by the caller, and the narrow type is the operands'.
    unsafe { instructions.run(narrow, Product { nest, share }) }
}

/// Only [`multiply`] makes one, and so vouches for its tensors.
struct Product<'a> {
    nest: &'a Nest<'a>,
    share: Share,
}

fn packer<V: Vector, E: Element<V::Word>>() -> Packer<V::Word> {
    Packer { pack: pack::<V, E>, element_bytes: size_of::<E>() }
}

impl VectorCode for Product<'_> {
    unsafe fn with_dot_products<V: Vector, E: Element<V::Word>>(self) {
        let (Self { nest, share }, packer) = (self, packer::<V, E>());
        // SAFETY: as for `multiply`.
        for_each_block(nest, share, packed::LIMITS, |block| unsafe {
            packed::multiply::<V>(block, Some(packer), packer)
        })
    }

    unsafe fn with_vectors<Single, Double, Integer>(self)
    where
        Single: Vector<Word = f32, Sum = f32>,
        Double: Vector<Word = f64, Sum = f64>,
        Integer: Vector<Word = i32, Sum = i32>,
    {
        let Self { nest, share } = self;
        let elements = nest.tensors.map(|tensor| tensor.element);
        let left = || match elements[LEFT] {
            F32 => packer::<Single, f32>(),
            BF16 => packer::<Single, bf16>(),
            F16 => packer::<Single, f16>(),
            I8 => packer::<Single, i8>(),
            other => panic!("no product widens {other} to f32"),
        };
        // SAFETY: as for `multiply`.
        unsafe {
            match elements {
                [_, F32, F32] => by_method::<Single, _, f32>(nest, share, left()),
                [_, BF16, F32] => by_method::<Single, _, bf16>(nest, share, left()),
                [_, F16, F32] => by_method::<Single, _, f16>(nest, share, left()),
                [_, I8, F32] => by_method::<Single, _, i8>(nest, share, left()),
                [F64, F64, F64] => by_method::<Double, _, f64>(nest, share, packer::<Double, f64>()),
                [I8, I8, I32] => by_method::<Integer, _, i8>(nest, share, packer::<Integer, i8>()),
                other => panic!("there is no product of {other:?}"),
            }
        }
    }
}

unsafe fn by_method<V: Vector<Word = S, Sum = S>, S: Sum, E: Element<S>>(nest: &Nest, share: Share, left: Packer<S>) {
    let is_near = nest.terms.innermost().strides[LEFT] * size_of::<S>() <= NEAR_BYTES;
    let left_if_needed = (left.element_bytes != size_of::<S>() || !is_near).then_some(left);
    // SAFETY: as for `multiply`. An element of a sum's size is a sum.
    unsafe {
        match nest.method {
            Method::Packed => for_each_block(nest, share, packed::LIMITS, |block| {
                packed::multiply::<V>(block, left_if_needed, packer::<V, E>())
            }),
            Method::Streamed => {
                for_each_block(nest, share, streamed::LIMITS, |block| streamed::multiply::<V, S, E>(nest, block, left))
            }
            Method::Dots => for_each_block(nest, share, dots::LIMITS, |block| dots::multiply::<V, S, E>(block, left)),
            Method::Lanes => for_each_block(nest, share, lanes::LIMITS, |block| lanes::multiply::<V, S>(block)),
        }
    }
}
