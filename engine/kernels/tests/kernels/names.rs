//! Types, operators and instruction sets as run-time values.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use allfold_kernels::{DataType, Kernels, Operator, Simd, UnknownName};

use crate::harness::operators_for;

fn round_trip<T: Copy + Debug + Display + Eq + FromStr<Err = UnknownName>>(all: &[T]) {
    for &value in all {
        assert_eq!(value.to_string().parse(), Ok(value));
        assert_eq!(format!(" {value:?}\n").parse(), Ok(value));
    }
}

#[test]
fn what_is_printed_can_be_parsed() {
    round_trip(DataType::ALL);
    round_trip(Operator::ALL);
    round_trip(Simd::ALL);
    assert_eq!(format!("{:>8}", DataType::F64I32), " f64_i32");
}

#[test]
fn other_spellings_are_understood() {
    use DataType::*;
    let names = "float double half bfloat16 int32 uint8 float64 F64-I32".split(' ');
    let parsed: Vec<DataType> = names.map(|name| name.parse().unwrap()).collect();
    assert_eq!(parsed, [F32, F64, F16, Bf16, I32, U8, F64, F64I32]);
    assert_eq!("ABS_MAX".parse(), Ok(Operator::AbsMax));
    assert_eq!("AVX-512".parse(), Ok(Simd::Avx512));
}

#[test]
fn an_unknown_name_lists_the_valid_ones() {
    assert_eq!(
        "sse".parse::<Simd>().unwrap_err().to_string(),
        "unknown instruction set \"sse\"; the valid names are avx512, avx2, neon, baseline"
    );
    assert!("".parse::<Operator>().is_err());
    assert!("f6".parse::<DataType>().is_err());
}

#[test]
fn each_family_has_its_operators() {
    let logic = "land lor lxor band bor bxor";
    for &data_type in DataType::ALL {
        let expected = match &*data_type.to_string() {
            pair if pair.contains('_') => "minloc maxloc".to_owned(),
            "bool" => logic.to_owned(),
            "c32" | "c64" => "sum prod avg".to_owned(),
            float if float.contains('f') => "sum prod min max avg absmin absmax".to_owned(),
            _ => format!("sum prod min max absmin absmax {logic}"),
        };
        let fitting: Vec<_> = operators_for(data_type).map(|op| op.to_string()).collect();
        assert_eq!(fitting.join(" "), expected, "{data_type}");
    }
}

#[test]
fn the_instruction_sets_are_those_of_the_cpu() {
    let available: Vec<_> = Simd::ALL.iter().filter(|s| s.is_available()).collect();
    assert_eq!(available.first(), Some(&&Simd::best()));
    assert_eq!(available.last(), Some(&&Simd::Baseline));
    for &simd in available {
        assert_eq!(Kernels::new(simd).unwrap().simd(), simd);
    }
    assert_eq!(Simd::Neon.is_available(), cfg!(target_arch = "aarch64"));
    #[cfg(target_arch = "x86_64")]
    assert_eq!(Simd::Avx2.is_available(), is_x86_feature_detected!("avx2"));
}
