//! All that the runtime needs of a CPU architecture. No other crate of the runtime has code for one.

// Each paragraph imports only from those above it.
mod level;
mod word;

mod vector;

mod architecture;

mod description;
mod subnormals;

pub use architecture::{
    HAS_STREAMING_STORES, IREE_FLUSHES_F16, InstructionSet, finish_streaming, has_f16_conversions, has_fast_masks,
    host_features, is_lacked, narrow_to_f16, prefetch, stream_64_bytes, widen_f16,
};
pub use description::describe;
pub use level::Level;
pub use subnormals::{flushing_subnormals, in_this_mode, keeping_subnormals};
pub use vector::{MOST_LANES, Narrow, Vector, VectorCode};
pub use word::{Element, Sum, Word};

/// Compiles a function for each width of vectors, in a crate that depends on `multiversion`. Products and sums are
/// not fused, so all give the same bits. Every Arm CPU has NEON, which therefore needs no version of its own.
#[macro_export]
macro_rules! vectorized {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2+fma+f16c"))]
        $function
    };
}
