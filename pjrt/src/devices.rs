//! The client, its devices and their memories. One [`Device`] stands for a rank and its description.

use crate::{
    convert::{list, text},
    entry::{entry, query},
    sys::*,
};
use engine::{Devices, MemoryKind, Result, Settings, failure, invalid};
use hal::Rank;
use std::{num::NonZeroUsize, ops::Range, ptr, sync::OnceLock};

const PLATFORM: &str = "iree_collectives";
/// An option of the client's, which counts unless the user has set the job's ranks.
const RANKS_PER_PROCESS: &[u8] = b"ranks_per_process";

/// JAX may make the client again, and then finds the same ranks.
static CLIENT: OnceLock<Client> = OnceLock::new();
static ATTRIBUTES: OnceLock<Attributes> = OnceLock::new();

pub struct Client {
    pub devices: &'static Devices,
    /// By rank. References have the layout of PJRT's pointers.
    handles: Vec<&'static Device>,
    /// By rank, and then by kind.
    memories: Vec<&'static Memory>,
}

pub struct Device {
    pub rank: Rank,
    name: String,
}

pub struct Memory {
    pub rank: Rank,
    pub kind: MemoryKind,
    name: String,
}

struct Attributes([PJRT_NamedValue; 1]);

// SAFETY: the pointers are to constants that last for ever.
unsafe impl Send for Attributes {}
// SAFETY: as above.
unsafe impl Sync for Attributes {}

const KINDS: usize = MemoryKind::ALL.len();

impl Client {
    fn new(devices: &'static Devices) -> Self {
        let ranks = || (0..devices.count).map(Rank);
        let device = |rank: Rank| &*Box::leak(Box::new(Device { rank, name: format!("Rank(id={})", rank.0) }));
        let memory = |rank: Rank, kind: MemoryKind| {
            &*Box::leak(Box::new(Memory {
                rank,
                kind,
                name: format!("RankMemory(id={}, kind={})", rank.0, kind.name()),
            }))
        };
        let memories = ranks().flat_map(|rank| MemoryKind::ALL.map(|kind| memory(rank, kind))).collect();
        Self { devices, handles: ranks().map(device).collect(), memories }
    }

    /// jaxlib has nothing to pass us before it has made the client.
    pub fn get() -> &'static Self {
        CLIENT.wait()
    }

    pub fn device(&self, rank: Rank) -> *mut PJRT_Device {
        ptr::from_ref(self.handles[rank.0]).cast_mut().cast()
    }

    pub fn memory(&self, rank: Rank, kind: MemoryKind) -> *mut PJRT_Memory {
        ptr::from_ref(self.memories[rank.0 * KINDS + kind as usize]).cast_mut().cast()
    }

    fn local(&self) -> &[&'static Device] {
        &self.handles[self.devices.local.clone()]
    }

    fn memories_of(&self, ranks: Range<usize>) -> (*const *mut PJRT_Memory, usize) {
        handles(&self.memories[ranks.start * KINDS..ranks.end * KINDS])
    }
}

/// # Safety
/// It must be one of the client's devices or descriptions.
pub unsafe fn device<T>(handle: *mut T) -> &'static Device {
    // SAFETY: guaranteed by the caller. Devices last for ever.
    unsafe { &*handle.cast() }
}

/// # Safety
/// It must be one of the client's memories.
pub unsafe fn memory(handle: *mut PJRT_Memory) -> &'static Memory {
    // SAFETY: guaranteed by the caller. Memories last for ever.
    unsafe { &*handle.cast() }
}

fn handles<T, Handle>(objects: &[&T]) -> (*const *mut Handle, usize) {
    (objects.as_ptr().cast(), objects.len())
}

fn look_up(devices: &[&Device], index: i32) -> Result<*mut PJRT_Device> {
    let found = usize::try_from(index).ok().and_then(|index| devices.get(index));
    found.map(|it| Client::get().device(it.rank)).ok_or_else(|| failure(format!("there is no device {index}")))
}

