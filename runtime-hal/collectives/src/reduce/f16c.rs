//! f16 through x86's conversion instructions. The `half` crate uses them too, but behind a check
//! and a call for every eight elements, which makes a fold eight times slower.

use super::element::Element;
use bytemuck::{Pod, Zeroable, cast};
use half::f16;
use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

/// Only to be used once [`is_available`] has said so.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct F16c(f16);

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
}

/// Plain indexing, because iterator adapters are not inlined into code with other CPU features.
impl Element for F16c {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(block: [Self; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        for eighth in 0..N / 8 {
            // SAFETY: the type is used only where the CPU has the instruction.
            wide.as_chunks_mut::<8>().0[eighth] =
                cast(unsafe { _mm256_cvtph_ps(cast(block.as_chunks::<8>().0[eighth])) });
        }
        for index in N - N % 8..N {
            wide[index] = block[index].0.to_f32();
        }
        wide
    }

    #[inline(always)]
    fn narrow<const N: usize>(block: [f32; N]) -> [Self; N] {
        let mut narrow = [Self(f16::ZERO); N];
        for eighth in 0..N / 8 {
            let wide = cast(block.as_chunks::<8>().0[eighth]);
            // SAFETY: as in `widen`.
            narrow.as_chunks_mut::<8>().0[eighth] = cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(wide) });
        }
        for index in N - N % 8..N {
            narrow[index].0 = f16::from_f32(block[index]);
        }
        narrow
    }
}
