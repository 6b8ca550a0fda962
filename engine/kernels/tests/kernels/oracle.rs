//! What the operators mean, one element at a time and with no regard for speed.

use std::cmp::Ordering;

use allfold_kernels::{DataType, Operator, bf16, f16};

/// A number's representation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Signed(usize),
    Unsigned(usize),
    Bool,
    F16,
    Bf16,
    F32,
    F64,
}

/// A number. Every supported one fits without loss.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}
use Number::{Float, Integer};

impl Scalar {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Signed(size) | Self::Unsigned(size) => size,
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// The number whose bits are the low ones of `bits`.
    pub(crate) fn decode(self, bits: u64) -> Number {
        let unused = 64 - 8 * self.size();
        match self {
            Self::Signed(_) => Integer(((bits << unused) as i64 >> unused).into()),
            Self::Unsigned(_) | Self::Bool => Integer((bits << unused >> unused).into()),
            Self::F16 => Float(f16::from_bits(bits as u16).to_f32().into()),
            Self::Bf16 => Float(bf16::from_bits(bits as u16).to_f32().into()),
            Self::F32 => Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Float(f64::from_bits(bits)),
        }
    }

    pub(crate) fn encode(self, number: Number) -> u64 {
        match (self, number) {
            (_, Integer(n)) => n as u64,
            (Self::F16, Float(x)) => f16::from_f32(x as f32).to_bits().into(),
            (Self::Bf16, Float(x)) => bf16::from_f32(x as f32).to_bits().into(),
            (Self::F32, Float(x)) => (x as f32).to_bits().into(),
            (_, Float(x)) => x.to_bits(),
        }
    }

    /// Wraps or rounds. An `f64` has over twice the digits of an `f32`, so one operation done in
    /// it and then rounded gives what the operation on `f32` gives.
    pub(crate) fn round(self, number: Number) -> Number {
        self.decode(self.encode(number))
    }

    pub(crate) fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            other => other,
        }
    }
}

/// The fields of a type, worked out from its name.
pub(crate) fn fields(data_type: DataType) -> Vec<Scalar> {
    let bytes = |name: &str| name[1..].parse::<usize>().unwrap() / 8;
    let parse = |name: &str| match name {
        "bool" => vec![Scalar::Bool],
        "f16" => vec![Scalar::F16],
        "bf16" => vec![Scalar::Bf16],
        "f32" => vec![Scalar::F32],
        "f64" => vec![Scalar::F64],
        "c32" => vec![Scalar::F32; 2],
        "c64" => vec![Scalar::F64; 2],
        _ if name.starts_with('i') => vec![Scalar::Signed(bytes(name))],
        _ => vec![Scalar::Unsigned(bytes(name))],
    };
    data_type.to_string().split('_').flat_map(parse).collect()
}

/// One number, or the two of a complex number or a pair.
pub(crate) type Value = Vec<Number>;

impl Number {
    pub(crate) fn is_nan(self) -> bool {
        matches!(self, Float(x) if x.is_nan())
    }

    /// The same bits, unless both are NaN.
    pub(crate) fn same(self, other: Self) -> bool {
        self.is_nan() && other.is_nan() || self.order(other).is_eq()
    }

    fn order(self, other: Self) -> Ordering {
        match (self, other) {
            (Integer(a), Integer(b)) => a.cmp(&b),
            (Float(a), Float(b)) => a.total_cmp(&b),
            _ => panic!("{self:?} and {other:?} are of different kinds"),
        }
    }

    fn abs(self) -> Self {
        match self {
            Integer(n) => Integer(n.abs()),
            Float(x) => Float(x.abs()),
        }
    }
}

/// The fold of one to four operands, finished as the result of `finish` if that is not 0.
pub(crate) fn fold(scalar: Scalar, operator: Operator, operands: &[&Value], finish: u32) -> Value {
    let wide = scalar.accumulator();
    let join = |a: &Value, b: &Value| combine(wide, operator, a, b);
    let partial = match operands {
        [a] => a.to_vec(),
        [a, b] => join(a, b),
        [a, b, c] => join(&join(a, b), c),
        [a, b, c, d] => join(&join(a, b), &join(c, d)),
        _ => panic!("{} operands", operands.len()),
    };
    let finished = |number| match (operator, number) {
        _ if finish == 0 => number,
        (Operator::Avg, Float(sum)) => scalar.round(wide.round(Float(sum / f64::from(finish)))),
        (Operator::MinLoc | Operator::MaxLoc, _) => number,
        _ => scalar.round(number),
    };
    partial.into_iter().map(finished).collect()
}

fn combine(scalar: Scalar, operator: Operator, a: &Value, b: &Value) -> Value {
    use Operator::*;
    let pick = |order: Ordering| if order.is_le() { a.clone() } else { b.clone() };
    // `Less` if `a` wins.
    let nan_first = |otherwise: Ordering| match (a[0].is_nan(), b[0].is_nan()) {
        (false, false) => otherwise,
        (a, b) => b.cmp(&a),
    };
    let by_value = a[0].order(b[0]);
    let by_magnitude = a[0].abs().order(b[0].abs());

    match (operator, &a[..], &b[..]) {
        (Min, ..) => pick(nan_first(by_value)),
        (Max, ..) => pick(nan_first(by_value.reverse())),
        (AbsMin, ..) => pick(nan_first(by_magnitude.then(by_value.reverse()))),
        (AbsMax, ..) => pick(nan_first(by_magnitude.then(by_value).reverse())),
        (MinLoc, ..) => pick(nan_first(by_value).then(a[1].order(b[1]))),
        (MaxLoc, ..) => pick(nan_first(by_value.reverse()).then(a[1].order(b[1]))),
        (Prod, &[Float(a), Float(b)], &[Float(c), Float(d)]) => {
            let round = |x: f64| match scalar {
                Scalar::F32 => f64::from(x as f32),
                _ => x,
            };
            let real = round(round(a * c) - round(b * d));
            let imaginary = round(round(a * d) + round(b * c));
            vec![Float(real), Float(imaginary)]
        }
        _ => (a.iter().zip(b)).map(|(&a, &b)| scalar.round(arithmetic(operator, a, b))).collect(),
    }
}

fn arithmetic(operator: Operator, a: Number, b: Number) -> Number {
    use Operator::*;
    match (operator, a, b) {
        (Sum | Avg, Float(a), Float(b)) => Float(a + b),
        (Prod, Float(a), Float(b)) => Float(a * b),
        (Sum, Integer(a), Integer(b)) => Integer(a + b),
        (Prod, Integer(a), Integer(b)) => Integer(a.wrapping_mul(b)),
        (LogicalAnd, Integer(a), Integer(b)) => Integer((a != 0 && b != 0).into()),
        (LogicalOr, Integer(a), Integer(b)) => Integer((a != 0 || b != 0).into()),
        (LogicalXor, Integer(a), Integer(b)) => Integer(((a != 0) != (b != 0)).into()),
        (BitAnd, Integer(a), Integer(b)) => Integer(a & b),
        (BitOr, Integer(a), Integer(b)) => Integer(a | b),
        (BitXor, Integer(a), Integer(b)) => Integer(a ^ b),
        _ => panic!("{operator} of {a:?} and {b:?}"),
    }
}
