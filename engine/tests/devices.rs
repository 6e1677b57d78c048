//! The devices, with functions of the host's in place of compiled modules. They are the process's, so the tests share them.

use hal::{ElementType, Rank};
use iree_collectives_engine::*;
use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, OnceLock, mpsc},
};

struct Function<F>(F);

impl<F: Fn(Vec<u8>) -> Result<Vec<u8>> + Send + Sync> HostFunction for Function<F> {
    fn call(&self, arguments: Vec<View>) -> Result<Vec<HostBytes>> {
        Ok(vec![Box::new(self.0(arguments[0].bytes().into())?)])
    }
}

fn devices() -> &'static Devices {
    Devices::start(|| Ok(Settings { ranks: NonZeroUsize::new(2), ..Settings::default() })).unwrap()
}

const BYTE: Element = Element::Whole(ElementType::U8);

struct Unknown;

impl Source for Unknown {
    fn costs(&self) -> Result<Vec<(String, f32)>> {
        Ok(Vec::new())
    }

    fn serialize(&self) -> Result<Vec<u8>> {
        Err(failure("it is a closure"))
    }
}

/// From one byte to one byte on each device. One that `gathers` gets both devices' bytes, and is always queued.
fn program(gathers: bool, work: impl Fn(Vec<u8>) -> Result<Vec<u8>> + Send + Sync + 'static) -> Executable {
    let (function, byte) = (Arc::new(Function(work)) as Arc<dyn HostFunction>, Port::Array(BYTE, vec![1]));
    let compiled = Compiled {
        name: "work".into(),
        members: vec![Rank(0), Rank(1)],
        replicas: 1,
        arguments: vec![byte.clone()],
        results: vec![byte],
        result_kinds: Vec::new(),
        donated: vec![0],
        description: Vec::new(),
        identity: 1,
        source: Box::new(Unknown),
        body: Body::Host {
            successor: Successor { after_calls: u64::MAX, compile: Box::new(|| Err(failure("it has no module"))) },
            functions: vec![function; 2],
            is_replicated: false,
            gathered: Vec::from_iter(gathers.then_some(0)),
        },
    };
    Executable::new(devices(), compiled).unwrap()
}

fn sum() -> Executable {
    program(true, |bytes| Ok(vec![bytes.iter().sum()]))
}

fn upload(bytes: [u8; 2]) -> Vec<Buffer> {
    let tensor = |device: usize| devices().memory(Rank(device)).unwrap().copy(ElementType::U8, &[1], &[bytes[device]]);
    (0..2).map(|device| Buffer::of(devices(), Rank(device), Shape::new(BYTE, &[1]), tensor(device).unwrap())).collect()
}

/// Donates nothing.
fn call(program: &Executable, arguments: &[Buffer]) -> Result<Vec<Buffer>> {
    Ok(program.launch(&[&[&arguments[0]], &[&arguments[1]]], &[0])?.into_iter().flat_map(|it| it.0).collect())
}

fn download(buffer: &Buffer) -> Result<u8> {
    let (sender, receiver) = mpsc::channel();
    buffer.read(move |bytes| sender.send(bytes[0]).unwrap())?.wait()?;
    Ok(receiver.recv().unwrap())
}

#[test]
fn a_call_returns_before_it_has_run_and_later_ones_follow_it() {
    let may_go_on = Arc::new(OnceLock::new());
    let waited = may_go_on.clone();
    let held = call(&program(true, move |bytes| Ok(vec![bytes[1] + waited.wait()])), &upload([1, 2])).unwrap();
    let later = call(&sum(), &held).unwrap();
    assert!(!later[0].ready().unwrap().is_settled());
    may_go_on.set(10).unwrap();
    assert_eq!(download(&later[1]).unwrap(), 24);
}

#[test]
fn a_failure_reaches_only_what_is_made_from_it() {
    let failed = call(&program(false, |_| Err(failure("out of memory: no more"))), &upload([1, 2])).unwrap();
    let reason = download(&call(&program(false, Ok), &failed).unwrap()[0]).unwrap_err();
    assert_eq!((reason.kind, &*reason.message), (Kind::OutOfMemory, "out of memory: no more"));
    assert_eq!(download(&call(&sum(), &upload([1, 2])).unwrap()[0]).unwrap(), 3);
}

#[test]
fn a_host_function_may_call_the_ranks_that_it_holds_up() {
    let nested = program(true, |_| Ok(vec![download(&call(&sum(), &upload([3, 4]))?[0])?]));
    assert_eq!(download(&call(&nested, &upload([0, 0])).unwrap()[1]).unwrap(), 7);
}

#[test]
fn a_host_function_cannot_wait_for_its_own_result() {
    let own = Arc::new(OnceLock::<Vec<Buffer>>::new());
    let awaited = own.clone();
    let results = call(&program(true, move |_| Ok(vec![download(&awaited.wait()[0])?])), &upload([0, 0])).unwrap();
    let reason = download(&own.get_or_init(|| results)[0]).unwrap_err();
    assert!(reason.message.contains("its own call or a later one"), "{reason}");
}

#[test]
fn a_donated_array_is_gone_but_for_its_loans() {
    let (arguments, seen) = (upload([5, 6]), Arc::new(Mutex::new(Vec::new())));
    arguments[0].begin_loan().unwrap();
    let (address, log) = (arguments[0].address().unwrap(), seen.clone());
    let note = program(false, move |bytes| {
        log.lock().unwrap().push(bytes[0]);
        Ok(bytes)
    });
    note.launch(&[&[&arguments[0]], &[&arguments[1]]], &[]).unwrap();
    let _later = upload([7, 7]);
    // SAFETY: the loan has not ended.
    assert_eq!((unsafe { *address }, &seen.lock().unwrap()[..]), (5, &[5, 6][..]));
    assert!(download(&arguments[0]).unwrap_err().message.contains("donated"));
}

#[test]
fn a_copy_has_its_own_address_on_any_device() {
    let source = upload([5, 6]).swap_remove(0);
    for copy in [0, 1].map(|device| source.copy_to(Rank(device)).unwrap()) {
        assert_ne!(copy.address().unwrap(), source.address().unwrap());
        assert_eq!(download(&copy).unwrap(), 5);
    }
}
