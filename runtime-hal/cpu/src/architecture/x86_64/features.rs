//! Whether this CPU has what a module was compiled for.

/// `feature` is LLVM's name. One that LLVM uses only for its own intrinsics, such as `rdrnd`, is never lacked: a
/// virtual machine may hide it, and no generated code has it.
pub fn is_lacked(feature: &str) -> bool {
    macro_rules! is_detected {
        ($($name:tt)+) => {
            match feature {
                $($name => is_x86_feature_detected!($name),)+
                "bmi" => is_x86_feature_detected!("bmi1"),
                "pclmul" => is_x86_feature_detected!("pclmulqdq"),
                _ => from_cpuid(feature).unwrap_or(true),
            }
        };
    }
    !is_detected!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "adx" "tbm" "bmi2" "gfni" "vpclmulqdq"
        "avx" "avx2" "fma" "f16c" "avxifma" "avxneconvert" "avxvnni" "avxvnniint8" "avxvnniint16"
        "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512bf16" "avx512bitalg" "avx512fp16" "avx512ifma"
        "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512vp2intersect" "avx512vpopcntdq"
    )
}

/// LLVM's list for code that is to run here, or `None` where its own `host` is right.
pub fn host_features() -> Option<String> {
    None
}

/// For the features that Rust cannot yet detect.
fn from_cpuid(feature: &str) -> Option<bool> {
    use std::arch::x86_64::{__cpuid_count, __get_cpuid_max};
    const FIRST_EXTENDED_LEAF: u32 = 0x8000_0000;
    #[allow(unused_unsafe, reason = "Rust 1.89 needs it")]
    // SAFETY: every x86-64 CPU has the instruction.
    let read = |leaf: u32, subleaf| unsafe {
        (leaf <= __get_cpuid_max(leaf & FIRST_EXTENDED_LEAF).0).then(|| __cpuid_count(leaf, subleaf))
    };
    let has_bit = |word: u32, bit: u32| word >> bit & 1 == 1;
    Some(match feature {
        "xop" => read(0x8000_0001, 0).is_some_and(|it| has_bit(it.ecx, 11)),
        "fma4" => read(0x8000_0001, 0).is_some_and(|it| has_bit(it.ecx, 16)),
        // The parts of APX.
        "ccmp" | "cf" | "egpr" | "ndd" | "nf" | "ppx" | "push2pop2" | "zu" => {
            read(7, 1).is_some_and(|it| has_bit(it.edx, 21))
        }
        // The low byte is AVX10's version.
        _ if feature.starts_with("avx10.2") => read(0x24, 0).is_some_and(|it| it.ebx as u8 >= 2),
        _ => return None,
    })
}
