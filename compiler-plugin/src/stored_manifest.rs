//! The manifest's place in the module: its `iree.reflection` dictionary, which reaches the vmfb.

use crate::ir::{Op, Result};
use manifest::{REFLECTION_KEY, Stored};
use melior::ir::{
    Identifier,
    attribute::{DictionaryAttribute, StringAttribute},
};

const REFLECTION: &str = "iree.reflection";

fn reflection(module: Op) -> Option<DictionaryAttribute> {
    module.attribute(REFLECTION)?.try_into().ok()
}

pub fn load(module: Op) -> Result<Option<Stored>> {
    let stored = reflection(module).and_then(|entries| entries.element_by_name(REFLECTION_KEY));
    let Some(text) = stored.and_then(|value| StringAttribute::try_from(value).ok()) else { return Ok(None) };
    Stored::decode(text.value()).map(Some).map_err(|error| module.error(format!("cannot be compiled: {error}")))
}

pub fn store(module: Op, stored: &Stored) {
    let key = Identifier::new(module.context, REFLECTION_KEY);
    let existing = reflection(module).into_iter().flat_map(|all| (0..all.len()).flat_map(move |i| all.element(i)));
    let mut entries: Vec<_> = existing.filter(|(name, _)| *name != key).collect();
    entries.push((key, StringAttribute::new(module.context, &stored.encode()).into()));
    module.set_attribute(REFLECTION, DictionaryAttribute::new(module.context, &entries).into());
}

/// `None` too if the module is native, and so has nothing left to lower.
pub fn load_for_iree(module: Op) -> Result<Option<Stored>> {
    Ok(load(module)?.filter(|stored| stored.native.is_none()))
}
