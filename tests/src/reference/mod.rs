//! What the results should be, worked out one element at a time from the documented rules. It shares
//! no code with the kernels or the schedules.

mod built_in;
mod closures;
mod tree;
mod values;

pub use built_in::{BuiltIn, Listed};
pub use closures::{Mixer, Words};
pub use tree::{Site, Tree, default_brackets};
pub use values::Value;

/// The meaning of an operator.
pub trait Model<T> {
    /// The result at `index` of the vector, where `operand` gives a rank's input there.
    fn fold(&self, index: usize, tree: &Tree, operand: &dyn Fn(usize) -> T) -> T;
}
