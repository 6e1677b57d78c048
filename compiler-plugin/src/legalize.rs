//! Rewrites ordinary ops, so that IREE computes what the StableHLO spec and JAX's CPU backend do.
//!
//! A rewrite gives simpler StableHLO, or calls a [`kernel`] of the runtime. Native code needs the [`expansions`], and
//! IREE's own pipeline the [`cures`] too. This knows nothing of collectives.

// Each paragraph imports only from those above it.
mod aliasing;
mod contraction;
mod donations;
mod kernel;
mod origin;
mod refusals;
mod regions;
mod saturation;
mod unknown;
mod windows;

mod cures;
mod dispatch;
mod expansions;

mod speed;

use crate::{
    ir::{Module, Op, Result, Rewrite},
    settings::Settings,
    stored_manifest, targets,
};
use cures::*;
use expansions::*;
use manifest::Stored;
use speed::*;

pub use gamma::function_of as gamma_function;
pub use kernel::{PLACEHOLDER as KERNEL_PLACEHOLDER, call_of as kernel_call_of};
pub use origin::DROPS_WHOLE_WINDOWS;
pub use product::{loops_of as product_loops, transpose_of as transpose_of_product};
pub use rng::SEED;
pub use windows::{Window, windows_of};

const INLINE: &str = "inline{default-pipeline=},symbol-dce";
/// IREE does this too, but its last `cse` can then leave a reordering to the conversion, which does that wrongly.
const SIMPLIFY: &str =
    "func.func(canonicalize,iree-stablehlo-canonicalize),iree-stablehlo-to-stablehlo-preprocessing,cse";

/// Where two apply to one op, the earlier goes first.
const WITH_KERNELS: &[Rewrite] = &[
    column_sum::REWRITE,
    fft::REWRITE,
    gather::REWRITE,
    lapack::REWRITE,
    linear_algebra::REWRITE,
    map::REWRITE,
    math::REWRITE,
    reduce::REWRITE,
    reverse::REWRITE,
    scan::REWRITE,
    scatter::REWRITE,
    select_and_scatter::REWRITE,
    sort::REWRITE,
    sorting_network::REWRITE,
    update_slice::REWRITE,
];

const FOR_ANY_TARGET: &[Rewrite] = &[
    bitcast::REWRITE,
    booleans::REWRITE,
    broadcast::REWRITE,
    complex_fill::FROM_PARTS,
    dot::REWRITE,
    convolution::REWRITE,
    dynamic_slice::REWRITE,
    float_to_integer::REWRITE,
    integer_power::REWRITE,
    interior_padding::REWRITE,
    long_sum::REWRITE,
    skipped_padding::REWRITE,
    reduce_window::REWRITE,
    tiny_floats::REWRITE,
    widening::REWRITE,
];

/// `make test-cures` leaves out each cure in turn, by the name of its file, to see whether IREE still needs it.
fn is_left_out(name: &str) -> bool {
    std::env::var("IREE_COLLECTIVES_WITHOUT").is_ok_and(|names| names.split(',').any(|it| it == name))
}

fn cure(module: &Module, name: &str, step: impl FnOnce(Op)) {
    if !is_left_out(name) {
        step(module.op());
    }
}

fn rewrite(module: &mut Module, rewrites: &[Rewrite]) -> Result {
    let is_kept = |it: &Rewrite| !it.home.rsplit("::").next().is_some_and(is_left_out);
    module.rewrite(&Vec::from_iter(rewrites.iter().copied().filter(is_kept)))
}

/// Leaves only StableHLO's own ops, in functions without calls, on whole bytes.
fn expand(module: &mut Module, has_kernels: bool, for_pipeline: &[Rewrite]) -> Result {
    origin::mark_ops_from_jax(module.op());
    rewrite(
        module,
        &[tuples::REWRITE, xla_ops::REWRITE, composite::REWRITE, hyperbolic::REWRITE, batch_norm::REWRITE],
    )?;
    if has_kernels {
        rewrite(module, &[top_k::REWRITE, gamma::AS_CALLS])?;
    }
    rewrite(module, for_pipeline)?;
    // A kernel's placeholder keeps its function from being inlined, and equal calls from being merged.
    module.run(&format!("{INLINE},func.func(chlo-legalize-to-stablehlo,cse)"))?;
    rewrite(module, &[sub_byte::CANCEL, sub_byte::WIDEN, masks::REWRITE, base_two::REWRITE, philox::REWRITE])
}

