//! Turns each kernel's placeholder into a dispatch of an executable that only calls an import.

use super::{
    kernel::{PLACEHOLDER, call_of},
    unknown,
};
use crate::{
    ir::{Builder, Op, Region, Result, Shaped, Size, Value},
    targets::Targets,
};
use manifest::{Kernel, KernelCall, Stored};
use melior::ir::{Type, ValueLike};
use std::collections::HashMap;

const MAX_WORKGROUPS: usize = 64;
/// Less work than this is not worth waking a worker for.
const ELEMENTS_PER_WORKGROUP: usize = 1 << 13;
const PRODUCTS_PER_WORKGROUP: usize = 1 << 19;

/// All that an executable depends on, so that equal calls share one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Executable {
    import: String,
    /// Of the operands, then the results. A dynamic length is an operand of the dispatch.
    shapes: Vec<Vec<Option<usize>>>,
    /// How many tensors are operands of the dispatch, as an array that is changed in place is too.
    operands: usize,
    workgroups: usize,
    /// Whether there are no more workgroups than workers, since each repeats some of the work.
    follows_workers: bool,
}

pub fn lower_kernel_calls(module: Op, targets: &Targets, stored: &mut Stored) -> Result {
    let mut symbols: HashMap<Executable, String> = HashMap::new();
    let top_level = module.blocks()[0].ops();
    for op in module.find_all(PLACEHOLDER) {
        let mut call = call_of(op).ok_or_else(|| op.bug())?;
        if let Some(other) = targets.backends().into_iter().find(|backend| *backend != "llvm-cpu") {
            let name = call.kernel.name();
            return Err(op.error(format!(
                "calls the kernel {name}, which {other} cannot; name that target on the command line, as --FLAG={other}"
            )));
        }
        let tensors = [&op.operands()[..call.operands.len()], &op.results()].concat();
        for (declared, actual) in call.operands.iter_mut().chain(&mut call.results).zip(&tensors) {
            declared.element = Shaped::of(*actual).follow_demotion(declared.element);
        }
        let shapes: Vec<_> = tensors.iter().map(|tensor| Shaped::of(*tensor).shape).collect();
        let operands = call.operands.len() + usize::from(call.kernel.is_in_place());
        let (workgroups, follows_workers) = (workgroups(&call, &shapes), matches!(call.kernel, Kernel::Product(_)));
        let executable = Executable { import: call.import_name(), operands, workgroups, follows_workers, shapes };
        let count = top_level.len() + symbols.len();
        let symbol = symbols.entry(executable.clone()).or_insert_with(|| {
            let symbol = format!("kernel_{count}_{}", call.kernel.name());
            declare(Builder::before(module.blocks()[0].ops()[0]).at_location(op.location()), &symbol, &executable);
            symbol
        });
        op.replace_with(&dispatch(op, &call, symbol, follows_workers));
        stored.kernels.insert(executable.import);
    }
    Ok(())
}

fn workgroups(call: &KernelCall, shapes: &[Vec<Option<usize>>]) -> usize {
    let count = |shape: &[Option<usize>]| {
        shape.iter().fold(1, |it: usize, length| it.saturating_mul(length.unwrap_or(1 << 10)))
    };
    if matches!(call.kernel, Kernel::Product(_)) {
        // For a matrix product this is the number of multiplications.
        let work = shapes.iter().map(|shape| count(shape) as f64).product::<f64>().sqrt() as usize;
        let read = count(&shapes[0]).max(count(&shapes[1]));
        return (work / PRODUCTS_PER_WORKGROUP).max(read / (8 * ELEMENTS_PER_WORKGROUP)).clamp(1, MAX_WORKGROUPS);
    }
    let Some(axes) = call.batch_axes else { return 1 };
    let batched = || shapes.iter().enumerate().filter(|(index, _)| Some(*index) != call.shared_operand).map(|it| it.1);
    let cost = if matches!(call.kernel, Kernel::Linalg(_)) { 64 } else { 1 };
    let work = batched().map(|shape| count(shape)).max().unwrap_or(0).saturating_mul(cost);
    let batch = batched().next().map_or(1, |shape| count(&shape[..axes]));
    (work / ELEMENTS_PER_WORKGROUP).min(batch).clamp(1, MAX_WORKGROUPS)
}

/// IREE cannot bind a tensor without elements.
fn is_bound(shape: &[Option<usize>]) -> bool {
    !shape.contains(&Some(0))
}

