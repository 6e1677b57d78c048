//! Drives the table as jaxlib would, with a compiler whose every program reverses four bytes.

use crate::{convert::list, sys::*};
use engine::{
    Body, Compiled, Compiler, Element, HostBytes, HostFunction, Port, Result, Source, Successor, View, failure,
};
use hal::{ElementType, Rank};
use std::{ffi::c_void, ptr, sync::Arc};

struct Reversal;

impl HostFunction for Reversal {
    fn call(&self, arguments: Vec<View>) -> Result<Vec<HostBytes>> {
        Ok(vec![Box::new(Vec::from_iter(arguments[0].bytes().iter().rev().copied()))])
    }
}

impl Compiler for Reversal {
    fn compile(&self, code: &[u8], _: &[u8]) -> Result<Compiled> {
        let ports = vec![Port::Array(Element::Whole(ElementType::U8), vec![4])];
        let compiled = Compiled {
            name: "reversal".into(),
            members: vec![Rank(0)],
            replicas: 1,
            arguments: ports.clone(),
            results: ports,
            result_kinds: Vec::new(),
            donated: Vec::new(),
            description: Vec::new(),
            identity: 1,
            source: Box::new(Self),
            body: Body::Host {
                functions: vec![Arc::new(Self)],
                is_replicated: false,
                gathered: Vec::new(),
                successor: Successor { after_calls: u64::MAX, compile: Box::new(|| Err(failure("it has no module"))) },
            },
        };
        if code.is_empty() { Err(failure("the program is empty")) } else { Ok(compiled) }
    }

    fn deserialize(&self, serialized: &[u8], options: &[u8]) -> Result<Compiled> {
        self.compile(serialized, options)
    }
}

impl Source for Reversal {
    fn costs(&self) -> Result<Vec<(String, f32)>> {
        Ok(vec![("bytes accessed".into(), 8.0)])
    }

    fn serialize(&self) -> Result<Vec<u8>> {
        Ok(b"reversal".to_vec())
    }
}

fn api() -> &'static PJRT_Api {
    // SAFETY: the table lasts for ever.
    unsafe { &*crate::api(Box::new(Reversal), [1, 2, 3]).cast() }
}

type Outcome<A> = std::result::Result<A, (PJRT_Error_Code, String)>;

/// Gives the arguments back as the function has filled them.
fn call<A>(function: Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>, mut arguments: A) -> Outcome<A> {
    // SAFETY: the tests pass only what PJRT allows, and the error is used no more once it is destroyed.
    unsafe {
        let error = function.unwrap()(&mut arguments);
        if error.is_null() {
            return Ok(arguments);
        }
        let code = call(api().PJRT_Error_GetCode, PJRT_Error_GetCode_Args { error, ..Default::default() })?.code;
        let mut described = PJRT_Error_Message_Args { error, ..Default::default() };
        api().PJRT_Error_Message.unwrap()(&mut described);
        let message = String::from_utf8_lossy(list(described.message.cast(), described.message_size)).into();
        api().PJRT_Error_Destroy.unwrap()(&mut PJRT_Error_Destroy_Args { error, ..Default::default() });
        Err((code, message))
    }
}

macro_rules! call {
    ($function:ident, $arguments:ident { $($field:ident $(: $value:expr)?),* }) => {
        call(api().$function, $arguments { $($field $(: $value)?,)* ..Default::default() })
    };
}

fn device() -> *mut PJRT_Device {
    let client = call!(PJRT_Client_Create, PJRT_Client_Create_Args {}).unwrap().client;
    call!(PJRT_Client_LookupDevice, PJRT_Client_LookupDevice_Args { client, id: 0 }).unwrap().device
}

fn upload(bytes: &[u8], length: i64, stride: i64) -> Outcome<*mut PJRT_Buffer> {
    let (data, type_) = (bytes.as_ptr().cast(), PJRT_Buffer_Type_U8);
    let arguments = PJRT_Client_BufferFromHostBuffer_Args {
        data,
        type_,
        dims: &length,
        num_dims: 1,
        byte_strides: &stride,
        num_byte_strides: 1,
        device: device(),
        ..Default::default()
    };
    call(api().PJRT_Client_BufferFromHostBuffer, arguments).map(|it| it.buffer)
}

fn compile(code: &str) -> Outcome<*mut PJRT_LoadedExecutable> {
    let (code, code_size, format) = (code.as_ptr().cast_mut().cast(), code.len(), c"mlir".as_ptr());
    let program = PJRT_Program { code, code_size, format, format_size: 4, ..Default::default() };
    device();
    call!(PJRT_Client_Compile, PJRT_Client_Compile_Args { program: &program }).map(|it| it.executable)
}

