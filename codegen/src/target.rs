//! The CPU that code is made for. Nothing else in this crate names an architecture or a feature.

#[derive(Clone, Copy, PartialEq)]
enum Architecture {
    X86_64,
    Aarch64,
}

pub struct Target {
    architecture: Architecture,
    cpu: String,
    /// LLVM's list, such as `+avx2,-avx512f`.
    features: String,
    enabled: Vec<String>,
}

/// The names that one of LLVM's lists leaves on. A later entry overrides an earlier one: a model's features come first,
/// and then those that the host shows and hides, or that the user gives.
pub fn enabled_features(list: &str) -> Vec<String> {
    let mut features: Vec<String> = Vec::new();
    for (sign, name) in list.split(',').filter_map(|it| it.split_at_checked(1)) {
        let takes_its_extensions = sign == "-" && ["sve", "sme"].contains(&name);
        features.retain(|it| it != name && !(takes_its_extensions && it.starts_with(name)));
        features.extend((sign == "+" && !name.starts_with("reserve-")).then(|| name.into()));
    }
    features
}

impl Target {
    /// From LLVM's names. `None` for an architecture that has no native code.
    pub fn new(triple: &str, cpu: &str, features: &str) -> Option<Self> {
        let (architecture, baseline) = match triple.split('-').next()? {
            "x86_64" => (Architecture::X86_64, "x86-64"),
            "aarch64" | "arm64" => (Architecture::Aarch64, "generic"),
            _ => return None,
        };
        let cpu = if ["", "generic"].contains(&cpu) { baseline } else { cpu };
        Some(Self { architecture, cpu: cpu.into(), features: features.into(), enabled: enabled_features(features) })
    }

    /// Every Arm CPU can do what x86-64 has needed an extension for.
    fn is_arm_or_has(&self, x86_feature: &str) -> bool {
        self.architecture == Architecture::Aarch64 || self.has(x86_feature)
    }

    fn has(&self, feature: &str) -> bool {
        self.enabled.iter().any(|it| it == feature)
    }

    pub(crate) fn has_fma(&self) -> bool {
        self.is_arm_or_has("fma")
    }

    pub(crate) fn converts_f16(&self) -> bool {
        self.is_arm_or_has("f16c")
    }

    pub(crate) fn converts_f64_to_f16(&self) -> bool {
        self.is_arm_or_has("avx512fp16")
    }

    pub(crate) fn rounds_to_whole_numbers(&self) -> bool {
        self.is_arm_or_has("sse4.1")
    }

    /// On Arm that is NEON's, since SVE's length is not known until the code runs.
    pub(crate) fn vector_bytes(&self) -> usize {
        [("avx512bw", 64), ("avx2", 32)].into_iter().find(|(feature, _)| self.has(feature)).map_or(16, |it| it.1)
    }

    /// The first lines of an LLVM module.
    pub(crate) fn module_header(&self) -> String {
        let (name, layout) = match self.architecture {
            Architecture::X86_64 => ("x86_64", "i64:64-i128:128-f80:128-n8:16:32:64-S128"),
            Architecture::Aarch64 => ("aarch64", "i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128-Fn32"),
        };
        format!(
            "target datalayout = \"e-m:e-p270:32:32-p271:32:32-p272:64:64-{layout}\"\n\
             target triple = \"{name}-unknown-unknown-elf\"\n"
        )
    }

    pub(crate) fn function_attributes(&self) -> String {
        let (widths, first_feature) = match self.architecture {
            // The gather instructions are slower than separate loads on AMD's cores, and on Intel's with current microcode.
            Architecture::X86_64 => {
                (r#""prefer-vector-width"="512" "min-legal-vector-width"="512" "#, "+prefer-no-gather")
            }
            Architecture::Aarch64 => ("", "+neon"),
        };
        let (cpu, features) = (&self.cpu, format!("{first_feature},{}", self.features));
        format!(r#"{widths}"target-cpu"="{cpu}" "target-features"="{}""#, features.trim_end_matches(','))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn x86(features: &str) -> Target {
        Target::new("x86_64", "generic", features).unwrap()
    }

    #[test]
    fn a_later_feature_overrides_an_earlier() {
        let target = x86("+avx2,+avx512bw,+fma,-f16c,-avx512bw,-fma,+f16c");
        assert_eq!((target.vector_bytes(), target.has_fma(), target.converts_f16()), (32, false, true));
    }

    #[test]
    fn x86_converts_f64_to_f16_only_with_avx512fp16() {
        assert!(x86("+f16c,+avx512fp16").converts_f64_to_f16());
        assert!(!x86("+f16c,-avx512fp16").converts_f64_to_f16());
    }
}
