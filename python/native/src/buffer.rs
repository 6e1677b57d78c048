//! Bytes on loan in either direction: a NumPy array's to the engine, and a tensor's to NumPy.

use crate::{error::invalid, gil::Held};
use engine::View;
use pyo3::{buffer::PyBuffer, ffi, prelude::*};
use std::{ffi::c_int, slice};

/// A whole array in C order. As with any NumPy function, the caller must not change it from another thread meanwhile.
pub struct HostArray {
    pub shape: Vec<usize>,
    buffer: PyBuffer<u8>,
}

impl<'py> FromPyObject<'_, 'py> for HostArray {
    type Error = PyErr;

    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (shape, buffer): (_, PyBuffer<u8>) = pair.extract()?;
        buffer.is_c_contiguous().then_some(Self { shape, buffer }).ok_or_else(|| invalid("the array is not contiguous"))
    }
}

/// Read-only, and good for as long as anything in Python refers to it.
#[pyclass(frozen)]
pub struct TensorBytes(pub View);

#[pymethods]
impl TensorBytes {
    unsafe fn __getbuffer__(this: Bound<Self>, buffer: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = this.get().0.bytes();
        // SAFETY: the buffer keeps this object, and with it the bytes, which it marks as read-only.
        let code = unsafe {
            ffi::PyBuffer_FillInfo(
                buffer,
                this.as_ptr(),
                bytes.as_ptr().cast_mut().cast(),
                bytes.len() as isize,
                1,
                flags,
            )
        };
        if code == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

impl AsRef<[u8]> for Held<HostArray> {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl HostArray {
    pub fn lent(&self) -> engine::HostArray<'_> {
        engine::HostArray { shape: &self.shape, bytes: self.bytes() }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer is contiguous, and stays in place until it is released.
        unsafe { slice::from_raw_parts(self.buffer.buf_ptr().cast(), self.buffer.len_bytes()) }
    }

    pub fn bytes_mut(&mut self) -> PyResult<&mut [u8]> {
        if self.buffer.readonly() {
            return Err(invalid("the array is read-only"));
        }
        // SAFETY: as in `bytes`, and it is writable.
        Ok(unsafe { slice::from_raw_parts_mut(self.buffer.buf_ptr().cast(), self.buffer.len_bytes()) })
    }
}
