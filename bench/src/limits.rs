//! The most that a core can do: multiply and add, and read.

use cpu::{InstructionSet, vectorized};
use std::hint::black_box;

/// Keeps the widest vector units busy, and gives the number of f32 operations.
pub fn multiply_and_add(steps: usize) -> usize {
    // Twelve registers, or 24 of NEON's, which is more than can be in flight.
    match InstructionSet::of_this_cpu().vector_bytes() {
        64 => in_lanes::<{ 12 * 16 }>(steps),
        _ => in_lanes::<{ 12 * 8 }>(steps),
    }
}

vectorized! {
    fn in_lanes<const LANES: usize>(steps: usize) -> usize {
        let (mut sums, factor) = (black_box([0f32; LANES]), black_box(1e-3f32));
        for _ in 0..steps {
            for sum in &mut sums {
                *sum = factor.mul_add(factor, *sum);
            }
        }
        2 * steps * black_box(sums).len()
    }
}

vectorized! {
    /// The wrapping sum of the 32-bit words.
    pub fn checksum(bytes: &[u8]) -> u32 {
        bytes.as_chunks().0.iter().fold(0, |sum, word| sum.wrapping_add(u32::from_le_bytes(*word)))
    }
}

vectorized! {
    /// Reads several places side by side, which memory may serve faster than one.
    pub fn read(bytes: &[u8], streams: usize) {
        let (blocks, mut sums) = (bytes.as_chunks::<256>().0, [0u8; 256]);
        let length = blocks.len() / streams;
        for step in 0..length {
            for stream in 0..streams {
                sums.iter_mut().zip(&blocks[stream * length + step]).for_each(|(sum, byte)| *sum ^= byte);
            }
        }
        black_box(sums);
    }
}
