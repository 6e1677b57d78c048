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

pub fn is_present(module: Op) -> bool {
    reflection(module).is_some_and(|entries| entries.element_by_name(REFLECTION_KEY).is_some())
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

/// Stores it on `inner` instead, with the rest of the module's reflection. No later pass then finds anything to do.
pub fn hand_over<'c>(module: Op<'c>, inner: Op<'c>, stored: &Stored) {
    reflection(module).into_iter().for_each(|entries| inner.set_attribute(REFLECTION, entries.into()));
    module.set_attribute(REFLECTION, DictionaryAttribute::new(module.context, &[]).into());
    store(inner, stored);
}
