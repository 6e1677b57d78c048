//! What travels with every message, so that ranks that made different calls find out.

use super::operation::{Operation, Pattern};
use bytemuck::{Pod, Zeroable};
use manifest::{Kind, Reducer, Scalar};

/// Matches every caller.
pub const ANY_CALLER: u16 = 0;

/// Small enough to share a cache line with a flag and a 32-byte payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, align(8))]
pub(crate) struct Fingerprint {
    /// The number of elements, least significant first.
    pub count: [u16; 3],
    /// Stands for the thread that made the call, or is [`ANY_CALLER`].
    pub caller: u16,
    /// Stands for the group and the program.
    pub group: u32,
    /// Counts the group's collectives from 1. It is 0 for `send_recv`, which not all members call.
    pub sequence: u32,
    /// Counts the program's calls, and wraps.
    pub invocation: u16,
    pub root: u16,
    pub kind: u8,
    /// 0 for none.
    pub reducer: u8,
    pub scalar: u8,
    pub flags: u8,
}

impl Fingerprint {
    /// In a `send_recv`: this rank sends to the one that gets the message.
    pub const SENDS: u8 = 1;
    pub const RECEIVES: u8 = 2;
    /// The runtime's own collectives.
    pub const SPLIT: u8 = 4;
    pub const BARRIER: u8 = 8;
    pub const GCL_STEP: u8 = 16;
    pub const EXCHANGE: u8 = 32;

    pub fn new(operation: &Operation, group: u32, sequence: u32, invocation: u64, flags: u8) -> Self {
        Self {
            count: [0, 16, 32].map(|shift| (operation.count >> shift) as u16),
            caller: ANY_CALLER,
            group,
            sequence,
            invocation: invocation as u16,
            root: operation.pattern.root().unwrap_or(0) as u16,
            kind: operation.pattern.kind() as u8,
            reducer: operation.pattern.reducer().map_or(0, |reducer| reducer as u8),
            scalar: operation.scalar as u8,
            flags,
        }
    }

    pub fn count(&self) -> u64 {
        self.count.iter().rev().fold(0, |count, digit| count << 16 | u64::from(*digit))
    }

    /// Whether both stand for one call.
    #[inline]
    pub fn matches(self, other: Self) -> bool {
        let is_open = || self.caller == ANY_CALLER || other.caller == ANY_CALLER;
        self == other || (is_open() && Self { caller: other.caller, ..self } == other)
    }

    /// The operation, though not the peers of a `send_recv`.
    pub fn operation(&self) -> Option<Operation> {
        let pattern = Pattern::of(Kind::from_code(self.kind)?, Reducer::from_code(self.reducer), self.root.into())?;
        Some(Operation { pattern, scalar: Scalar::from_code(self.scalar)?, count: self.count() as usize })
    }

    /// What the member at `peer` is told of a call with this `pattern`.
    pub fn towards(self, peer: usize, pattern: Pattern) -> Self {
        let Pattern::SendRecv { target, source } = pattern else { return self };
        let flag = |end, flag| if end == Some(peer) { flag } else { 0 };
        Self { flags: flag(target, Self::SENDS) | flag(source, Self::RECEIVES), ..self }
    }

    /// What a peer that makes the matching call says.
    pub fn mirrored(self) -> Self {
        let is_one_way = matches!(self.flags, Self::SENDS | Self::RECEIVES);
        Self { flags: if is_one_way { self.flags ^ (Self::SENDS | Self::RECEIVES) } else { self.flags }, ..self }
    }
}
