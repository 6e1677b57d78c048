//! For what is right without them, and slow.

pub mod column_sum;
pub mod complex_product;
pub mod dequantization;
pub mod loop_state;
pub mod many_results;
pub mod polyphase;
pub mod product;
