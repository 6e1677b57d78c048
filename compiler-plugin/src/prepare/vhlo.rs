//! Turns versioned StableHLO (VHLO) into StableHLO, so that its collectives reach our lowering.

use crate::ir::{Op, Result};

/// Valid as VHLO, invalid as StableHLO.
const TRIPWIRE: &str = r#"
vhlo.func_v1 @collectives_tripwire(%two: !vhlo.tensor_v1<2x!vhlo.i8_v1>) -> () {
  %three = "vhlo.reshape_v1"(%two) : (!vhlo.tensor_v1<2x!vhlo.i8_v1>) -> !vhlo.tensor_v1<3x!vhlo.i8_v1> loc("tripwire")
  "vhlo.return_v1"() : () -> ()
} {arg_attrs = #vhlo.array_v1<[]>, res_attrs = #vhlo.array_v1<[]>, sym_visibility = #vhlo.string_v1<"public">}"#;

/// IREE registers no name for the deserializer, only for the input pipeline that begins with it.
/// So we run that pipeline with a function that makes the verifier stop it right afterwards.
pub fn to_stablehlo(module: Op) -> Result {
    let first_vhlo_op = || module.walk().into_iter().find(|op| op.name().starts_with("vhlo."));
    if first_vhlo_op().is_none() {
        return Ok(());
    }
    module.prepend_source(TRIPWIRE)?;
    let handler = module.context.attach_diagnostic_handler(|note| note.location().to_string().contains("tripwire"));
    let completed = module.run_pipeline("iree-stablehlo-input-transformation-pipeline");
    module.context.detach_diagnostic_handler(handler);

    let tripwire = module.blocks()[0].ops()[0];
    if completed || !tripwire.is("func.func") || first_vhlo_op().is_some() {
        return Err(module.error("holds VHLO that this IREE cannot read; convert it with iree-collectives-import"));
    }
    tripwire.erase();
    // The pipeline stopped at its first complaint, which may have hidden one about the user's code.
    if module.verify() { Ok(()) } else { Err(module.error("is not valid StableHLO")) }
}
