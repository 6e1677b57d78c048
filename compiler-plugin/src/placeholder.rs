//! The ops that carry a communication from the first pass to the second.
//!
//! They belong to no registered dialect, so IREE's input conversion neither removes nor reorders
//! them, and still converts their element types. Their tensors are signless.

use crate::ir::{Builder, Op, Shaped, Value};
use manifest::{Kind, Reducer, Scalar, native::Route};
use melior::ir::{Type, ValueLike};
use serde::{Deserialize, Serialize};

pub const NAME: &str = "collectives.placeholder";
/// On a module whose exchanges must all run, and in program order.
pub const RANKS_CAN_DIVERGE: &str = "collectives.ranks_can_diverge";
const PAYLOAD: &str = "payload";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Placeholder {
    /// `(tensor, [root: i32], [the result's length, if dynamic: index]) -> flat tensor`
    Exchange(Exchange),
    /// `() -> i32`
    ReplicaId,
    /// `() -> i32`
    PartitionId,
    /// `() -> index`, where only the launch decides it.
    GroupSize { grouping: usize },
    /// `(root: i32) -> i1`: whether this rank is in a listed group, at position `root`.
    IsRoot { grouping: usize },
    /// `() -> tensor`
    HostRead { stream: usize },
    /// `(tensor) -> ()`
    HostWrite { stream: usize },
}

/// One HAL collective. The members' parts lie one after the other in what it splits or joins.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub kind: Kind,
    /// Index into the manifest's groupings.
    pub grouping: usize,
    pub reducer: Option<Reducer>,
    pub unsigned: bool,
    pub route: Option<Route>,
    /// How many of the program's tensors are packed in its operand.
    pub tensors: usize,
}

impl Exchange {
    pub fn new(kind: Kind, grouping: usize) -> Self {
        Self { kind, grouping, reducer: None, unsigned: false, route: None, tensors: 1 }
    }

    pub fn of(op: Op) -> Option<Self> {
        if let Placeholder::Exchange(exchange) = Placeholder::of(op)? { Some(exchange) } else { None }
    }

    pub fn root<'c>(&self, placeholder: Op<'c>) -> Option<Value<'c>> {
        self.kind.has_root().then(|| placeholder.operand(1))
    }

    /// For people to read.
    pub fn describe_operand(&self, placeholder: Op) -> String {
        match self.tensors {
            1 => placeholder.operand(0).r#type().to_string(),
            several => format!("{several} tensors"),
        }
    }
}

impl Placeholder {
    pub fn of(op: Op) -> Option<Self> {
        op.is(NAME).then(|| serde_json::from_str(op.string(PAYLOAD)?).ok())?
    }

    pub fn all_in(root: Op) -> Vec<(Op, Self)> {
        root.walk().filter_map(|op| Some((op, Self::of(op)?))).collect()
    }

    pub fn insert<'c>(&self, builder: Builder<'c>, operands: &[Value<'c>], results: &[Type<'c>]) -> Op<'c> {
        let payload = serde_json::to_string(self).expect("placeholders hold no maps");
        builder.op(NAME, operands).string(PAYLOAD, &payload).insert(results)
    }
}

/// The channel's type for a tensor's elements, and how many of those make one element.
pub fn wire_scalar(tensor: &Shaped, unsigned: bool) -> Option<(Scalar, usize)> {
    let name = tensor.element_name();
    let (name, lanes) = match name.strip_prefix("complex<") {
        Some(rest) => (rest.trim_end_matches('>').to_owned(), 2),
        None if name == "i1" || name.starts_with("f8") => ("ui8".to_owned(), 1),
        None if tensor.is_integer() => (format!("{}{name}", if unsigned { 'u' } else { 's' }), 1),
        None => (name, 1),
    };
    Some((*Scalar::ALL.iter().find(|scalar| scalar.to_string() == name)?, lanes))
}
