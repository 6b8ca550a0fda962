//! User-defined operators whose results change with any change in the reduction order.

use super::{Model, Tree, Value};
use crate::random;
use bytemuck::{Pod, Zeroable};

/// An element of `64 * N` bytes with the greatest alignment that a closure may ask for.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Words<const N: usize>(pub [[u64; 8]; N]);

// SAFETY: it holds only integers.
unsafe impl<const N: usize> Zeroable for Words<N> {}
// SAFETY: it holds only integers, and its size is a multiple of 64, so it has no padding.
unsafe impl<const N: usize> Pod for Words<N> {}

impl<const N: usize> Value for Words<N> {
    fn plain(bits: u64) -> Self {
        Self(Value::plain(bits))
    }

    fn same(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// Hashes two elements into one. The hash is not associative, so a result is a digest of its tree.
#[derive(Clone, Copy, Debug)]
pub struct Mixer {
    /// Whether the operands may be swapped.
    pub commutative: bool,
}

impl Mixer {
    /// Sets `right` to the hash of both elements. Every byte of the hash depends on all of their
    /// bytes.
    pub fn mix_into<T: Pod>(self, left: &T, right: &mut T) {
        let is_aligned = |element: &T| std::hint::black_box(&raw const *element).is_aligned();
        assert!(is_aligned(left) && is_aligned(right), "a closure was given a misaligned element");
        self.mix_bytes(bytemuck::bytes_of(left), bytemuck::bytes_of_mut(right));
    }

    fn mix_bytes(self, left: &[u8], right: &mut [u8]) {
        let (a, b) = (hash(left), hash(right));
        let (a, b) = if self.commutative { (a.min(b), a.max(b)) } else { (a, b) };
        let seed = random(random(a, 0) ^ b, 0);
        let (words, rest) = right.as_chunks_mut();
        for (index, word) in words.iter_mut().enumerate() {
            *word = random(seed, index).to_le_bytes();
        }
        let mut bits = random(seed, words.len());
        for byte in rest {
            (*byte, bits) = (bits as u8, bits >> 8);
        }
    }

    /// The hash of both.
    pub fn mix<T: Pod>(self, left: &T, right: &T) -> T {
        let mut result = *right;
        self.mix_into(left, &mut result);
        result
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let ((words, rest), mut hash) = (bytes.as_chunks(), 1);
    for &word in words {
        hash = random(hash ^ u64::from_le_bytes(word), 0);
    }
    for &byte in rest {
        hash = random(hash ^ u64::from(byte), 0);
    }
    hash
}

impl<T: Pod> Model<T> for Mixer {
    fn fold(&self, _: usize, tree: &Tree, operand: &dyn Fn(usize) -> T) -> T {
        // Boxed, since a deep tree of large elements would not fit on the stack.
        *tree.evaluate(&|rank| Box::new(operand(rank)), &|left, mut right| {
            self.mix_into(&*left, &mut *right);
            right
        })
    }
}