pub fn for_native_code(module: &mut Module, stored: &mut Stored) -> Result {
    donations::record(module.op(), stored);
    expand(module, true, &[])?;
    rewrite(module, &[complex_product::REWRITE, dequantization::REWRITE, polyphase::REWRITE])?;
    rewrite(
        module,
        &[
            convolution::REWRITE,
            dot::REWRITE,
            fft::REWRITE,
            integer_power::REWRITE,
            lapack::REWRITE,
            linear_algebra::REWRITE,
            philox::REWRITE,
            rng::REWRITE,
            scan::REWRITE,
            skipped_padding::REWRITE,
            select_and_scatter::REWRITE,
            sort::REWRITE,
            sorting_network::REWRITE,
        ],
    )?;
    rewrite(module, &[product::REWRITE])
}

/// Runs on StableHLO.
pub fn before_conversion(module: &mut Module) -> Result {
    let Some(mut stored) = stored_manifest::load(module.op())? else { return Ok(()) };
    donations::record(module.op(), &mut stored);
    stored_manifest::store(module.op(), &stored);

    let (origins, has_kernels) = (
        refusals::Origins::of(module.op()),
        Settings::get(module.op())?.targets.backends().iter().all(|it| *it == "llvm-cpu"),
    );
    expand(module, has_kernels, &[gamma::AS_CHLO])?;
    rewrite(module, &[if has_kernels { WITH_KERNELS } else { &[] }, FOR_ANY_TARGET].concat())?;
    if has_kernels {
        rewrite(module, &[product::REWRITE])?;
        rewrite(module, &[double_sum::REWRITE])?;
    }
    rewrite(module, &[equal_products::REWRITE, fold_order::REWRITE, narrow_rounding::REWRITE])?;
    refusals::check(module.op())?;
    origins.explain_later_errors(module.op());
    module.run(SIMPLIFY)?;
    Ok(())
}

/// Runs on what IREE has made of that, when element types are final and the targets are known.
pub fn after_conversion(module: &mut Module) -> Result {
    let Some(mut stored) = stored_manifest::load(module.op())? else { return Ok(()) };
    let targets = targets::Targets::of(module.op());
    let has_kernels = targets.backends() == ["llvm-cpu"];
    // It looks for placeholders, which the next step replaces.
    cure(module, "splat_operands", splat_operands::store_in_globals);
    dispatch::lower_kernel_calls(module.op(), &targets, &mut stored)?;
    unknown::declare(module.op())?;
    // Placeholders kept IREE from inlining into its entry wrappers, which its later passes count on.
    module.run("inline,symbol-dce,cse")?;

    // Fills and paddings, after the last `cse`, which would join them again.
    rewrite(module, &[complex_fill::OBSCURE])?;
    cure(module, "wide_fill", wide_fill::keep_apart);
    cure(module, "nested_padding", nested_padding::keep_apart);

    // Who may overwrite which buffer. Each step sees the copies that those before it have made, which are kernels.
    if has_kernels {
        cure(module, "loop_results", loop_results::keep_all);
        cure(module, "shared_buffers", shared_buffers::separate);
        loop_state::keep_in_place(module.op(), &targets);
        dispatch::lower_kernel_calls(module.op(), &targets, &mut stored)?;
    }
    cure(module, "arguments", |op| arguments::protect(op, &mut stored));

    // Barriers, last, since the steps above would take each for a second name of its buffer.
    many_results::join(module.op());
    cure(module, "loop_starts", loop_starts::hide);
    cure(module, "dynamic_loops", dynamic_loops::unpack_carried_tensors);
    cure(module, "branch_merge", branch_merge::pad);
    unknown::declare(module.op())?;
    module.op().walk().for_each(Op::lead_with_innermost_line);
    stored.manifest.cpu_features = targets.cpu_features();
    stored_manifest::store(module.op(), &stored);
    Ok(())
}