fn execute(argument: *mut PJRT_Buffer) -> Outcome<[u8; 4]> {
    let (mut result, mut bytes) = (ptr::null_mut(), [0u8; 4]);
    let (arguments, results) = (&raw const argument, &raw mut result);
    let arguments = PJRT_LoadedExecutable_Execute_Args {
        executable: compile("reverse")?,
        argument_lists: &arguments,
        num_devices: 1,
        num_args: 1,
        output_lists: &results,
        ..Default::default()
    };
    call(api().PJRT_LoadedExecutable_Execute, arguments)?;
    let target = bytes.as_mut_ptr().cast();
    let event =
        call!(PJRT_Buffer_ToHostBuffer, PJRT_Buffer_ToHostBuffer_Args { src: result, dst: target, dst_size: 4 })?.event;
    call!(PJRT_Event_Await, PJRT_Event_Await_Args { event }).map(|_| bytes)
}

#[test]
fn a_strided_array_goes_through_a_program() {
    assert_eq!(execute(upload(&[1, 0, 2, 0, 3, 0, 4], 4, 2).unwrap()), Ok([4, 3, 2, 1]));
}

#[test]
fn errors_have_their_codes_and_messages() {
    assert_eq!(compile(""), Err((PJRT_Error_Code_ABORTED, "the program is empty".into())));
    assert_eq!(upload(&[0], 1 << 50, 0).unwrap_err().0, PJRT_Error_Code_RESOURCE_EXHAUSTED);
    let (_, message) = execute(upload(&[0], 3, 0).unwrap()).unwrap_err();
    assert_eq!(message, "argument 0 of reversal is tensor<3xui8>, expected tensor<4xui8>");
    let unknown = call!(PJRT_TopologyDescription_Create, PJRT_TopologyDescription_Create_Args {});
    assert_eq!(unknown.unwrap_err().0, PJRT_Error_Code_UNIMPLEMENTED);
}

#[test]
fn the_plugin_says_which_stablehlo_it_reads() {
    let found = call!(PJRT_Plugin_Attributes, PJRT_Plugin_Attributes_Args {}).unwrap();
    // SAFETY: the attribute lasts for ever, and is a list.
    let (name, version) = unsafe {
        let it = &list(found.attributes, found.num_attributes)[0];
        (list(it.name.cast::<u8>(), it.name_size), list(it.__bindgen_anon_1.int64_array_value, it.value_size))
    };
    assert_eq!((name, version), (&b"stablehlo_current_version"[..], &[1, 2, 3][..]));
}

#[test]
fn borrowed_bytes_are_given_back_after_the_last_loan() {
    #[repr(align(64))]
    struct Aligned([u8; 4]);
    unsafe extern "C" fn release(_: *mut c_void, is_released: *mut c_void) {
        // SAFETY: the test passes a flag of its own.
        unsafe { *is_released.cast() = true };
    }
    let (mut bytes, mut flag) = (Aligned([1, 2, 3, 4]), false);
    let (start, is_released) = (bytes.0.as_mut_ptr().cast(), &raw mut flag);
    let arguments = PJRT_Client_CreateViewOfDeviceBuffer_Args {
        device_buffer_ptr: start,
        dims: &4,
        num_dims: 1,
        element_type: PJRT_Buffer_Type_U8,
        device: device(),
        on_delete_callback: Some(release),
        on_delete_callback_arg: is_released.cast(),
        ..Default::default()
    };
    let buffer = call(api().PJRT_Client_CreateViewOfDeviceBuffer, arguments).unwrap().buffer;
    assert_eq!(execute(buffer), Ok([4, 3, 2, 1]));
    call!(PJRT_Buffer_IncreaseExternalReferenceCount, PJRT_Buffer_IncreaseExternalReferenceCount_Args { buffer })
        .unwrap();
    call!(PJRT_Buffer_Delete, PJRT_Buffer_Delete_Args { buffer }).unwrap();
    let lent = call!(PJRT_Buffer_UnsafePointer, PJRT_Buffer_UnsafePointer_Args { buffer }).unwrap();
    // SAFETY: only this thread uses the flag.
    let is_released = || unsafe { *is_released };
    assert_eq!((lent.buffer_pointer, is_released()), (start.addr(), false));
    call!(PJRT_Buffer_DecreaseExternalReferenceCount, PJRT_Buffer_DecreaseExternalReferenceCount_Args { buffer })
        .unwrap();
    assert!(is_released());
}
