//! Chooses the code for a product's types and method, and for the CPU.

#[cfg(target_arch = "x86_64")]
use crate::x86::*;
use crate::{
    block::for_each_block,
    dots, lanes, method,
    nest::{LEFT, Method, NEAR_BYTES, Nest, Share, Tensor},
    pack::pack,
    packed::{self, Packer},
    streamed,
    vector::Vector,
    word::{Element, Pair, Sum},
};
use half::{bf16, f16};
use manifest::{ElementType::*, Loop};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    Portable,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
}

impl InstructionSet {
    pub(crate) fn vector_bytes(self) -> usize {
        match self {
            Self::Portable => 16,
            Self::Avx2 => 32,
            _ => 64,
        }
    }

    pub fn of_this_cpu() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let steps = [
                (Self::Avx2, has!("avx2") && has!("fma")),
                (Self::Avx512, has!("avx512bw") && has!("avx512vl")),
                (Self::Avx512Vnni, has!("avx512vnni")),
                (Self::Avx512Bf16, has!("avx512bf16")),
            ];
            steps.into_iter().take_while(|step| step.1).last().map_or(Self::Portable, |step| step.0)
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self::Portable
    }
}

/// Computes one share of `[left, right, result]`. Panics on types or loops that [`manifest::Kernel::Product`]
/// does not allow.
///
/// # Safety
/// The tensors must be valid and aligned, and the result apart from the operands. Meanwhile nothing may write to
/// them but the product's other shares. The CPU must have `instructions`.
pub unsafe fn multiply(loops: &[Loop], tensors: [Tensor; 3], share: Share, instructions: InstructionSet) {
    use InstructionSet::*;
    let nest = &method::choose(Nest::new(loops, tensors), instructions.vector_bytes());
    let is_packed = nest.method == Method::Packed;
    // SAFETY: guaranteed by the caller, and each arm's types are the tensors'.
    unsafe {
        match (nest.tensors.map(|tensor| tensor.element), instructions) {
            #[cfg(target_arch = "x86_64")]
            ([BF16, BF16, F32], Avx512Bf16) if is_packed => in_pairs::<Bf16x32, bf16>(nest, share),
            #[cfg(target_arch = "x86_64")]
            ([I8, I8, I32], Avx512Vnni | Avx512Bf16) if is_packed => in_pairs::<I16x32, i8>(nest, share),
            #[cfg(target_arch = "x86_64")]
            ([I8, I8, I32], Avx2 | Avx512) if is_packed => in_pairs::<I16x16, i8>(nest, share),
            #[cfg(target_arch = "x86_64")]
            (_, Avx512 | Avx512Vnni | Avx512Bf16) => with_vectors::<F32x16, F64x8, I32x16>(nest, share),
            #[cfg(target_arch = "x86_64")]
            (_, Avx2) => with_vectors::<F32x8, F64x4, I32x8>(nest, share),
            _ => with_vectors::<[f32; 4], [f64; 4], [i32; 4]>(nest, share),
        }
    }
}

fn packer<V: Vector, E: Element<V::Word>>() -> Packer<V::Word> {
    Packer { pack: pack::<V, E>, element_bytes: size_of::<E>() }
}

unsafe fn in_pairs<V: Vector<Word = Pair>, E: Element<Pair>>(nest: &Nest, share: Share) {
    let packer = packer::<V, E>();
    // SAFETY: as for `multiply`.
    for_each_block(nest, share, packed::LIMITS, |block| unsafe { packed::multiply::<V>(block, Some(packer), packer) })
}

unsafe fn with_vectors<Single, Double, Integer>(nest: &Nest, share: Share)
where
    Single: Vector<Word = f32, Sum = f32>,
    Double: Vector<Word = f64, Sum = f64>,
    Integer: Vector<Word = i32, Sum = i32>,
{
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