/// The dispatch's operands are the bound tensors, then every dynamic length, then an [unknown] zero. Without that,
/// IREE would run a dispatch of constants in the compiler, where there are no kernels.
fn dispatch<'c>(op: Op<'c>, call: &KernelCall, symbol: &str, follows_workers: bool) -> Vec<Value<'c>> {
    let (builder, mut operands) = (Builder::before(op), op.operands());
    let result_lengths = operands.split_off(call.operands.len() + usize::from(call.kernel.is_in_place()));
    let lengths_of = |tensors: &[Value<'c>]| -> Vec<Value<'c>> {
        tensors.iter().flat_map(|tensor| Size::dynamic_values(&builder.sizes_of(*tensor))).collect()
    };
    let mut remaining = result_lengths.iter().copied();
    let results = op.results().into_iter().map(|result| {
        let dynamic = Shaped::of(result).shape.iter().filter(|length| length.is_none()).count();
        (result, remaining.by_ref().take(dynamic).collect::<Vec<_>>())
    });
    let results: Vec<_> = results.collect();
    let has_elements = |tensor: &Value| is_bound(&Shaped::of(*tensor).shape);
    let bound: Vec<Value> = operands.iter().copied().filter(has_elements).collect();
    let (types, bound_lengths): (Vec<Type>, Vec<_>) = results
        .iter()
        .filter(|it| has_elements(&it.0))
        .map(|(result, lengths)| (result.r#type(), lengths.clone()))
        .unzip();

    let unknown = unknown::zero(builder);
    if call.kernel.is_in_place() {
        // IREE would move an earlier read of the array past the update, but moves nothing past a barrier.
        builder.opaque(unknown);
    }
    let arguments = [&bound[..], &lengths_of(&operands[..call.operands.len()]), &result_lengths, &[unknown]].concat();
    let tied = |index| if call.kernel.is_in_place() && index == 0 { bound.len() as i64 - 1 } else { -1 };
    let tied: Vec<String> = (0..types.len()).map(|index| format!("{} : index", tied(index))).collect();
    let workload = Vec::from_iter(follows_workers.then(|| unknown::workers(builder)));
    let dispatch = || {
        let op = builder.op("flow.dispatch", &[]).segments(&[
            &workload,
            &arguments,
            &lengths_of(&bound),
            &bound_lengths.concat(),
        ]);
        op.attr("entry_points", format!("[@{symbol}::@{symbol}]"))
            .attr("tied_operands", format!("[{}]", tied.join(", ")))
    };
    let mut computed = if types.is_empty() { Vec::new() } else { dispatch().insert(&types).results() }.into_iter();
    let result = |(result, lengths): &(Value<'c>, Vec<Value<'c>>)| match has_elements(result) {
        true => computed.next().expect("there is one for each"),
        false => builder.op("tensor.empty", lengths).value(result.r#type()),
    };
    results.iter().map(result).collect()
}

fn declare(builder: Builder, symbol: &str, executable: &Executable) {
    let contents = builder.build_region(&[], |builder, _| {
        let export =
            builder.op("stream.executable.export", &[]).string("sym_name", symbol).symbol("function_ref", symbol);
        let workload = Vec::from_iter(executable.follows_workers.then(|| builder.parse_type("index")));
        let workgroup_count = builder.build_region(&workload, |builder, workers| {
            let [most, one] = [executable.workgroups, 1].map(|it| builder.constant(it, "index"));
            let count = workers
                .first()
                .map_or(most, |workers| builder.op("arith.minui", &[*workers, most]).value(most.r#type()));
            builder.op("stream.return", &[count, one, one]).insert(&[]);
        });
        export.regions(vec![workgroup_count]).insert(&[]);
        let functions = builder.build_region(&[], |builder, _| define_entry(builder, symbol, executable));
        builder.op("builtin.module", &[]).regions(vec![functions]).insert(&[]);
        builder.op("stream.executable.end", &[]).insert(&[]);
    });
    let op = builder.op("stream.executable", &[]).string("sym_name", symbol).string("sym_visibility", "private");
    op.regions(vec![contents]).insert(&[]);
}

/// The function that lists the import's arguments, in the order that [`KernelCall`] documents.
fn define_entry<'c>(builder: Builder<'c>, name: &str, Executable { import, shapes, operands, .. }: &Executable) {
    let [index, binding, bytes, base] =
        ["index", "!stream.binding", "memref<1xi8>", "memref<i8>"].map(|it| builder.parse_type(it));
    let bindings = |shapes: &[Vec<Option<usize>>]| vec![binding; shapes.iter().filter(|shape| is_bound(shape)).count()];
    let (read, written) = (bindings(&shapes[..*operands]), bindings(&shapes[*operands..]));
    let words = vec![index; shapes.iter().flatten().filter(|length| length.is_none()).count()];
    let parameters = [read, words, vec![builder.parse_type("i32")], written].concat();
    let mut import_types = Vec::new();

    let body = builder.build_region(&parameters, |builder, parameters| {
        let (bindings, lengths): (Vec<Value>, Vec<Value>) = parameters.iter().partition(|it| it.r#type() == binding);
        let address = |binding: &Value<'c>| {
            let buffer = builder.op("stream.binding.subspan", &[*binding, builder.constant(0, "index")]).value(bytes);
            builder
                .op("iree_codegen.extract_strided_metadata", &[buffer])
                .insert(&[base, index, index, index])
                .results()
        };
        let addresses: Vec<Vec<Value>> = bindings.iter().map(address).collect();
        let (mut bound, mut lengths) = (addresses.iter(), lengths.into_iter());
        let ask = |what| builder.op(&format!("stream.dispatch.workgroup.{what}"), &[]).attr("dimension", "0 : index");
        let mut arguments = vec![ask("id").value(index), ask("count").value(index)];
        for shape in shapes {
            // Any address will do for a tensor without elements.
            let address = if is_bound(shape) { bound.next() } else { addresses.first() };
            arguments.extend(address.into_iter().flat_map(|address| &address[..2]));
            let length =
                |length: &Option<usize>| length.map(|it| builder.constant(it, "index")).or_else(|| lengths.next());
            arguments.extend(shape.iter().filter_map(length));
        }
        import_types = arguments.iter().map(ValueLike::r#type).collect();
        builder.op("func.call", &arguments).symbol("callee", import).insert(&[]);
        builder.op("func.return", &[]).insert(&[]);
    });
    let declaration = builder.function_op(import, &import_types).string("sym_visibility", "private");
    declaration.attr("llvm.bareptr", true).regions(vec![Region::empty()]).insert(&[]);
    builder.function_op(name, &parameters).regions(vec![body]).insert(&[]);
}
