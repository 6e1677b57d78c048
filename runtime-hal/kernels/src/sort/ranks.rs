//! Maps keys of any type to unsigned integers that ascend in the wanted order.

use crate::tensor::Operand;
use bytemuck::Pod;
use cpu::vectorized;
use manifest::{ElementType::*, SortKey};
use std::ops::{Add, BitAnd, BitXor, Not, Sub};

/// `u32` or `u64`.
pub trait Word:
    Pod
    + Ord
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitXor<Output = Self>
    + Not<Output = Self>
{
    /// Of the low bits.
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! words {
    ($($type:ty)+) => {$(
        impl Word for $type {
            #[inline(always)]
            fn of(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                self.into()
            }
        }
    )+};
}

words!(u32 u64);

/// A rank, and then the element's position in its line or the one value that is sorted.
pub type Entry<W> = [W; 2];

#[inline(always)]
pub fn rank_of<W: Word>([rank, _]: &Entry<W>) -> W {
    *rank
}

/// Runs `$body` with `$T` as the unsigned integer of an element's size.
macro_rules! with_bits_of {
    ($element:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_type!($element.bytes(), $T => $body; 1 => u8, 2 => u16, 4 => u32, 8 => u64)
    };
}

pub(super) use with_bits_of;

/// One of a sort's keys, which fits a `W`.
#[derive(Clone, Copy)]
pub struct Key<'a, W> {
    tensor: &'a Operand<'a>,
    /// Zero for an unsigned type.
    sign: W,
    /// The bits of a float type's.
    infinity: Option<W>,
    order: SortKey,
}

impl<'a, W: Word> Key<'a, W> {
    pub fn new(tensor: &'a Operand, order: SortKey) -> Self {
        let infinity = match tensor.element {
            F16 => Some(half::f16::INFINITY.to_bits().into()),
            BF16 => Some(half::bf16::INFINITY.to_bits().into()),
            F32 => Some(f32::INFINITY.to_bits().into()),
            F64 => Some(f64::INFINITY.to_bits()),
            I8 | I16 | I32 | I64 | Bool | U8 | U16 | U32 | U64 => None,
            other => panic!("{other} is no sort key"),
        };
        let is_signed = !matches!(tensor.element, Bool | U8 | U16 | U32 | U64);
        let sign = W::of(u64::from(is_signed) << (8 * tensor.element.bytes() - 1));
        Self { tensor, sign, infinity: infinity.map(W::of), order }
    }

    #[inline(always)]
    fn rank(self, bits: impl Into<u64>) -> W {
        let (bits, zero, Self { sign, order, .. }) = (W::of(bits.into()), W::of(0), self);
        let magnitude = bits & !sign;
        let ascending = match self.infinity {
            None => bits ^ sign,
            Some(infinity) if magnitude > infinity && !order.total_order => !zero,
            Some(_) if bits & sign != zero => sign - magnitude - W::of(order.total_order.into()),
            Some(_) => sign + magnitude,
        };
        if order.descending { !ascending } else { ascending }
    }

    pub fn rank_at(self, offset: usize) -> W {
        with_bits_of!(self.tensor.element, T => self.rank(self.tensor.values::<T>()[offset]))
    }
}

vectorized! {
    /// Of the elements from `offset` on.
    pub fn rank_run<W: Word>(key: Key<W>, offset: usize, ranks: &mut [W]) {
        with_bits_of!(key.tensor.element, T => {
            for (rank, bits) in ranks.iter_mut().zip(&key.tensor.values::<T>()[offset..]) {
                *rank = key.rank(*bits);
            }
        })
    }
}
