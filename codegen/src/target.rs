//! The x86-64 CPU that code is made for.

pub struct Target {
    pub cpu: String,
    /// LLVM's list, such as `+avx2,-avx512f`.
    pub features: String,
}

impl Target {
    pub fn has(&self, feature: &str) -> bool {
        self.features.split(',').any(|it| it.strip_prefix('+') == Some(feature))
    }

    pub fn vector_bytes(&self) -> usize {
        [("avx512bw", 64), ("avx2", 32)].into_iter().find(|(feature, _)| self.has(feature)).map_or(16, |it| it.1)
    }
}