/// # Safety
/// The arguments must be as PJRT describes them.
unsafe fn create(it: &mut PJRT_Client_Create_Args) -> Result {
    let mut ranks_per_process = None;
    // SAFETY: guaranteed by the caller. The type says which member of the union is set.
    unsafe {
        for option in list(it.create_options, it.num_options) {
            if list(option.name.cast::<u8>(), option.name_size) == RANKS_PER_PROCESS {
                let count =
                    if option.type_ == PJRT_NamedValue_kInt64 { option.__bindgen_anon_1.int64_value } else { 0 };
                let count = count.try_into().ok().and_then(NonZeroUsize::new);
                ranks_per_process = Some(count.ok_or_else(|| invalid("ranks_per_process must be a number from 1"))?);
            }
        }
    }
    let devices = Devices::start(|| Ok(Settings { ranks_per_process, ..Settings::from_environment()? }))?;
    it.client = ptr::from_ref(CLIENT.get_or_init(|| Client::new(devices))).cast_mut().cast();
    Ok(())
}

fn describe_memory(it: &mut PJRT_Device_MemoryStats_Args, rank: Rank) -> Result {
    let usage = Client::get().devices.memory(rank)?.usage()?;
    let known = |number: usize| (number as i64, true);
    it.bytes_in_use = usage.in_use as i64;
    (it.peak_bytes_in_use, it.peak_bytes_in_use_is_set) = known(usage.peak);
    (it.num_allocs, it.num_allocs_is_set) = known(usage.allocations);
    (it.largest_alloc_size, it.largest_alloc_size_is_set) = known(usage.largest);
    (it.bytes_limit, it.bytes_limit_is_set) = known(usage.limit);
    (it.pool_bytes, it.pool_bytes_is_set) = known(usage.resident);
    // jaxlib does not clear its arguments.
    (it.bytes_reserved_is_set, it.peak_bytes_reserved_is_set, it.bytes_reservable_limit_is_set) = Default::default();
    (it.largest_free_block_bytes_is_set, it.peak_pool_bytes_is_set) = Default::default();
    Ok(())
}

pub fn serve(api: &mut PJRT_Api, stablehlo_version: [i64; 3]) {
    ATTRIBUTES.get_or_init(|| {
        let (name, name_size) = text("stablehlo_current_version");
        Attributes([PJRT_NamedValue {
            struct_size: size_of::<PJRT_NamedValue>(),
            extension_start: ptr::null_mut(),
            name,
            name_size,
            type_: PJRT_NamedValue_kInt64List,
            __bindgen_anon_1: PJRT_NamedValue__bindgen_ty_1 {
                int64_array_value: Box::leak(Box::new(stablehlo_version)).as_ptr(),
            },
            value_size: stablehlo_version.len(),
        }])
    });
    serve_client(api);
    serve_devices(api);
    serve_memories(api);
}

fn serve_client(api: &mut PJRT_Api) {
    api.PJRT_Plugin_Initialize = query(|_| {});
    api.PJRT_Plugin_Attributes = query(|it: &mut PJRT_Plugin_Attributes_Args| {
        let Attributes(attributes) = ATTRIBUTES.wait();
        (it.attributes, it.num_attributes) = (attributes.as_ptr(), attributes.len());
    });
    // SAFETY: jaxlib keeps to PJRT's rules.
    api.PJRT_Client_Create = entry(|it| unsafe { create(it) });
    api.PJRT_Client_Destroy = query(|_| {});
    api.PJRT_Client_PlatformName =
        query(|it: &mut PJRT_Client_PlatformName_Args| (it.platform_name, it.platform_name_size) = text(PLATFORM));
    api.PJRT_Client_PlatformVersion = query(|it: &mut PJRT_Client_PlatformVersion_Args| {
        (it.platform_version, it.platform_version_size) = text(env!("CARGO_PKG_VERSION"));
    });
    api.PJRT_Client_ProcessIndex = query(|it: &mut PJRT_Client_ProcessIndex_Args| {
        let devices = Client::get().devices;
        it.process_index = devices.process_of(Rank(devices.local.start)) as i32;
    });
    api.PJRT_Client_Devices =
        query(|it: &mut PJRT_Client_Devices_Args| (it.devices, it.num_devices) = handles(&Client::get().handles));
    api.PJRT_Client_AddressableDevices = query(|it: &mut PJRT_Client_AddressableDevices_Args| {
        (it.addressable_devices, it.num_addressable_devices) = handles(Client::get().local());
    });
    api.PJRT_Client_AddressableMemories = query(|it: &mut PJRT_Client_AddressableMemories_Args| {
        (it.addressable_memories, it.num_addressable_memories) =
            Client::get().memories_of(Client::get().devices.local.clone());
    });
    api.PJRT_Client_LookupDevice = entry(|it: &mut PJRT_Client_LookupDevice_Args| {
        look_up(&Client::get().handles, it.id).map(|found| it.device = found)
    });
    api.PJRT_Client_LookupAddressableDevice = entry(|it: &mut PJRT_Client_LookupAddressableDevice_Args| {
        look_up(Client::get().local(), it.local_hardware_id).map(|found| it.addressable_device = found)
    });
}

