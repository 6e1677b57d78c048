//! One place where a program calls a handler.

use crate::{
    attributes::{Attribute, Storage},
    catching,
    outcome::{self, Error},
    services::{self, Context, Invocation},
    sys::{self, Line, Versioned},
};
use manifest::ElementType;
use smallvec::SmallVec;
use std::{collections::BTreeMap, mem, ptr, slice};

/// The element type and the shape of an operand or a result. `None` is a token.
pub type Port = Option<(ElementType, Vec<usize>)>;

pub struct Call {
    handler: sys::Handler,
    /// The operands, and then the results.
    buffers: Vec<Buffer>,
    operands: usize,
    kinds: Vec<u32>,
    /// Each operand that is a result too, with that.
    aliases: Vec<[usize; 2]>,
    attributes: sys::Attributes,
    _storage: Storage,
}

// SAFETY: the pointers are into its own storage, which nothing changes.
unsafe impl Send for Call {}
// SAFETY: as above.
unsafe impl Sync for Call {}

struct Buffer {
    element: u32,
    lengths: Vec<i64>,
    /// `None` for a token.
    bytes: Option<usize>,
}

impl Buffer {
    fn of(port: &Port) -> Self {
        let Some((element, shape)) = port else {
            return Self { element: sys::TOKEN, lengths: Vec::new(), bytes: None };
        };
        let (lengths, count) = (shape.iter().map(|it| *it as i64).collect(), shape.iter().product::<usize>());
        Self { element: sys::code_of(*element), lengths, bytes: Some(count * element.bytes()) }
    }
}

impl Call {
    /// An alias is the position of an operand, and that of the result that takes its place.
    ///
    /// # Safety
    /// `handler` must be the address of an `XLA_FFI_Handler`, and stay so. Aliases must have the same size.
    pub unsafe fn new(
        handler: usize,
        [operands, results]: [&[Port]; 2],
        aliases: &[[usize; 2]],
        attributes: &BTreeMap<String, Attribute>,
    ) -> Self {
        let (mut storage, buffers) =
            (Storage::default(), Vec::from_iter(operands.iter().chain(results).map(Buffer::of)));
        Self {
            // SAFETY: guaranteed by the caller.
            handler: unsafe { mem::transmute::<*const (), sys::Handler>(ptr::with_exposed_provenance(handler)) },
            operands: operands.len(),
            kinds: vec![sys::BUFFER; buffers.len()],
            buffers,
            aliases: aliases.iter().map(|[operand, result]| [*operand, operands.len() + result]).collect(),
            attributes: storage.dictionary(attributes),
            _storage: storage,
        }
    }

    /// Returns once the handler and its future are done. An alias need not be in its result's place yet.
    ///
    /// # Safety
    /// `address` must give, for the number of each port that is no token, where its bytes are. The results must be
    /// apart from each other, and from every operand but their aliases.
    pub unsafe fn run(&self, address: &dyn Fn(usize) -> *mut u8, context: Context) -> Result<(), Error> {
        let mut arrays = (0..).map(address);
        let start = |it: &Buffer| it.bytes.and_then(|_| arrays.next()).unwrap_or(ptr::null_mut());
        let mut starts = SmallVec::<[_; 8]>::from_iter(self.buffers.iter().map(start));
        let bytes = |position: usize| self.buffers[position].bytes.unwrap_or(0);
        for &[operand, result] in &self.aliases {
            if starts[operand] != starts[result] && bytes(result) > 0 {
                // SAFETY: guaranteed by the caller.
                unsafe { starts[operand].copy_to(starts[result], bytes(result)) };
            }
            starts[operand] = starts[result];
        }
        // An operand may be a part of a larger array. Nothing reads it in wider pieces than it has bytes.
        let mut copies = Vec::new();
        for (position, start) in starts[..self.operands].iter_mut().enumerate().filter(|(it, _)| bytes(*it) > 0) {
            if !start.addr().is_multiple_of(align_of::<Line>().min(1 << bytes(position).ilog2())) {
                // SAFETY: guaranteed by the caller.
                let mut copy = sys::aligned_copy(unsafe { slice::from_raw_parts(*start, bytes(position)) });
                *start = copy.as_mut_ptr().cast();
                copies.push(copy);
            }
        }

        let describe = |(it, data): (&Buffer, _)| {
            let (element, rank, lengths) = (it.element, it.lengths.len() as i64, it.lengths.as_ptr());
            Versioned::new(sys::Buffer { element, data, rank, lengths })
        };
        let buffers = SmallVec::<[_; 8]>::from_iter(self.buffers.iter().zip(starts).map(describe));
        let items = SmallVec::<[_; 8]>::from_iter(buffers.iter().map(ptr::from_ref));
        let list = |items: &[_]| {
            Versioned::new(sys::Buffers {
                count: items.len() as i64,
                kinds: self.kinds.as_ptr(),
                items: items.as_ptr(),
            })
        };
        let invocation = Invocation::on_this_thread(context);
        let mut frame = Versioned::new(sys::Frame {
            api: services::api(),
            context: ptr::from_ref(&invocation).cast(),
            stage: sys::EXECUTE_STAGE,
            arguments: list(&items[..self.operands]),
            results: list(&items[self.operands..]),
            attributes: Versioned::new(self.attributes),
            future: ptr::null(),
        });
        // Handlers insist on this size, which leaves out the future.
        frame.size = mem::offset_of!(Versioned<sys::Frame>, fields.future);
        // SAFETY: all that the frame points to lasts until the future is settled.
        unsafe {
            catching::call(self.handler, &mut frame)?;
            if frame.fields.future.is_null() { Ok(()) } else { outcome::wait(frame.fields.future) }
        }
    }
}
