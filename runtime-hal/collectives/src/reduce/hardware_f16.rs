//! f16 through the CPU's conversion instructions. The `half` crate uses them too, but behind a check
//! and a call for every few elements, which makes a fold eight times slower.

use super::element::Element;
use bytemuck::{Pod, Zeroable, cast};
use half::f16;

/// Only to be used where [`cpu::has_f16_conversions`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct HardwareF16(f16);

/// Plain indexing, because iterator adapters are not inlined into code with other CPU features.
impl Element for HardwareF16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(block: [Self; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        for eighth in 0..N / 8 {
            // SAFETY: the type is used only where the CPU has the instruction.
            wide.as_chunks_mut::<8>().0[eighth] = unsafe { cpu::widen_f16(cast(block.as_chunks::<8>().0[eighth])) };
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
            let wide = block.as_chunks::<8>().0[eighth];
            // SAFETY: as in `widen`.
            narrow.as_chunks_mut::<8>().0[eighth] = cast(unsafe { cpu::narrow_to_f16(wide) });
        }
        for index in N - N % 8..N {
            narrow[index].0 = f16::from_f32(block[index]);
        }
        narrow
    }
}