fn serve_devices(api: &mut PJRT_Api) {
    api.PJRT_Device_GetDescription =
        query(|it: &mut PJRT_Device_GetDescription_Args| it.device_description = it.device.cast());
    api.PJRT_DeviceDescription_Attributes =
        query(|it: &mut PJRT_DeviceDescription_Attributes_Args| it.num_attributes = 0);
    api.PJRT_DeviceDescription_Kind = query(|it: &mut PJRT_DeviceDescription_Kind_Args| {
        (it.device_kind, it.device_kind_size) = text("iree-collectives rank")
    });
    // SAFETY: jaxlib passes only handles that we gave it.
    unsafe {
        api.PJRT_Device_IsAddressable = query(|it: &mut PJRT_Device_IsAddressable_Args| {
            it.is_addressable = Client::get().devices.local.contains(&device(it.device).rank.0);
        });
        api.PJRT_Device_LocalHardwareId = query(|it: &mut PJRT_Device_LocalHardwareId_Args| {
            it.local_hardware_id = (device(it.device).rank.0 % Client::get().devices.local.len()) as i32;
        });
        api.PJRT_Device_AddressableMemories = query(|it: &mut PJRT_Device_AddressableMemories_Args| {
            let Rank(rank) = device(it.device).rank;
            (it.memories, it.num_memories) = Client::get().memories_of(rank..rank + 1);
        });
        api.PJRT_Device_DefaultMemory = query(|it: &mut PJRT_Device_DefaultMemory_Args| {
            it.memory = Client::get().memory(device(it.device).rank, MemoryKind::Device);
        });
        api.PJRT_Device_MemoryStats =
            entry(|it: &mut PJRT_Device_MemoryStats_Args| describe_memory(it, device(it.device).rank));
        api.PJRT_DeviceDescription_Id =
            query(|it: &mut PJRT_DeviceDescription_Id_Args| it.id = device(it.device_description).rank.0 as i32);
        api.PJRT_DeviceDescription_ProcessIndex = query(|it: &mut PJRT_DeviceDescription_ProcessIndex_Args| {
            it.process_index = Client::get().devices.process_of(device(it.device_description).rank) as i32;
        });
        api.PJRT_DeviceDescription_DebugString = query(|it: &mut PJRT_DeviceDescription_DebugString_Args| {
            (it.debug_string, it.debug_string_size) = text(&device(it.device_description).name);
        });
        api.PJRT_DeviceDescription_ToString = query(|it: &mut PJRT_DeviceDescription_ToString_Args| {
            (it.to_string, it.to_string_size) = text(&device(it.device_description).name);
        });
    }
}

fn serve_memories(api: &mut PJRT_Api) {
    // SAFETY: jaxlib passes only handles that we gave it.
    unsafe {
        api.PJRT_Memory_Kind =
            query(|it: &mut PJRT_Memory_Kind_Args| (it.kind, it.kind_size) = text(memory(it.memory).kind.name()));
        api.PJRT_Memory_Kind_Id = query(|it: &mut PJRT_Memory_Kind_Id_Args| it.kind_id = memory(it.memory).kind as i32);
        api.PJRT_Memory_Id = query(|it: &mut PJRT_Memory_Id_Args| {
            let Memory { rank, kind, .. } = memory(it.memory);
            it.id = (rank.0 * KINDS + *kind as usize) as i32;
        });
        api.PJRT_Memory_DebugString = query(|it: &mut PJRT_Memory_DebugString_Args| {
            (it.debug_string, it.debug_string_size) = text(&memory(it.memory).name);
        });
        api.PJRT_Memory_ToString = query(|it: &mut PJRT_Memory_ToString_Args| {
            (it.to_string, it.to_string_size) = text(&memory(it.memory).name);
        });
        api.PJRT_Memory_AddressableByDevices = query(|it: &mut PJRT_Memory_AddressableByDevices_Args| {
            (it.devices, it.num_devices) = handles(&Client::get().handles[memory(it.memory).rank.0..][..1]);
        });
    }
}
