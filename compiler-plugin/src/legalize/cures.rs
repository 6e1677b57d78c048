//! For ops that IREE gets wrong or crashes on. Native code needs none of these.
//!
//! Each file says what it guards against, and has a test that fails without it (`make test-cures`).

pub mod arguments;
pub mod bitcast;
pub mod booleans;
pub mod branch_merge;
pub mod broadcast;
pub mod complex_fill;
pub mod double_sum;
pub mod dynamic_loops;
pub mod dynamic_slice;
pub mod equal_products;
pub mod float_to_integer;
pub mod fold_order;
pub mod gather;
pub mod interior_padding;
pub mod long_sum;
pub mod loop_results;
pub mod loop_starts;
pub mod map;
pub mod math;
pub mod narrow_rounding;
pub mod nested_padding;
pub mod reduce;
pub mod reduce_window;
pub mod reverse;
pub mod scatter;
pub mod shared_buffers;
pub mod splat_operands;
pub mod tiny_floats;
pub mod update_slice;
pub mod wide_fill;
pub mod widening;
