//! A program from JAX gets JAX's answer. This marks its ops where XLA's rule is not the spec's.

use crate::ir::Op;
use manifest::IMPORT_VERSION_KEY;

/// On a scatter, for a window that is partly outside the array. The spec drops only the elements that are.
pub const DROPS_WHOLE_WINDOWS: &str = "collectives.drops_whole_windows";
/// On a `reduce_window`. The spec folds in the initial value for each element of padding.
pub const SKIPS_PADDING: &str = "collectives.skips_padding";

pub fn mark_ops_from_jax(module: Op) {
    let names_results = |function: &Op| {
        function.port_attributes("res_attrs").iter().any(|port| port.element_by_name("jax.result_info").is_some())
    };
    if module.attribute(IMPORT_VERSION_KEY).is_none() && !module.blocks()[0].ops().iter().any(names_results) {
        return;
    }
    for op in module.walk() {
        if op.is("stablehlo.scatter") {
            op.set_flag(DROPS_WHOLE_WINDOWS);
        } else if op.is("stablehlo.reduce_window") {
            op.set_flag(SKIPS_PADDING);
        }
    }
}
