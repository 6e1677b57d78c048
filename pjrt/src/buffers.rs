//! A `PJRT_Buffer` is a boxed [`Buffer`].

use crate::{
    convert::{check_layout, code_of, copy_strided, element_of, later_fields, list, loose_axes},
    devices::{Client, Memory, device, memory},
    entry::{entry, query},
    events::raw_event,
    sys::*,
};
use engine::{Buffer, Event, MemoryKind, Result, Shape, failure};
use hal::Rank;
use std::{ffi::c_void, ptr};

/// Tells the owner of some bytes that no array has them any longer.
struct Lender {
    release: Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>,
    arguments: [usize; 2],
}

impl Drop for Lender {
    fn drop(&mut self) {
        let [bytes, argument] = self.arguments.map(ptr::with_exposed_provenance_mut);
        // SAFETY: PJRT has it called once, on any thread.
        self.release.inspect(|release| unsafe { release(bytes, argument) });
    }
}

pub fn raw_buffer(buffer: Buffer) -> *mut PJRT_Buffer {
    Box::into_raw(Box::new(buffer)).cast()
}

/// # Safety
/// The handle must be from [`raw_buffer`], and last for `'a`.
unsafe fn buffer<'a>(handle: *mut PJRT_Buffer) -> &'a Buffer {
    // SAFETY: guaranteed by the caller.
    unsafe { &*handle.cast() }
}

/// # Safety
/// One of the handles must be the client's, and the memory may be null.
unsafe fn place(on: *mut PJRT_Device, within: *mut PJRT_Memory) -> (Rank, MemoryKind) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        if within.is_null() {
            (device(on).rank, MemoryKind::Device)
        } else {
            (memory(within).rank, memory(within).kind)
        }
    }
}

/// # Safety
/// The arguments must be as PJRT describes them.
unsafe fn upload(it: &mut PJRT_Client_BufferFromHostBuffer_Args) -> Result {
    // SAFETY: guaranteed by the caller.
    unsafe {
        check_layout(it.device_layout)?;
        let (devices, (rank, kind)) = (Client::get().devices, place(it.device, it.memory));
        let shape = Shape { element: element_of(it.type_)?, dimensions: list(it.dims, it.num_dims).to_vec() };
        let mut tensor = devices.memory(rank)?.allocate(shape.element.stored(), &shape.lengths())?;
        let axes = loose_axes(&shape.lengths(), list(it.byte_strides, it.num_byte_strides), shape.element.stored());
        copy_strided(it.data.cast(), &axes, &mut tensor);
        it.buffer = raw_buffer(Buffer::of(devices, rank, shape, tensor.freeze()?).labelled(kind));
    }
    it.done_with_host_buffer = raw_event(Event::settled(Ok(())));
    Ok(())
}

/// Makes an array on the caller's own bytes, if they are aligned.
///
/// # Safety
/// As for [`upload`], and they must be as long as they say.
unsafe fn adopt(arguments: *mut PJRT_Client_CreateViewOfDeviceBuffer_Args) -> Result {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let within = later_fields::<_, *mut PJRT_Memory>(arguments).map_or(ptr::null_mut(), |it| *it);
        let it = &mut *arguments;
        let (devices, (rank, kind), start) = (Client::get().devices, place(it.device, within), it.device_buffer_ptr);
        check_layout(it.layout)?;
        let shape = Shape { element: element_of(it.element_type)?, dimensions: list(it.dims, it.num_dims).to_vec() };
        let (memory, arguments) =
            (devices.memory(rank)?, [start, it.on_delete_callback_arg].map(|it| it.expose_provenance()));
        let lender = Box::new(Lender { release: it.on_delete_callback, arguments });
        let tensor = match !start.is_null() && start.addr().is_multiple_of(hal::Memory::ALIGNMENT) {
            true => memory.adopt(shape.element.stored(), &shape.lengths(), start.cast(), lender)?,
            false => memory.copy(shape.element.stored(), &shape.lengths(), list(start.cast(), shape.bytes()))?,
        };
        it.buffer = raw_buffer(Buffer::of(devices, rank, shape, tensor).labelled(kind));
    }
    Ok(())
}

/// # Safety
/// As for [`upload`]. The target must last until the event.
unsafe fn download(it: &mut PJRT_Buffer_ToHostBuffer_Args) -> Result {
    // SAFETY: guaranteed by the caller.
    let source = unsafe { check_layout(it.host_layout).map(|()| buffer(it.src))? };
    if it.dst.is_null() {
        (it.dst_size, it.event) = (source.shape.bytes(), raw_event(Event::settled(Ok(()))));
        return Ok(());
    } else if it.dst_size < source.shape.bytes() {
        return Err(failure(format!("{} bytes cannot hold a {}", it.dst_size, source.shape)));
    }
    let target = it.dst.expose_provenance();
    // SAFETY: the target is large enough, and the caller keeps it until the event.
    let copy =
        move |bytes: &[u8]| unsafe { bytes.as_ptr().copy_to(ptr::with_exposed_provenance_mut(target), bytes.len()) };
    it.event = raw_event(source.read(copy)?);
    Ok(())
}

