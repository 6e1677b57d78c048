//! Whether this CPU has what a module was compiled for.

use rustix::param::linux_hwcap;
use std::arch::is_aarch64_feature_detected as has;

/// `feature` is LLVM's name. One that LLVM uses only for its own intrinsics, such as `rand`, is never lacked: a
/// virtual machine may hide it, and no generated code has it.
pub fn is_lacked(feature: &str) -> bool {
    // For those that Rust cannot yet detect, by their bit in Linux's HWCAP2.
    let has_capability = |bit: u32| linux_hwcap().1 >> bit & 1 == 1;
    !match feature {
        "lse" => has!("lse"),
        "rdm" => has!("rdm"),
        "rcpc" => has!("rcpc"),
        "complxnum" => has!("fcma"),
        "fullfp16" => has!("fp16"),
        "fp16fml" => has!("fhm"),
        "dotprod" => has!("dotprod"),
        "sha3" => has!("sha3"),
        "fptoint" => has!("frintts"),
        "bf16" => has!("bf16"),
        "i8mm" => has!("i8mm"),
        "sve" => has!("sve"),
        "sve2" => has!("sve2"),
        "sme" => has_capability(23),
        "cssc" => has_capability(34),
        "sve2p1" => has_capability(36),
        "sme2" => has_capability(37),
        "mops" => has_capability(43),
        "hbc" => has_capability(44),
        "sve-b16b16" => has_capability(45),
        "faminmax" => has_capability(50),
        _ => !of_version(feature).any(is_lacked),
    }
}

/// LLVM's list for code that is to run here. LLVM's own `host` would add all that the CPU's model can have, though an
/// older kernel or a virtual machine may hide some, and the module would then be refused where it was compiled.
pub fn host_features() -> Option<String> {
    let useful = ["complxnum", "fullfp16", "fp16fml", "rdm", "dotprod", "sha3", "bf16", "i8mm", "sve", "sve2"];
    let present = useful.into_iter().filter(|feature| !is_lacked(feature));
    Some(present.fold("+neon".into(), |list, feature| format!("{list},+{feature}")))
}

/// What a version of the architecture, such as `v8.4a`, brings with it. Armv9.0 has all of Armv8.5, and so on.
fn of_version(feature: &str) -> impl Iterator<Item = &'static str> {
    const SINCE: [(u32, &[&str]); 7] = [
        (1, &["lse", "rdm"]),
        (3, &["rcpc", "complxnum"]),
        (4, &["dotprod"]),
        (5, &["fptoint"]),
        (6, &["bf16", "i8mm"]),
        (8, &["mops", "hbc"]),
        (9, &["cssc"]),
    ];
    let minor = match feature.strip_suffix('a').unwrap_or_default().as_bytes() {
        [b'v', b'9'] => 5,
        [b'v', major @ (b'8' | b'9'), b'.', minor @ b'0'..=b'9'] => u32::from(minor - b'0' + 5 * (major - b'8')),
        _ => 0,
    };
    SINCE.into_iter().filter(move |(since, _)| *since <= minor).flat_map(|(_, features)| features.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_brings_the_features_of_those_before_it() {
        let newest = |version| of_version(version).last();
        assert_eq!(["v8a", "v8.2a", "v9a"].map(newest), [None, Some("rdm"), Some("fptoint")]);
        assert_eq!(["v9.2a", "reserve-x18"].map(newest), [Some("i8mm"), None]);
    }
}
