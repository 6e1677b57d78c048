//! Loops that the compiler vectorizes for the CPU that runs them.

/// Compiles a function for each width of vectors. Products and sums are not fused, so all give the same bits.
macro_rules! vectorized {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        $function
    };
}

pub(crate) use vectorized;
