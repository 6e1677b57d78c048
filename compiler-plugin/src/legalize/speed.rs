//! For what is right without them, and slow.

pub mod column_sum;
pub mod loop_state;
pub mod many_results;
pub mod product;
