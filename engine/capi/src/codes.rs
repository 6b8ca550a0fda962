//! The codes of types and operators. Types and operators have separate ranges, so that swapped arguments are
//! refused. Within a range the codes follow the engine's list, which only grows at its end.

use engine::foreign::Operation;
use engine::{Accumulator, DataType, Operator};
use std::ffi::c_int;

/// An element type: ALLFOLD_F64 and the like.
pub type allfold_type = c_int;

/// A built-in operator: ALLFOLD_SUM and the like.
pub type allfold_op = c_int;

/// int8_t
pub const ALLFOLD_I8: allfold_type = 101;
/// int16_t
pub const ALLFOLD_I16: allfold_type = 102;
/// int32_t
pub const ALLFOLD_I32: allfold_type = 103;
/// int64_t
pub const ALLFOLD_I64: allfold_type = 104;
/// uint8_t
pub const ALLFOLD_U8: allfold_type = 105;
/// uint16_t
pub const ALLFOLD_U16: allfold_type = 106;
/// uint32_t
pub const ALLFOLD_U32: allfold_type = 107;
/// uint64_t
pub const ALLFOLD_U64: allfold_type = 108;
/// _Float16
pub const ALLFOLD_F16: allfold_type = 109;
/// __bf16
pub const ALLFOLD_BF16: allfold_type = 110;
/// float
pub const ALLFOLD_F32: allfold_type = 111;
/// double
pub const ALLFOLD_F64: allfold_type = 112;
/// float complex: two parts of 32 bits
pub const ALLFOLD_C32: allfold_type = 113;
/// double complex: two parts of 64 bits
pub const ALLFOLD_C64: allfold_type = 114;
/// bool, which must hold 0 or 1
pub const ALLFOLD_BOOL: allfold_type = 115;
/// struct { int8_t value; int32_t index; }
pub const ALLFOLD_I8_I32: allfold_type = 116;
/// struct { int16_t value; int32_t index; }
pub const ALLFOLD_I16_I32: allfold_type = 117;
/// struct { int32_t value; int32_t index; }
pub const ALLFOLD_I32_I32: allfold_type = 118;
/// struct { int64_t value; int32_t index; }
pub const ALLFOLD_I64_I32: allfold_type = 119;
/// struct { uint8_t value; int32_t index; }
pub const ALLFOLD_U8_I32: allfold_type = 120;
/// struct { uint16_t value; int32_t index; }
pub const ALLFOLD_U16_I32: allfold_type = 121;
/// struct { uint32_t value; int32_t index; }
pub const ALLFOLD_U32_I32: allfold_type = 122;
/// struct { uint64_t value; int32_t index; }
pub const ALLFOLD_U64_I32: allfold_type = 123;
/// struct { _Float16 value; int32_t index; }
pub const ALLFOLD_F16_I32: allfold_type = 124;
/// struct { __bf16 value; int32_t index; }
pub const ALLFOLD_BF16_I32: allfold_type = 125;
/// struct { float value; int32_t index; }
pub const ALLFOLD_F32_I32: allfold_type = 126;
/// struct { double value; int32_t index; }
pub const ALLFOLD_F64_I32: allfold_type = 127;
/// struct { int8_t value; int64_t index; }
pub const ALLFOLD_I8_I64: allfold_type = 128;
/// struct { int16_t value; int64_t index; }
pub const ALLFOLD_I16_I64: allfold_type = 129;
/// struct { int32_t value; int64_t index; }
pub const ALLFOLD_I32_I64: allfold_type = 130;
/// struct { int64_t value; int64_t index; }
pub const ALLFOLD_I64_I64: allfold_type = 131;
/// struct { uint8_t value; int64_t index; }
pub const ALLFOLD_U8_I64: allfold_type = 132;
/// struct { uint16_t value; int64_t index; }
pub const ALLFOLD_U16_I64: allfold_type = 133;
/// struct { uint32_t value; int64_t index; }
pub const ALLFOLD_U32_I64: allfold_type = 134;
/// struct { uint64_t value; int64_t index; }
pub const ALLFOLD_U64_I64: allfold_type = 135;
/// struct { _Float16 value; int64_t index; }
pub const ALLFOLD_F16_I64: allfold_type = 136;
/// struct { __bf16 value; int64_t index; }
pub const ALLFOLD_BF16_I64: allfold_type = 137;
/// struct { float value; int64_t index; }
pub const ALLFOLD_F32_I64: allfold_type = 138;
/// struct { double value; int64_t index; }
pub const ALLFOLD_F64_I64: allfold_type = 139;
/// struct { float value; float index; }
pub const ALLFOLD_F32_F32: allfold_type = 140;
/// struct { double value; double index; }
pub const ALLFOLD_F64_F64: allfold_type = 141;
/// allfold_accumulator, whose only operator is ALLFOLD_SUM
pub const ALLFOLD_EXACT: allfold_type = 201;