pub fn serve(api: &mut PJRT_Api) {
    // With this, NumPy's arrays and `memoryview`s are loans, and not copies.
    api.PJRT_Buffer_IsOnCpu = query(|it: &mut PJRT_Buffer_IsOnCpu_Args| it.is_on_cpu = true);
    api.PJRT_Buffer_DynamicDimensionIndices =
        query(|it: &mut PJRT_Buffer_DynamicDimensionIndices_Args| it.num_dynamic_dims = 0);
    // SAFETY: jaxlib passes only handles that we gave it, destroys each once, and keeps to PJRT's rules.
    unsafe {
        api.PJRT_Client_BufferFromHostBuffer = entry(|it| upload(it));
        api.PJRT_Buffer_ToHostBuffer = entry(|it| download(it));
        api.PJRT_Buffer_Destroy = query(|it: &mut PJRT_Buffer_Destroy_Args| {
            if !it.buffer.is_null() {
                drop(Box::from_raw(it.buffer.cast::<Buffer>()));
            }
        });
        api.PJRT_Buffer_ElementType =
            query(|it: &mut PJRT_Buffer_ElementType_Args| it.type_ = code_of(buffer(it.buffer).shape.element));
        api.PJRT_Buffer_Dimensions = query(|it: &mut PJRT_Buffer_Dimensions_Args| {
            let dimensions = &buffer(it.buffer).shape.dimensions;
            (it.dims, it.num_dims) = (dimensions.as_ptr(), dimensions.len());
        });
        api.PJRT_Buffer_UnpaddedDimensions = query(|it: &mut PJRT_Buffer_UnpaddedDimensions_Args| {
            let dimensions = &buffer(it.buffer).shape.dimensions;
            (it.unpadded_dims, it.num_dims) = (dimensions.as_ptr(), dimensions.len());
        });
        api.PJRT_Buffer_OnDeviceSizeInBytes = query(|it: &mut PJRT_Buffer_OnDeviceSizeInBytes_Args| {
            it.on_device_size_in_bytes = buffer(it.buffer).shape.bytes();
        });
        api.PJRT_Buffer_Delete = query(|it: &mut PJRT_Buffer_Delete_Args| buffer(it.buffer).delete());
        api.PJRT_Buffer_IsDeleted =
            query(|it: &mut PJRT_Buffer_IsDeleted_Args| it.is_deleted = buffer(it.buffer).is_deleted());
        api.PJRT_Buffer_Device =
            query(|it: &mut PJRT_Buffer_Device_Args| it.device = Client::get().device(buffer(it.buffer).device));
        api.PJRT_Buffer_Memory = query(|it: &mut PJRT_Buffer_Memory_Args| {
            it.memory = Client::get().memory(buffer(it.buffer).device, buffer(it.buffer).kind);
        });
        api.PJRT_Buffer_ReadyEvent = query(|it: &mut PJRT_Buffer_ReadyEvent_Args| {
            let event = buffer(it.buffer).ready().unwrap_or_else(|reason| Event::settled(Err(reason)));
            // jaxlib is about to sleep on it.
            event.poll_briefly();
            it.event = raw_event(event);
        });
        api.PJRT_Buffer_CopyToDevice = entry(|it: &mut PJRT_Buffer_CopyToDevice_Args| {
            buffer(it.buffer).copy_to(device(it.dst_device).rank).map(|copy| it.dst_buffer = raw_buffer(copy))
        });
        api.PJRT_Buffer_CopyToMemory = entry(|it: &mut PJRT_Buffer_CopyToMemory_Args| {
            let Memory { rank, kind, .. } = memory(it.dst_memory);
            buffer(it.buffer).copy_to(*rank).map(|copy| it.dst_buffer = raw_buffer(copy.labelled(*kind)))
        });
        api.PJRT_Buffer_UnsafePointer = entry(|it: &mut PJRT_Buffer_UnsafePointer_Args| {
            buffer(it.buffer).address().map(|address| it.buffer_pointer = address.expose_provenance())
        });
        api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer =
            entry(|it: &mut PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args| {
                buffer(it.buffer).address().map(|address| it.device_memory_ptr = address.cast_mut().cast())
            });
        api.PJRT_Buffer_IncreaseExternalReferenceCount =
            entry(|it: &mut PJRT_Buffer_IncreaseExternalReferenceCount_Args| buffer(it.buffer).begin_loan());
        api.PJRT_Buffer_DecreaseExternalReferenceCount =
            query(|it: &mut PJRT_Buffer_DecreaseExternalReferenceCount_Args| buffer(it.buffer).end_loan());
        api.PJRT_Client_CreateViewOfDeviceBuffer = entry(|it| adopt(it));
    }
}
