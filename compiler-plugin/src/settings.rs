//! What the compiler's flags come to, which a pass on the input cannot see. So IREE is asked: a session of its own,
//! with the same flags, takes a tiny module as far as having targets and final element types.

use crate::{
    ir::{Op, Result},
    side_session::{self, Goal},
    targets::{HOW_TO_NAME_A_CPU, Targets},
};
use std::sync::OnceLock;

/// On the tiny module, which our passes leave alone.
pub const PROBE_ATTRIBUTE: &str = "collectives.probe";
const CHANGEABLE_TYPES: [&str; 5] = ["i64", "f64", "f32", "f16", "bf16"];

static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();

pub struct Settings {
    pub targets: Targets,
    /// The element types that IREE has been told to demote or promote.
    pub changed_types: Vec<&'static str>,
}

impl Settings {
    pub fn get(module: Op) -> Result<&'static Self> {
        let refusal =
            || module.error(format!("cannot be compiled with these flags; for this CPU, {HOW_TO_NAME_A_CPU}"));
        SETTINGS.get_or_init(Self::probe).as_ref().ok_or_else(refusal)
    }

    fn probe() -> Option<Self> {
        let tensor = |(index, element): (usize, &&str)| format!("tensor<{}x{element}>", index + 2);
        let tensors = Vec::from_iter(CHANGEABLE_TYPES.iter().enumerate().map(tensor));
        let globals = String::from_iter(
            tensors.iter().enumerate().map(|(index, it)| format!("util.global public mutable @g{index} : {it}\n")),
        );
        let source = format!("module attributes {{{PROBE_ATTRIBUTE}}} {{ {globals} }}\0");
        let text = String::from_utf8(side_session::compile(source.as_bytes(), Goal::Text(c"preprocessing"))?).ok()?;
        let changed = CHANGEABLE_TYPES.into_iter().zip(&tensors).filter(|(_, tensor)| !text.contains(*tensor));
        Some(Self {
            changed_types: changed.map(|(element, _)| element).collect(),
            targets: Targets::described_in(text),
        })
    }
}