/// The sum. Integers wrap.
pub const ALLFOLD_SUM: allfold_op = 301;
/// The product.
pub const ALLFOLD_PROD: allfold_op = 302;
/// The least value.
pub const ALLFOLD_MIN: allfold_op = 303;
/// The greatest value.
pub const ALLFOLD_MAX: allfold_op = 304;
/// The mean, of floats and complex numbers.
pub const ALLFOLD_AVG: allfold_op = 305;
/// The value nearest to zero, with its sign.
pub const ALLFOLD_ABSMIN: allfold_op = 306;
/// The value farthest from zero, with its sign.
pub const ALLFOLD_ABSMAX: allfold_op = 307;
/// 1 if all operands are non-zero.
pub const ALLFOLD_LAND: allfold_op = 308;
/// 1 if any operand is non-zero.
pub const ALLFOLD_LOR: allfold_op = 309;
/// 1 if an odd number of operands are non-zero.
pub const ALLFOLD_LXOR: allfold_op = 310;
/// Bitwise and.
pub const ALLFOLD_BAND: allfold_op = 311;
/// Bitwise or.
pub const ALLFOLD_BOR: allfold_op = 312;
/// Bitwise exclusive or.
pub const ALLFOLD_BXOR: allfold_op = 313;
/// The pair with the least value, and on a tie the lowest index.
pub const ALLFOLD_MINLOC: allfold_op = 314;
/// The pair with the greatest value, and on a tie the lowest index.
pub const ALLFOLD_MAXLOC: allfold_op = 315;

#[inline]
fn nth<T: Copy>(all: &[T], first: c_int, code: c_int) -> Option<T> {
    all.get(code.wrapping_sub(first) as usize).copied()
}

#[inline]
pub(crate) fn data_type(code: allfold_type) -> Result<DataType, String> {
    nth(DataType::ALL, ALLFOLD_I8, code).ok_or_else(|| not_a_data_type(code))
}

#[cold]
fn not_a_data_type(code: allfold_type) -> String {
    match code {
        ALLFOLD_EXACT => "the only operator for ALLFOLD_EXACT is ALLFOLD_SUM".into(),
        _ => unknown(code, "a type, such as ALLFOLD_F64"),
    }
}

#[inline(always)]
pub(crate) fn built_in(r#type: allfold_type, op: allfold_op) -> Result<Operation<'static>, String> {
    match (r#type, op) {
        (ALLFOLD_EXACT, ALLFOLD_SUM) => Ok(Operation::Accumulators),
        _ => Ok(Operation::BuiltIn(data_type(r#type)?, operator(op)?)),
    }
}

#[inline]
pub(crate) fn operator(code: allfold_op) -> Result<Operator, String> {
    nth(Operator::ALL, ALLFOLD_SUM, code)
        .ok_or_else(|| unknown(code, "an operator, such as ALLFOLD_SUM"))
}

#[cold]
pub(crate) fn unknown(code: c_int, kind: &str) -> String {
    format!("{code} is not the code of {kind}")
}

/// The bytes of an element, or 0 if there is no such type.
#[unsafe(no_mangle)]
pub extern "C" fn allfold_type_size(r#type: allfold_type) -> usize {
    match r#type {
        ALLFOLD_EXACT => size_of::<Accumulator>(),
        _ => data_type(r#type).map_or(0, DataType::size),
    }
}
