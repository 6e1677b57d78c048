//! A `PJRT_LoadedExecutable` and a `PJRT_Executable` are both counted references to a [`Handle`].

use crate::{
    buffers::raw_buffer,
    convert::{code_of, later_fields, list, text},
    devices::Client,
    entry::{entry, query},
    events::raw_event,
    sys::*,
};
use engine::{Buffer, Compiled, Compiler, Executable, MemoryUse, Result, failure};
use std::{
    ffi::c_char,
    ptr,
    sync::{Arc, OnceLock},
};

static COMPILER: OnceLock<Box<dyn Compiler>> = OnceLock::new();

/// An executable, with the lists that jaxlib borrows.
struct Handle {
    executable: Executable,
    devices: Vec<*mut PJRT_Device>,
    fingerprint: String,
    elements: Vec<PJRT_Buffer_Type>,
    /// Every result's in a row, and how many each has.
    dimensions: Vec<i64>,
    dimension_counts: Vec<usize>,
    memory_kinds: (Vec<*const c_char>, Vec<usize>),
    /// The names, and the values that point to them.
    costs: OnceLock<Result<(Vec<String>, Vec<PJRT_NamedValue>)>>,
}

// SAFETY: the pointers are to constants that last for ever, and to its own names.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    fn new(executable: Executable) -> Self {
        let shapes = &executable.result_shapes;
        Self {
            devices: executable.local.iter().map(|(_, rank)| Client::get().device(*rank)).collect(),
            fingerprint: format!("{:016x}", executable.identity),
            elements: shapes.iter().map(|shape| code_of(shape.element)).collect(),
            dimensions: shapes.iter().flat_map(|shape| shape.dimensions.clone()).collect(),
            dimension_counts: shapes.iter().map(|shape| shape.dimensions.len()).collect(),
            memory_kinds: executable.result_kinds.iter().map(|kind| text(kind.name())).unzip(),
            costs: OnceLock::new(),
            executable,
        }
    }

    fn raw(compiled: Compiled) -> Result<*mut PJRT_LoadedExecutable> {
        let executable = Executable::new(Client::get().devices, compiled)?;
        Ok(Arc::into_raw(Arc::new(Self::new(executable))).cast_mut().cast())
    }

    fn costs(&self) -> Result<&[PJRT_NamedValue]> {
        let named = |(name, float_value): (String, f32)| {
            let (start, name_size) = text(&name);
            let value = PJRT_NamedValue {
                struct_size: size_of::<PJRT_NamedValue>(),
                name: start,
                name_size,
                type_: PJRT_NamedValue_kFloat,
                __bindgen_anon_1: PJRT_NamedValue__bindgen_ty_1 { float_value },
                value_size: 1,
                ..Default::default()
            };
            (name, value)
        };
        // Not under the cell's lock, since it needs the GIL.
        if self.costs.get().is_none() {
            let _ = self.costs.set(self.executable.source.costs().map(|all| all.into_iter().map(named).unzip()));
        }
        self.costs.wait().as_ref().map(|(_, values)| &values[..]).map_err(Clone::clone)
    }
}

/// # Safety
/// The handle must be from [`Handle::raw`], and last for `'a`.
unsafe fn loaded<'a, T>(handle: *mut T) -> &'a Handle {
    // SAFETY: guaranteed by the caller.
    unsafe { &*handle.cast() }
}

/// # Safety
/// The handle must be null, or the last use of one from [`Handle::raw`].
unsafe fn release<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: guaranteed by the caller.
        unsafe { Arc::decrement_strong_count(handle.cast::<Handle>()) };
    }
}

/// # Safety
/// The arguments must be as PJRT describes them.
unsafe fn compile(it: &mut PJRT_Client_Compile_Args) -> Result {
    // SAFETY: guaranteed by the caller.
    let [format, code, options] = unsafe {
        let PJRT_Program { format, format_size, code, code_size, .. } = *it.program;
        [(format, format_size), (code, code_size), (it.compile_options, it.compile_options_size)]
            .map(|(first, length)| list(first.cast::<u8>(), length))
    };
    if format != b"mlir" {
        return Err(failure("the iree_collectives backend compiles StableHLO, and not HLO"));
    }
    Handle::raw(COMPILER.wait().compile(code, options)?).map(|handle| it.executable = handle)
}

