//! One rank's HAL device: one of IREE's CPU devices, with channels, collectives and pooled memory.

use super::{
    allocator, buffer, channel,
    command_buffer::CommandBuffer,
    cpu_device::{self, Proactors},
    executable,
    handle::{Handle, destroy, resource, wrapping_vtable},
    status::{check, guarded, slice_of},
};
use crate::{Driver, Error, Result};
use collectives::Channel;
use eerie_sys::runtime::*;
use std::{
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const FOREVER: iree_timeout_t = iree_timeout_t { type_: iree_timeout_type_e_IREE_TIMEOUT_ABSOLUTE, nanos: i64::MAX };
/// How many submissions a loop may queue ahead of the workers. Without a limit they fill memory.
const RUN_AHEAD: u64 = 16;

#[repr(C)]
struct Device {
    resource: iree_hal_resource_t,
    order: Arc<Order>,
    world: Channel,
    keeps_subnormals: bool,
    inner: Handle<iree_hal_device_t>,
    _proactors: Proactors,
}

/// Makes the submissions that hold collectives run one at a time, in the order of the program.
pub struct Order {
    /// `None` on `local-sync`, which does that anyway.
    semaphore: Option<Handle<iree_hal_semaphore_t>>,
    /// Only the VM's thread submits.
    submitted: AtomicU64,
}

impl Order {
    fn wait_for(&self, submission: u64) -> Result<()> {
        let Some(semaphore) = &self.semaphore else { return Ok(()) };
        // SAFETY: the semaphore is live. It fails if a collective does, and those have deadlines.
        unsafe { check(iree_hal_semaphore_wait(semaphore.raw(), submission, FOREVER, 0)) }
    }

    /// Waits for every collective that has been submitted.
    pub fn drain(&self) -> Result<()> {
        self.wait_for(self.submitted.load(Relaxed))
    }
}

static VTABLE: iree_hal_device_vtable_t = wrapping_vtable!(iree_hal_device_vtable_t for Device {
    destroy: Some(destroy::<Device, _>),
    create_channel: Some(create_channel),
    create_command_buffer: Some(create_command_buffer),
    queue_alloca: Some(queue_alloca),
    queue_dispatch: Some(queue_dispatch),
    queue_execute: Some(queue_execute),
} forward {
    id(), host_allocator(), device_allocator(), replace_device_allocator(A), replace_channel_provider(A), trim(),
    query_i64(A B C), query_capabilities(A), topology_info(), refine_topology_edge(A B), assign_topology_info(A),
    create_event(A B C), create_executable_cache(A B), import_file(A B C D E), create_semaphore(A B C D),
    query_semaphore_compatibility(A), query_queue_pool_backend(A B), queue_dealloca(A B C D E),
    queue_fill(A B C D E F G H I), queue_update(A B C D E F G H I), queue_copy(A B C D E F G H I),
    queue_read(A B C D E F G H I), queue_write(A B C D E F G H I), queue_host_call(A B C D E F), queue_flush(A),
    profiling_begin(A), profiling_flush(), profiling_end(), external_capture_begin(A), external_capture_end(),
});

pub fn create(
    driver: Driver,
    workers: usize,
    world: Channel,
    keeps_subnormals: bool,
) -> Result<(Handle<iree_hal_device_t>, Arc<Order>)> {
    let proactors = cpu_device::proactors()?;
    let inner = cpu_device::create(driver, workers, &allocator::create(world.pool().clone())?, &proactors)?;
    // SAFETY: the device is live.
    let create_semaphore =
        || unsafe { Handle::create(|out| iree_hal_semaphore_create(inner.raw(), u64::MAX, 0, 0, out)) };
    let order = Arc::new(Order {
        semaphore: (driver == Driver::LocalTask).then(create_semaphore).transpose()?,
        submitted: 0.into(),
    });
    let device = Device {
        resource: resource(&VTABLE),
        order: order.clone(),
        world,
        keeps_subnormals,
        inner,
        _proactors: proactors,
    };
    // SAFETY: the box starts with a resource that holds one reference.
    Ok((unsafe { Handle::adopt(Box::into_raw(Box::new(device)).cast()) }, order))
}

unsafe extern "C" fn create_channel(
    this: *mut iree_hal_device_t,
    _: u64,
    wanted: iree_hal_channel_params_t,
    out: *mut *mut iree_hal_channel_t,
) -> iree_status_t {
    // SAFETY: the vtable contract.
    guarded(|| unsafe {
        let Device { world, order, .. } = &*this.cast();
        let differs = |wanted: i32, actual: usize| usize::try_from(wanted).is_ok_and(|wanted| wanted != actual);
        if differs(wanted.rank, world.position()) || differs(wanted.count, world.size()) {
            let (rank, count) = (wanted.rank, wanted.count);
            return Err(Error::Module(format!(
                "the module asks to be rank {rank} of {count}, but this is {} of {}",
                world.rank(),
                world.size()
            )));
        }
        *out = channel::create(world.clone(), order.clone());
        Ok(())
    })
}

unsafe extern "C" fn create_command_buffer(
    this: *mut iree_hal_device_t,
    mode: iree_hal_command_buffer_mode_t,
    categories: iree_hal_command_category_t,
    queues: u64,
    binding_capacity: usize,
    out: *mut *mut iree_hal_command_buffer_t,
) -> iree_status_t {
    // SAFETY: the vtable contract.
    guarded(|| unsafe {
        let Device { inner, keeps_subnormals, .. } = &*this.cast();
        // A collective is recorded as a dispatch, whatever IREE counts it as.
        let categories = categories | iree_hal_command_category_bits_t_IREE_HAL_COMMAND_CATEGORY_DISPATCH;
        let commands = Handle::create(|out| {
            iree_hal_command_buffer_create(inner.raw(), mode, categories, queues, binding_capacity, out)
        })?;
        *out = CommandBuffer::wrap(commands, iree_hal_device_allocator(inner.raw()), *keeps_subnormals);
        Ok(())
    })
}

/// Takes transient buffers from the pool too. Waiting here keeps a loop from allocating for all its
/// iterations at once; the memory returns to the pool with the buffer's last reference.
unsafe extern "C" fn queue_alloca(
    this: *mut iree_hal_device_t,
    _: u64,
    waits: iree_hal_semaphore_list_t,
    signals: iree_hal_semaphore_list_t,
    _: *mut iree_hal_pool_t,
    parameters: iree_hal_buffer_params_t,
    size: iree_device_size_t,
    _: iree_hal_alloca_flags_t,
    out: *mut *mut iree_hal_buffer_t,
) -> iree_status_t {
    // SAFETY: the vtable contract.
    guarded(|| unsafe {
        check(iree_hal_semaphore_list_wait(waits, FOREVER, 0))?;
        let buffer = buffer::wrap((*this.cast::<Device>()).world.pool().allocate(size)?, parameters.usage)?;
        check(iree_hal_semaphore_list_signal(signals, ptr::null()))?;
        *out = buffer.into_raw();
        Ok(())
    })
}

unsafe extern "C" fn queue_dispatch(
    this: *mut iree_hal_device_t,
    queues: u64,
    waits: iree_hal_semaphore_list_t,
    signals: iree_hal_semaphore_list_t,
    compiled: *mut iree_hal_executable_t,
    function: iree_hal_executable_function_t,
    config: iree_hal_dispatch_config_t,
    constants: iree_const_byte_span_t,
    bindings: iree_hal_buffer_ref_list_t,
    flags: iree_hal_dispatch_flags_t,
) -> iree_status_t {
    // SAFETY: the vtable contract.
    unsafe {
        let Device { inner, keeps_subnormals, .. } = &*this.cast();
        let replacement = keeps_subnormals.then(|| executable::without_flushing(compiled));
        let compiled = replacement.as_ref().map_or(compiled, Handle::raw);
        iree_hal_device_queue_dispatch(
            inner.raw(),
            queues,
            waits,
            signals,
            compiled,
            function,
            config,
            constants,
            bindings,
            flags,
        )
    }
}

unsafe extern "C" fn queue_execute(
    this: *mut iree_hal_device_t,
    queues: u64,
    waits: iree_hal_semaphore_list_t,
    signals: iree_hal_semaphore_list_t,
    commands: *mut iree_hal_command_buffer_t,
    bindings: iree_hal_buffer_binding_table_t,
    flags: iree_hal_execute_flags_t,
) -> iree_status_t {
    // SAFETY: the vtable contract. Every command buffer on this device is ours; null is a barrier.
    unsafe {
        let (Device { inner, order, .. }, commands) = (&*this.cast(), commands.cast::<CommandBuffer>().as_ref());
        let inner_commands = commands.map_or(ptr::null_mut(), |commands| commands.inner.raw());
        let submit = |waits, signals| {
            iree_hal_device_queue_execute(inner.raw(), queues, waits, signals, inner_commands, bindings, flags)
        };
        let Some(semaphore) =
            order.semaphore.as_ref().filter(|_| commands.is_some_and(|commands| commands.has_collectives))
        else {
            return submit(waits, signals);
        };
        let previous = order.submitted.load(Relaxed);
        guarded(|| {
            order.wait_for(previous.saturating_sub(RUN_AHEAD))?;
            let (mut waits, mut signals) =
                (Timepoints::new(waits, semaphore, previous), Timepoints::new(signals, semaphore, previous + 1));
            check(submit(waits.as_list(), signals.as_list()))?;
            order.submitted.store(previous + 1, Relaxed);
            Ok(())
        })
    }
}

/// A semaphore list with one more entry.
struct Timepoints(Vec<*mut iree_hal_semaphore_t>, Vec<u64>);

impl Timepoints {
    /// # Safety
    /// `list` must be valid.
    unsafe fn new(list: iree_hal_semaphore_list_t, semaphore: &Handle<iree_hal_semaphore_t>, value: u64) -> Self {
        // SAFETY: guaranteed by the caller.
        let (semaphores, values) =
            unsafe { (slice_of(list.semaphores, list.count), slice_of(list.payload_values, list.count)) };
        Self([semaphores, &[semaphore.raw()]].concat(), [values, &[value]].concat())
    }

    fn as_list(&mut self) -> iree_hal_semaphore_list_t {
        iree_hal_semaphore_list_t {
            count: self.0.len(),
            semaphores: self.0.as_mut_ptr(),
            payload_values: self.1.as_mut_ptr(),
        }
    }
}
