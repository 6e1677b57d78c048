//! The binding to IREE's C runtime. Raw pointers to its objects stay in here.
//!
//! The `extern "C"` functions fill IREE's vtables. IREE calls each with an object of the type that
//! owns the vtable, and with arguments that are valid as its headers say. Their `unsafe` blocks
//! rely on that contract.

mod allocator;
mod buffer;
mod channel;
mod code;
mod command_buffer;
mod context;
mod cpu_device;
mod device;
mod driver;
mod executable;
mod handle;
mod imports;
mod order;
mod private;
mod program;
mod status;
mod streams;
mod treatment;

pub use buffer::{Access, BufferView};
pub use code::Code;
pub use context::Context;
pub use device::Device;
pub use driver::Driver;
pub use program::Program;