/// # Safety
/// As for [`compile`].
unsafe fn serialize(it: &mut PJRT_Executable_Serialize_Args) -> Result {
    unsafe extern "C" fn release(bytes: *mut PJRT_SerializedExecutable) {
        // SAFETY: jaxlib calls this once, with what it was given below.
        drop(unsafe { Box::from_raw(bytes.cast::<Vec<u8>>()) });
    }
    // SAFETY: guaranteed by the caller.
    let bytes = unsafe { loaded(it.executable.cast_mut()) }.executable.source.serialize()?;
    (it.serialized_bytes, it.serialized_bytes_size) = (bytes.as_ptr().cast(), bytes.len());
    it.serialized_executable = Box::into_raw(Box::new(bytes)).cast();
    it.serialized_executable_deleter = Some(release);
    Ok(())
}

/// # Safety
/// As for [`compile`].
unsafe fn deserialize(arguments: *mut PJRT_Executable_DeserializeAndLoad_Args) -> Result {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let options = later_fields::<_, [usize; 2]>(arguments).map(|it| *it).unwrap_or_default();
        let (it, options) = (&mut *arguments, list(ptr::with_exposed_provenance(options[0]), options[1]));
        let serialized = list(it.serialized_executable.cast(), it.serialized_executable_size);
        Handle::raw(COMPILER.wait().deserialize(serialized, options)?).map(|handle| it.loaded_executable = handle)
    }
}

/// # Safety
/// As for [`compile`].
unsafe fn count_memory(arguments: *mut PJRT_Executable_GetCompiledMemoryStats_Args) {
    // SAFETY: guaranteed by the caller.
    let (peak, it) = unsafe { (later_fields::<_, i64>(arguments), &mut *arguments) };
    // SAFETY: as above.
    let MemoryUse { code, arguments, results, shared, temporary } =
        unsafe { loaded(it.executable) }.executable.memory_use();
    *it = PJRT_Executable_GetCompiledMemoryStats_Args {
        struct_size: it.struct_size,
        executable: it.executable,
        generated_code_size_in_bytes: code as i64,
        argument_size_in_bytes: arguments as i64,
        output_size_in_bytes: results as i64,
        alias_size_in_bytes: shared as i64,
        temp_size_in_bytes: temporary as i64,
        ..Default::default()
    };
    peak.into_iter().for_each(|peak| *peak = (arguments + results + temporary - shared) as i64);
}

/// # Safety
/// As for [`compile`].
unsafe fn execute(it: &mut PJRT_LoadedExecutable_Execute_Args) -> Result {
    // SAFETY: guaranteed by the caller. A buffer's handle is a reference to it, and each list has room for the results.
    unsafe {
        let Handle { executable, devices, .. } = loaded(it.executable);
        if !it.execute_device.is_null() && *devices != [it.execute_device] {
            return Err(failure(format!("{} runs only on the devices that it was compiled for", executable.name)));
        }
        let rows = list(it.argument_lists, it.num_devices).iter();
        let arguments = Vec::from_iter(rows.map(|row| list(row.cast::<&Buffer>(), it.num_args)));
        let kept =
            it.options.as_ref().map(|it| list(it.non_donatable_input_indices, it.num_non_donatable_input_indices));
        for (member, (results, event)) in
            executable.launch(&arguments, kept.unwrap_or_default())?.into_iter().enumerate()
        {
            for (index, result) in results.into_iter().enumerate() {
                it.output_lists.add(member).read().add(index).write(raw_buffer(result));
            }
            if !it.device_complete_events.is_null() {
                it.device_complete_events.add(member).write(raw_event(event));
            }
        }
    }
    Ok(())
}

/// The first call asks for the length, and the second for the code.
///
/// # Safety
/// As for [`compile`].
unsafe fn describe(it: &mut PJRT_Executable_OptimizedProgram_Args) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let (program, code) = (&mut *it.program, &loaded(it.executable).executable.description);
        if !program.code.is_null() {
            code.as_ptr().copy_to(program.code.cast(), code.len().min(program.code_size));
        }
        ((program.format, program.format_size), program.code_size) = (text("mlir"), code.len());
    }
}

