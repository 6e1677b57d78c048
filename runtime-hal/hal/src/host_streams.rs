//! What a caller gives a program to read and write while it runs.

pub type StreamError = Box<dyn std::error::Error + Send + Sync>;

/// The host's end of one rank's streams. `stream` is an index into [`Module::streams`](crate::Module::streams), and the
/// bytes are one transfer. An error fails the call, and with it the job.
pub trait HostStreams {
    fn read(&mut self, stream: usize, transfer: &mut [u8]) -> Result<(), StreamError>;
    fn write(&mut self, stream: usize, transfer: &[u8]) -> Result<(), StreamError>;

    /// Only the JAX backend's own modules need this.
    ///
    /// # Safety
    /// The call must have the tensors that the module was compiled to give it.
    #[doc(hidden)]
    unsafe fn call_foreign(&mut self, _: ForeignCall) -> Result<(), StreamError> {
        Err("the program calls a library's function, which only the JAX backend can give it".into())
    }
}

#[doc(hidden)]
pub struct ForeignCall<'a> {
    pub number: usize,
    /// Where each operand is, and then each result.
    pub address: &'a dyn Fn(usize) -> *mut u8,
    /// The rank's replica and partition, and how many there are of each.
    pub place: [usize; 2],
    pub grid: [usize; 2],
    pub workers: usize,
}
