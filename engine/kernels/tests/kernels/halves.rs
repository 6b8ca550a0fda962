//! Conversions of `f16` and `bf16`, against the `half` crate.

use allfold_kernels::op::{Dynamic, Op};
use allfold_kernels::{DataType, Operator};

use crate::built_in::raw;
use crate::harness::{Case, Placement, Random, Shape, Vector, instruction_sets};
use crate::oracle::{Number, Scalar};

const HALVES: [(DataType, Scalar); 2] =
    [(DataType::F16, Scalar::F16), (DataType::Bf16, Scalar::Bf16)];

fn vector(scalar: Scalar, bits: &[u64]) -> Vector {
    Vector::new(&[scalar], bits.len(), &mut Random(0), |i, _, _| bits[i])
}

fn check_sum(data_type: DataType, shape: Shape, count: usize, inputs: Vec<Vector>) {
    let case = Case::new(data_type, &vec![Operator::Sum; count], shape, inputs);
    let op = Dynamic::new(data_type, Operator::Sum);
    for kernels in instruction_sets() {
        case.check(&op.kernel(kernels).unwrap(), count, Placement::default());
    }
}

#[test]
fn every_value_widens() {
    let all: Vec<_> = (0..1 << 16).collect();
    let shape = Shape { arity: 1, partials: 0, finish: 0 };
    for (data_type, scalar) in HALVES {
        check_sum(data_type, shape, all.len(), vec![vector(scalar, &all)]);
    }
}

#[test]
fn every_value_and_every_tie_rounds_to_nearest_even() {
    let shape = Shape { arity: 1, partials: 1, finish: 1 };
    for (data_type, scalar) in HALVES {
        let wide = |bits| Scalar::F32.encode(scalar.decode(bits));
        let infinity = scalar.encode(Number::Float(f64::INFINITY));
        let mut points = vec![0x7f7f_ffff, 0x7f80_0001, 0x7fff_ffff];
        for bits in 0..infinity {
            let (Number::Float(this), Number::Float(next)) = (
                scalar.decode(bits),
                scalar.decode(if bits + 1 < infinity { bits + 1 } else { bits - 1 }),
            ) else {
                panic!("{scalar:?} is a float");
            };
            let tie = Scalar::F32.encode(Number::Float(this + (this - next).abs() / 2.0));
            points.extend([wide(bits), tie - 1, tie, tie + 1]);
        }
        points.extend(points.clone().iter().map(|bits| bits | 1 << 31));
        let inputs = vec![vector(Scalar::F32, &points)];
        check_sum(data_type, shape, points.len(), inputs);
    }
}

#[test]
fn every_value_adds_to_a_neighbour_in_one_pass() {
    let random = &mut Random(7);
    let all: Vec<_> = (0..1 << 16).collect();
    // Close exponents make ties, and carries into the exponent.
    let near: Vec<_> = all.iter().map(|a| a ^ random.bits() & 0x87ff).collect();
    for (data_type, scalar) in HALVES {
        let inputs = vec![vector(scalar, &all), vector(scalar, &near)];
        check_sum(data_type, raw(2), all.len(), inputs);
    }
}