pub fn serve(api: &mut PJRT_Api, compiler: Box<dyn Compiler>) {
    COMPILER.get_or_init(|| compiler);
    // It is unloaded when it is destroyed.
    api.PJRT_LoadedExecutable_Delete = query(|_| {});
    api.PJRT_LoadedExecutable_IsDeleted = query(|it: &mut PJRT_LoadedExecutable_IsDeleted_Args| it.is_deleted = false);
    // SAFETY: jaxlib passes only handles that we gave it, destroys each once, and keeps to PJRT's rules.
    unsafe {
        api.PJRT_Client_Compile = entry(|it| compile(it));
        api.PJRT_Executable_Serialize = entry(|it| serialize(it));
        api.PJRT_Executable_DeserializeAndLoad = entry(|it| deserialize(it));
        api.PJRT_Executable_GetCompiledMemoryStats = query(|it| count_memory(it));
        api.PJRT_Executable_SizeOfGeneratedCodeInBytes =
            query(|it: &mut PJRT_Executable_SizeOfGeneratedCodeInBytes_Args| {
                it.size_in_bytes = loaded(it.executable).executable.memory_use().code as i64;
            });
        api.PJRT_Executable_GetCostAnalysis = entry(|it: &mut PJRT_Executable_GetCostAnalysis_Args| {
            loaded(it.executable)
                .costs()
                .map(|costs| (it.properties, it.num_properties) = (costs.as_ptr(), costs.len()))
        });
        api.PJRT_LoadedExecutable_Execute = entry(|it| execute(it));
        api.PJRT_Executable_OptimizedProgram = query(|it| describe(it));
        api.PJRT_LoadedExecutable_Destroy = query(|it: &mut PJRT_LoadedExecutable_Destroy_Args| release(it.executable));
        api.PJRT_Executable_Destroy = query(|it: &mut PJRT_Executable_Destroy_Args| release(it.executable));
        api.PJRT_LoadedExecutable_GetExecutable = query(|it: &mut PJRT_LoadedExecutable_GetExecutable_Args| {
            Arc::increment_strong_count(it.loaded_executable.cast::<Handle>());
            it.executable = it.loaded_executable.cast();
        });
        api.PJRT_LoadedExecutable_AddressableDevices =
            query(|it: &mut PJRT_LoadedExecutable_AddressableDevices_Args| {
                let devices = &loaded(it.executable).devices;
                (it.addressable_devices, it.num_addressable_devices) = (devices.as_ptr(), devices.len());
            });
        api.PJRT_Executable_Name = query(|it: &mut PJRT_Executable_Name_Args| {
            (it.executable_name, it.executable_name_size) = text(&loaded(it.executable).executable.name);
        });
        api.PJRT_Executable_Fingerprint = query(|it: &mut PJRT_Executable_Fingerprint_Args| {
            (it.executable_fingerprint, it.executable_fingerprint_size) = text(&loaded(it.executable).fingerprint);
        });
        api.PJRT_Executable_NumReplicas = query(|it: &mut PJRT_Executable_NumReplicas_Args| {
            it.num_replicas = loaded(it.executable).executable.replicas;
        });
        api.PJRT_Executable_NumPartitions = query(|it: &mut PJRT_Executable_NumPartitions_Args| {
            let executable = &loaded(it.executable).executable;
            it.num_partitions = executable.members.len() / executable.replicas;
        });
        api.PJRT_Executable_NumOutputs =
            query(|it: &mut PJRT_Executable_NumOutputs_Args| it.num_outputs = loaded(it.executable).elements.len());
        api.PJRT_Executable_OutputElementTypes = query(|it: &mut PJRT_Executable_OutputElementTypes_Args| {
            let elements = &loaded(it.executable).elements;
            (it.output_types, it.num_output_types) = (elements.as_ptr().cast_mut(), elements.len());
        });
        api.PJRT_Executable_OutputDimensions = query(|it: &mut PJRT_Executable_OutputDimensions_Args| {
            let Handle { dimensions, dimension_counts: counts, .. } = loaded(it.executable);
            (it.dims, it.dim_sizes, it.num_outputs) = (dimensions.as_ptr(), counts.as_ptr(), counts.len());
        });
        api.PJRT_Executable_OutputMemoryKinds = query(|it: &mut PJRT_Executable_OutputMemoryKinds_Args| {
            let (kinds, lengths) = &loaded(it.executable).memory_kinds;
            (it.memory_kinds, it.memory_kind_sizes, it.num_outputs) = (kinds.as_ptr(), lengths.as_ptr(), kinds.len());
        });
    }
}
