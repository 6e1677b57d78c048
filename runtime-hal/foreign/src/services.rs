//! What a handler can ask of the runtime: the table that `XLA_FFI_Api` describes.

use crate::{
    outcome::{self, Error, RESOURCE_EXHAUSTED, UNIMPLEMENTED},
    sys::{self, Versioned},
};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::{
    cell::OnceCell,
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::{Arc, OnceLock},
};

/// As XLA's threads have.
const STACK_BYTES: usize = 8 << 20;
/// Room for the functions of later versions.
const LATER_FUNCTIONS: usize = 64;

/// Where, and in which run of a program, a handler is called.
#[derive(Clone, Copy)]
pub struct Context {
    /// Among this process's.
    pub device: usize,
    pub run: u64,
    /// The replica and the partition, and how many there are of each.
    pub place: [usize; 2],
    pub grid: [usize; 2],
    /// The threads that the rank may keep busy.
    pub workers: usize,
}

/// What `XLA_FFI_InvokeContext` points to.
pub struct Invocation {
    context: Context,
    threads: Arc<Threads>,
}

/// They start at the first task. A handler may block until its tasks are done, so the rank's thread is not one of them.
type Threads = OnceLock<Result<ThreadPool, String>>;

thread_local! {
    static OF_THIS_RANK: OnceCell<Arc<Threads>> = const { OnceCell::new() };
}

impl Invocation {
    pub fn on_this_thread(context: Context) -> Self {
        Self { context, threads: OF_THIS_RANK.with(|threads| threads.get_or_init(Arc::default).clone()) }
    }

    fn pool(&self) -> Result<&ThreadPool, Error> {
        let builder = || ThreadPoolBuilder::new().num_threads(self.context.workers).stack_size(STACK_BYTES);
        let start = || builder().thread_name(|_| "foreign".into()).build().map_err(|error| error.to_string());
        self.threads.get_or_init(start).as_ref().map_err(|reason| Error::new(RESOURCE_EXHAUSTED, reason.as_str()))
    }
}

/// The arguments of a function that takes the context first.
#[repr(C)]
struct Within<T>(&'static Invocation, T);

#[repr(C)]
struct Pair<A, B>(A, B);

type Outcome = *mut c_void;
type Arguments<'a, T> = &'a mut Versioned<T>;

unsafe extern "C" fn create_error(it: Arguments<Pair<*const c_char, u32>>) -> Outcome {
    // SAFETY: the handler passes a C string.
    Error::give(Err(Error { code: it.fields.1, message: unsafe { CStr::from_ptr(it.fields.0) }.into() }))
}

/// Only later versions have room for the code.
unsafe extern "C" fn describe_error(it: *mut Versioned<Pair<&Error, Pair<*const c_char, u32>>>) {
    // SAFETY: the handler passes an error of ours, and as many bytes as it says.
    unsafe {
        let (error, code) = ((*it).fields.0, &raw mut (*it).fields.1.1);
        (*it).fields.1.0 = error.message.as_ptr();
        if (*it).size > code.byte_offset_from_unsigned(it) {
            *code = error.code;
        }
    }
}

unsafe extern "C" fn destroy_error(it: Arguments<Outcome>) {
    // SAFETY: the handler gives it up.
    let _ = unsafe { Error::take(it.fields) };
}

extern "C" fn schedule(it: Arguments<Within<Pair<extern "C" fn(usize), usize>>>) -> Outcome {
    let Within(invocation, Pair(task, data)) = it.fields;
    Error::give(invocation.pool().map(|pool| pool.spawn_fifo(move || task(data))))
}

extern "C" fn count_threads(it: Arguments<Within<&mut i64>>) -> Outcome {
    *it.fields.1 = it.fields.0.context.workers as i64;
    ptr::null_mut()
}

extern "C" fn create_future(it: Arguments<*const c_void>) -> Outcome {
    it.fields = outcome::new_future();
    ptr::null_mut()
}

unsafe extern "C" fn fulfil_future(it: Arguments<*const c_void>) -> Outcome {
    // SAFETY: a handler settles its future once.
    unsafe { outcome::settle(it.fields, Ok(())) };
    ptr::null_mut()
}

unsafe extern "C" fn fail_future(it: Arguments<Pair<*const c_void, Outcome>>) -> Outcome {
    // SAFETY: as above, and it gives up the error.
    unsafe { outcome::settle(it.fields.0, Error::take(it.fields.1)) };
    ptr::null_mut()
}

extern "C" fn run_id(it: Arguments<Within<u64>>) -> Outcome {
    it.fields.1 = it.fields.0.context.run;
    ptr::null_mut()
}

extern "C" fn device_ordinal(it: Arguments<Within<i32>>) -> Outcome {
    it.fields.1 = it.fields.0.context.device as i32;
    ptr::null_mut()
}

extern "C" fn logical_device(it: Arguments<Within<[[i32; 2]; 2]>>) -> Outcome {
    let Context { place, grid, .. } = it.fields.0.context;
    it.fields.1 = [place, grid].map(|pair| pair.map(|number| number as i32));
    ptr::null_mut()
}

extern "C" fn find_no_extension(it: Arguments<Within<Pair<i64, *const c_void>>>) -> Outcome {
    it.fields.1.1 = ptr::null();
    ptr::null_mut()
}

extern "C" fn no_options(it: Arguments<Within<*const Versioned<sys::Attributes>>>) -> Outcome {
    it.fields.1 = &const {
        Versioned::new(sys::Attributes { count: 0, kinds: ptr::null(), names: ptr::null(), items: ptr::null() })
    };
    ptr::null_mut()
}

/// XLA's CPU runtime has no streams and no allocator either, and JAX gives a library's handler no data of its own.
extern "C" fn lacking(_: *mut c_void) -> Outcome {
    Error::give(Err(Error::new(UNIMPLEMENTED, "a handler on the CPU has no such context")))
}

#[repr(C)]
struct Api {
    version: Versioned<[i32; 2]>,
    /// Only XLA's own handlers can be linked against this.
    internal: *const c_void,
    known: [*const (); 21],
    later: [*const (); LATER_FUNCTIONS],
}

pub fn api() -> *const c_void {
    const LACKING: *const () = lacking as _;
    let table = &const {
        Versioned::new(Api {
            version: Versioned::new(sys::VERSION),
            internal: ptr::null(),
            known: [
                create_error as _,
                describe_error as _,
                destroy_error as _,
                LACKING, // Registers a handler.
                LACKING, // Gives the stream.
                LACKING, // Registers a type.
                LACKING, // Gives the caller's data.
                LACKING, // Sets the state,
                LACKING, // and gives it.
                LACKING, // Allocates a device's memory,
                LACKING, // and frees it.
                schedule as _,
                count_threads as _,
                create_future as _,
                fulfil_future as _,
                fail_future as _,
                run_id as _,
                device_ordinal as _,
                find_no_extension as _,
                no_options as _,
                logical_device as _,
            ],
            later: [LACKING; _],
        })
    };
    ptr::from_ref(table).cast()
}
