//! The vocabulary of HAL collectives.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Declares an enum whose variants are numbered as in IREE's HAL and named as in its compiler.
macro_rules! hal_enum {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $code:literal $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name { $(#[serde(rename = $text)] $variant = $code),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)+ _ => None }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text),+ })
            }
        }
    };
}

hal_enum!(Kind {
    AllGather = 0 "all_gather",
    AllReduce = 1 "all_reduce",
    AllToAll = 2 "all_to_all",
    Broadcast = 3 "broadcast",
    Reduce = 4 "reduce",
    ReduceScatter = 5 "reduce_scatter",
    Send = 6 "send",
    Recv = 7 "recv",
    SendRecv = 8 "send_recv",
});

hal_enum!(Reducer {
    Sum = 1 "sum",
    Product = 2 "product",
    Minimum = 3 "minimum",
    Maximum = 4 "maximum",
    Average = 5 "average",
});

hal_enum!(
    /// The element types that a channel carries. Other tensor types travel as one of these.
    Scalar {
        I8 = 0 "si8",
        U8 = 1 "ui8",
        I16 = 2 "si16",
        U16 = 3 "ui16",
        I32 = 4 "si32",
        U32 = 5 "ui32",
        I64 = 6 "si64",
        U64 = 7 "ui64",
        F16 = 8 "f16",
        F32 = 9 "f32",
        F64 = 10 "f64",
        BF16 = 11 "bf16",
    }
);

impl Kind {
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}
