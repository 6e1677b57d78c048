//! Converts what `_backend/_foreign.py` says of a call of a library's function.

use crate::error::raised;
use foreign::{Attribute, Call};
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyCapsule};
use std::collections::BTreeMap;

pub struct ForeignCall(pub Call);

#[derive(FromPyObject)]
enum Given {
    String(PyBackedBytes),
    Dictionary(BTreeMap<String, Given>),
    /// The element type, whether it is an array, and the bytes.
    Numbers(String, bool, PyBackedBytes),
}

type Ports = Vec<Option<(String, Vec<usize>)>>;

fn dictionary(entries: BTreeMap<String, Given>) -> PyResult<BTreeMap<String, Attribute>> {
    let attribute = |given| match given {
        Given::String(bytes) => Ok(Attribute::String(bytes.to_vec())),
        Given::Dictionary(entries) => dictionary(entries).map(Attribute::Dictionary),
        Given::Numbers(element, is_array, bytes) => {
            let kind = if is_array { Attribute::Array } else { Attribute::Scalar };
            Ok(kind(element.parse().map_err(raised)?, bytes.to_vec()))
        }
    };
    entries.into_iter().map(|(name, given)| Ok((name, attribute(given)?))).collect()
}

fn ports(given: Ports) -> PyResult<Vec<foreign::Port>> {
    let array = |(element, shape): (String, _)| Ok((element.parse().map_err(raised)?, shape));
    given.into_iter().map(|port| port.map(array).transpose()).collect()
}

impl FromPyObject<'_, '_> for ForeignCall {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let (handler, operands, results, aliases, attributes): (Bound<PyCapsule>, _, _, Vec<_>, _) = given.extract()?;
        let handler = handler.pointer_checked(None)?.as_ptr().expose_provenance();
        // SAFETY: the handler is from XLA's registry, and StableHLO's verifier has checked the aliases.
        Ok(Self(unsafe {
            Call::new(handler, [&ports(operands)?, &ports(results)?], &aliases, &dictionary(attributes)?)
        }))
    }
}
