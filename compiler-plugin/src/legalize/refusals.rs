//! Says, in a few lines, what cannot be compiled: the op, its types, its source line and a way round.

use crate::ir::{LocationId, Op, Result, Shaped, Value, restate_errors};
use melior::ir::ValueLike;
use std::collections::HashMap;

/// Those that IREE lowers itself.
const KNOWN_CALLS: [&str; 4] = ["shape_assertion", "TopK", "ApproxTopK", "ProductOfElementaryHouseholderReflectors"];
/// Rewrites leave these only where they do not apply, and IREE has no lowering of its own.
const NEED_A_REWRITE: [&str; 2] = ["stablehlo.cholesky", "stablehlo.triangular_solve"];
const LONGEST_CAUSE: usize = 240;
const MOST_TYPES: usize = 6;

/// Such as `(tensor<2xf32>) -> (tensor<f32>)`.
fn signature(op: Op) -> String {
    let [operands, results] = [op.operands(), op.results()].map(|values| {
        let types = values.iter().take(MOST_TYPES).map(|value| value.r#type().to_string());
        types.chain((values.len() > MOST_TYPES).then(|| "…".into())).collect::<Vec<_>>().join(", ")
    });
    format!("({operands}) -> ({results})")
}

fn is_unknown_to_iree(value: Value) -> bool {
    Shaped::try_of(value)
        .is_some_and(|tensor| ["f8E4M3", "f8E3M4", "f8E4M3B11FNUZ"].contains(&tensor.element_name().as_str()))
}

pub fn check(module: Op) -> Result {
    for op in module.walk() {
        let (subject, way_round) = match op.call_target() {
            Some(target) if KNOWN_CALLS.contains(&target) => continue,
            Some(target) if target.contains("callback") => (
                "calls back into Python".into(),
                "return the values and print them after the call, or use a host stream (docs/ops.md)",
            ),
            Some(target) if target.starts_with("lapack_") => (
                format!("calls {target}"),
                "LAPACK's routines need static shapes, a CPU target, and the form that JAX 0.10 gives them",
            ),
            Some(target) => (
                format!("calls {target}"),
                "that is foreign code, which only the JAX backend runs, once it is registered for the CPU",
            ),
            None if NEED_A_REWRITE.iter().any(|name| op.is(name)) => {
                ("is".into(), "give it static shapes and a CPU target")
            }
            None if op.operands().into_iter().chain(op.results()).any(is_unknown_to_iree) => {
                ("is".into(), "that type needs static shapes and a CPU target")
            }
            None => continue,
        };
        return Err(op.error(format!("{subject} on {}, which is not supported; {way_round}", signature(op))));
    }
    Ok(())
}

/// The name and types of the program's ops, by their locations, which the ops made from them inherit.
pub struct Origins(HashMap<LocationId, String>);

impl Origins {
    pub fn of(module: Op) -> Self {
        let ops = module.walk().filter(|op| !op.results().is_empty() && !op.is_in_scalar_region());
        // Of the ops from one place, the last gives its result.
        Self(ops.map(|op| (LocationId::of(op.location()), format!("'{}' on {}", op.name(), signature(op)))).collect())
    }

    /// IREE's own errors are about IR that the user has never seen, and print pages of it.
    pub fn explain_later_errors(self, module: Op) {
        restate_errors(module.context, move |location, message| {
            let cause = message.lines().next().unwrap_or_default().split(": %").next().unwrap_or_default();
            let cause: String = cause.chars().take(LONGEST_CAUSE).collect();
            let origin = LocationId::within(location).into_iter().find_map(|id| self.0.get(&id));
            format!(
                "IREE cannot compile {}: {cause}; try static shapes, another element type or other ops there (docs/ops.md)",
                origin.map_or("this program", String::as_str)
            )
        });
    }
}
