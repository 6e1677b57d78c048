//! The instructions that unlike CPUs are held to, so that they give the same bits.

use serde::{Deserialize, Serialize};

/// Within an architecture, each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Sse2,
    Avx2,
    Avx512,
    Neon,
}

impl Level {
    /// LLVM's name of a CPU that has no more.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sse2 => "x86-64",
            Self::Avx2 => "x86-64-v3",
            Self::Avx512 => "x86-64-v4",
            Self::Neon => "generic",
        }
    }

    /// Libraries under the kernels use the FMA of any CPU that has it, so only levels of one family can agree.
    pub fn family(self) -> &'static str {
        match self {
            Self::Sse2 => "x86-64 without AVX2",
            Self::Avx2 | Self::Avx512 => "x86-64 with AVX2",
            Self::Neon => "Arm",
        }
    }
}
