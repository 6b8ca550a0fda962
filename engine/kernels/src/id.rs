//! Kernel ids, which ranks compare to check that they use the same type and operator.

use crate::kernel::Arithmetic;
use crate::{DataType, Operator};

/// Names a kernel in 64 bits that are the same in every process, for every instruction set, and
/// however the operator was spelled.
///
/// Closures are told apart by element size and commutativity only, and lists by a hash.
//
// | bits 56..64 | bits 48..56 | bits 40..48  | bits 0..40                |
// |-------------|-------------|--------------|---------------------------|
// | `BUILT_IN`  | type        | operator     |                           |
// | `LIST`      | type        | `Arithmetic` | hash of the operators     |
// | `CLOSURE`   |             | commutative  | element size              |
// | `MERGE`     |             |              |                           |
// | `SUMMARY`   | type        | is a dot     |                           |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(u64);

const BUILT_IN: u8 = 1;
const LIST: u8 = 2;
const CLOSURE: u8 = 3;
const MERGE: u8 = 4;
const SUMMARY: u8 = 5;
const PAYLOAD: u64 = (1 << 40) - 1;

impl KernelId {
    const fn pack(kind: u8, data_type: u8, detail: u8, payload: u64) -> Self {
        Self(u64::from_be_bytes([kind, data_type, detail, 0, 0, 0, 0, 0]) | payload & PAYLOAD)
    }

    const fn unpack(self) -> (u8, u8, u8, u64) {
        let [kind, data_type, detail, ..] = self.0.to_be_bytes();
        (kind, data_type, detail, self.0 & PAYLOAD)
    }

    pub(crate) const fn built_in(data_type: DataType, operator: Operator) -> Self {
        Self::pack(BUILT_IN, data_type as u8, operator as u8, 0)
    }

    /// The part of a list's id that does not depend on the hash. Plans depend only on this part, so
    /// even lists whose hashes collide get matching plans.
    pub(crate) const fn list(data_type: DataType, arithmetic: Arithmetic) -> Self {
        Self::pack(LIST, data_type as u8, arithmetic as u8, 0)
    }

    pub(crate) const fn closure(element_size: usize, commutative: bool) -> Self {
        Self::pack(CLOSURE, 0, commutative as u8, element_size as u64)
    }

    pub(crate) const ACCUMULATORS: Self = Self::pack(MERGE, 0, 0, 0);

    pub(crate) const fn summaries(data_type: DataType, is_dot: bool) -> Self {
        Self::pack(SUMMARY, data_type as u8, is_dot as u8, 0)
    }

    /// Completes the id of a list.
    pub(crate) fn with_hash_of(self, operators: &[Operator]) -> Self {
        /// 2^64 over the golden ratio: odd, with well-spread bits.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |state: u64| {
            let product = state.wrapping_mul(MULTIPLIER);
            product ^ (product >> 32)
        };
        let word = |eight: &[Operator]| eight.iter().fold(0, |word, &op| word << 8 | op as u64);
        let words = operators.chunks(8).map(word);
        let hash = words.fold(mix(operators.len() as u64), |hash, word| mix(hash ^ word));
        Self(self.0 | mix(hash) & PAYLOAD)
    }

    /// Whether the kernel may be given inputs that are unaligned, or that change while it reads
    /// them. A closure may not, since it holds references to its inputs. A `bool` kernel may not,
    /// since a result could be neither true nor false.
    pub const fn takes_any_bytes(self) -> bool {
        let (kind, data_type, ..) = self.unpack();
        kind != CLOSURE && data_type != DataType::Bool as u8
    }

    /// The id as it is sent to peers.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The id that a peer sent. Bits that name no kernel are harmless: they equal no kernel's id.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The operator, for messages: `sum`, `a commutative closure` or `operator list 3fa2c1`.
    pub fn operator_name(self) -> String {
        match self.unpack() {
            (BUILT_IN, _, operator, _) => {
                Operator::ALL.get(usize::from(operator)).map(Operator::to_string)
            }
            (LIST, _, _, hash) => Some(format!("operator list {:06x}", hash >> 16)),
            (CLOSURE, _, 0, _) => Some("a non-commutative closure".to_owned()),
            (CLOSURE, _, 1, _) => Some("a commutative closure".to_owned()),
            (MERGE, ..) => Some(Operator::Sum.to_string()),
            (SUMMARY, _, 0, _) => Some("exact sum".to_owned()),
            (SUMMARY, _, 1, _) => Some("exact dot product".to_owned()),
            _ => None,
        }
        .unwrap_or_else(|| "an unknown operator".to_owned())
    }

    /// The element type, for messages: `f32` or `24-byte elements`.
    pub fn type_name(self) -> String {
        match self.unpack() {
            (BUILT_IN | LIST | SUMMARY, data_type, ..) => {
                DataType::ALL.get(usize::from(data_type)).map(DataType::to_string)
            }
            (MERGE, ..) => Some("accumulator".to_owned()),
            (CLOSURE, _, _, size) => Some(format!("{size}-byte elements")),
            _ => None,
        }
        .unwrap_or_else(|| "elements of an unknown type".to_owned())
    }
}
