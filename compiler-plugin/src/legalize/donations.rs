//! Moves the marks of donated arguments to the manifest.

use crate::ir::Op;
use manifest::Stored;
use melior::ir::{
    Attribute,
    attribute::{ArrayAttribute, DictionaryAttribute},
};

/// How JAX marks a donated argument. IREE would take the second for storage that the caller supplies.
const DONATIONS: [&str; 2] = ["jax.buffer_donor", "tf.aliasing_output"];

pub fn record(module: Op, stored: &mut Stored) {
    for function in module.find_all("func.func").into_iter().filter(|function| function.is_public()) {
        let ports = function.port_attributes("arg_attrs");
        let marks =
            |port: &DictionaryAttribute, mark| port.element_by_name(mark).is_some_and(|it| it.to_string() != "false");
        let donated = (0..ports.len()).filter(|index| DONATIONS.iter().any(|mark| marks(&ports[*index], mark)));
        let name = function.string("sym_name").unwrap_or_default();
        donated.for_each(|index| _ = stored.ownership.entry(name.into()).or_default().donated.insert(index));
        if stored.ownership.contains_key(name) {
            let unmarked = ports.into_iter().map(|port| {
                let entries = (0..port.len()).flat_map(|index| port.element(index));
                let kept =
                    entries.filter(|(key, _)| !key.as_string_ref().as_str().is_ok_and(|it| DONATIONS.contains(&it)));
                Attribute::from(DictionaryAttribute::new(module.context, &kept.collect::<Vec<_>>()))
            });
            function
                .set_attribute("arg_attrs", ArrayAttribute::new(module.context, &unmarked.collect::<Vec<_>>()).into());
        }
    }
}
