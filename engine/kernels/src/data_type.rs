//! Element types as run-time values.

use crate::element::Sealed;
use crate::names::{Named, display_and_parse};
use crate::{Complex, Element, Pair, bf16, f16};

/// A family of types that the same operators fit.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Float,
    Complex,
    Bool,
    /// The types of the value and of the index.
    Pair(DataType, DataType),
}

macro_rules! data_types {
    ($($variant:ident: $type:ty, $class:ident $(($value:ident, $index:ident))?,
       $($name:literal)|+;)*) => {
        /// An element type, chosen at run time.
        ///
        /// It prints as `f64`, `c32` or `f64_i32`. Parsing ignores case, `-` and `_`, and also
        /// takes the spellings of nccl-tests, such as `double`, `half` and `uint8`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl DataType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The size of one element in bytes, padding included.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)*
                }
            }

            pub(crate) const fn class(self) -> Class {
                match self {
                    $(Self::$variant => Class::$class $((Self::$value, Self::$index))?,)*
                }
            }
        }

        impl Named for DataType {
            const KIND: &str = "type";
            const VALUES: &[Self] = Self::ALL;

            fn names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($name),+],)*
                }
            }
        }

        $(
            impl Sealed for $type {}
            impl Element for $type {
                const TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

// A type's position is part of the kernel ids that ranks compare: add new ones at the end.
data_types! {
    I8: i8, Signed, "i8" | "int8";
    I16: i16, Signed, "i16" | "int16";
    I32: i32, Signed, "i32" | "int32" | "int";
    I64: i64, Signed, "i64" | "int64";
    U8: u8, Unsigned, "u8" | "uint8";
    U16: u16, Unsigned, "u16" | "uint16";
    U32: u32, Unsigned, "u32" | "uint32";
    U64: u64, Unsigned, "u64" | "uint64";
    F16: f16, Float, "f16" | "float16" | "half";
    Bf16: bf16, Float, "bf16" | "bfloat16";
    F32: f32, Float, "f32" | "float32" | "float";
    F64: f64, Float, "f64" | "float64" | "double";
    C32: Complex<f32>, Complex, "c32";
    C64: Complex<f64>, Complex, "c64";
    Bool: bool, Bool, "bool";
    I8I32: Pair<i8, i32>, Pair(I8, I32), "i8_i32";
    I16I32: Pair<i16, i32>, Pair(I16, I32), "i16_i32";
    I32I32: Pair<i32, i32>, Pair(I32, I32), "i32_i32";
    I64I32: Pair<i64, i32>, Pair(I64, I32), "i64_i32";
    U8I32: Pair<u8, i32>, Pair(U8, I32), "u8_i32";
    U16I32: Pair<u16, i32>, Pair(U16, I32), "u16_i32";
    U32I32: Pair<u32, i32>, Pair(U32, I32), "u32_i32";
    U64I32: Pair<u64, i32>, Pair(U64, I32), "u64_i32";
    F16I32: Pair<f16, i32>, Pair(F16, I32), "f16_i32";
    Bf16I32: Pair<bf16, i32>, Pair(Bf16, I32), "bf16_i32";
    F32I32: Pair<f32, i32>, Pair(F32, I32), "f32_i32";
    F64I32: Pair<f64, i32>, Pair(F64, I32), "f64_i32";
    I8I64: Pair<i8, i64>, Pair(I8, I64), "i8_i64";
    I16I64: Pair<i16, i64>, Pair(I16, I64), "i16_i64";
    I32I64: Pair<i32, i64>, Pair(I32, I64), "i32_i64";
    I64I64: Pair<i64, i64>, Pair(I64, I64), "i64_i64";
    U8I64: Pair<u8, i64>, Pair(U8, I64), "u8_i64";
    U16I64: Pair<u16, i64>, Pair(U16, I64), "u16_i64";
    U32I64: Pair<u32, i64>, Pair(U32, I64), "u32_i64";
    U64I64: Pair<u64, i64>, Pair(U64, I64), "u64_i64";
    F16I64: Pair<f16, i64>, Pair(F16, I64), "f16_i64";
    Bf16I64: Pair<bf16, i64>, Pair(Bf16, I64), "bf16_i64";
    F32I64: Pair<f32, i64>, Pair(F32, I64), "f32_i64";
    F64I64: Pair<f64, i64>, Pair(F64, I64), "f64_i64";
    F32F32: Pair<f32, f32>, Pair(F32, F32), "f32_f32";
    F64F64: Pair<f64, f64>, Pair(F64, F64), "f64_f64";
}

display_and_parse!(DataType);

impl DataType {
    /// Whether arithmetic on this type rounds.
    pub(crate) const fn is_floating(self) -> bool {
        matches!(self.class(), Class::Float | Class::Complex)
    }

    /// The type in which sums and products are accumulated.
    pub(crate) const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            other => other,
        }
    }
}
