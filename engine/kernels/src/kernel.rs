//! An operator bound to a type and an instruction set, as the executor sees it.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::loops::Loops;
use crate::{DataType, KernelId, Kernels, Operator, float_mode};

/// The arguments of one kernel call, which folds up to four vectors.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The operands, left to right. Those beyond `arity` are ignored.
    pub inputs: [*const u8; 4],
    /// Where the result is written.
    pub output: *mut u8,
    /// The number of elements; may be 0.
    pub count: usize,
    /// The index of the first element in the whole vector, for operator lists.
    pub first: usize,
    /// The number of inputs: 1 is `a`, 2 is `a∘b`, 3 is `(a∘b)∘c`, and 4 is `(a∘b)∘(c∘d)`.
    pub arity: u8,
    /// Bit `i` says that input `i` holds partials, not raw elements.
    pub partials: u8,
    /// A hint that the output will not be read soon. Long sums and averages then write it with
    /// non-temporal stores, followed by a fence.
    pub stream: bool,
    /// 0 to write partials; otherwise the number of operands in the results that are written.
    pub finish: u32,
}

/// What a built-in operator, or the most demanding one in a list, does to its operands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arithmetic {
    Exact,
    Rounded,
    Averaged,
}

impl Arithmetic {
    pub(crate) const ALL: [Self; 3] = [Self::Exact, Self::Rounded, Self::Averaged];

    pub(crate) const fn of(data_type: DataType, operator: Operator) -> Self {
        match operator {
            Operator::Avg => Self::Averaged,
            _ if operator.rounds(data_type) => Self::Rounded,
            _ => Self::Exact,
        }
    }
}

/// Where a kernel comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    BuiltIn,
    List(DataType),
    Closure { commutative: bool, in_place: bool },
}

/// All that is known of a kernel at compile time.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) loops: Loops,
    pub(crate) id: KernelId,
    pub(crate) origin: Origin,
    pub(crate) element_size: u32,
    pub(crate) partial_size: u32,
    pub(crate) finishes: bool,
    pub(crate) exact: bool,
}

/// An operator bound to an element type and an instruction set. It borrows from the operator.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    /// A pointer rather than a reference, since an executor keeps its last kernel after the
    /// operator is gone.
    entry: NonNull<Entry>,
    /// The closure, or the start of the list.
    state: *const (),
    /// The length of the list.
    len: usize,
    operator: PhantomData<&'a ()>,
}

impl Kernel<'static> {
    /// A kernel of one-byte elements, for calls that only move data.
    #[inline]
    pub fn bytes() -> Self {
        Kernels::BASELINE
            .get(DataType::U8, Operator::BitOr)
            .expect("bitwise operators fit integers")
    }
}

impl<'a> Kernel<'a> {
    /// `entry` must have the origin [`Origin::BuiltIn`].
    #[inline]
    pub(crate) fn built_in(entry: &'static Entry) -> Self {
        Self::closure(entry, &())
    }

    /// The loops of `entry` must expect a closure of type `F`.
    #[inline]
    pub(crate) fn closure<F>(entry: &'a Entry, closure: &'a F) -> Self {
        let state = std::ptr::from_ref(closure).cast();
        Self { entry: entry.into(), state, len: 0, operator: PhantomData }
    }

    /// `entry` must have the origin [`Origin::List`].
    #[inline]
    pub(crate) fn list(entry: &'static Entry, operators: &'a [Operator]) -> Self {
        Self {
            entry: entry.into(),
            state: operators.as_ptr().cast(),
            len: operators.len(),
            operator: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn entry(&self) -> &'a Entry {
        // SAFETY: it was borrowed for 'a.
        unsafe { self.entry.as_ref() }
    }

    /// The type and the operators, if this is a list.
    #[inline]
    pub(crate) fn as_list(&self) -> Option<(DataType, &'a [Operator])> {
        let Origin::List(data_type) = self.entry().origin else {
            return None;
        };
        // SAFETY: `list` took these from a slice that is borrowed for 'a.
        let operators = unsafe { std::slice::from_raw_parts(self.state.cast(), self.len) };
        Some((data_type, operators))
    }

    /// # Safety
    /// The kernel was made from a closure of type `F`.
    #[inline]
    pub(crate) unsafe fn as_closure<F>(&self) -> &'a F {
        // SAFETY: `closure` took this from an `&'a F`.
        unsafe { &*self.state.cast() }
    }

    /// The size of a raw element, and of a result, in bytes.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.entry().element_size as usize
    }

    /// The size of a partial in bytes: larger than an element where `f16` and `bf16` are
    /// accumulated in `f32`, and otherwise the same.
    #[inline]
    pub fn partial_size(&self) -> usize {
        self.entry().partial_size as usize
    }

    /// Whether a partial differs from a result. If not, [`Pass::partials`] and [`Pass::finish`]
    /// make no difference.
    #[inline]
    pub fn finishes(&self) -> bool {
        self.entry().finishes
    }

    /// Whether `a∘b` and `b∘a` have the same bits, a NaN's payload excepted.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match self.entry().origin {
            Origin::Closure { commutative, .. } => commutative,
            Origin::BuiltIn | Origin::List(_) => true,
        }
    }

    /// Whether every reduction order gives the same bits, a NaN's payload excepted.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.entry().exact
    }

    /// Whether the kernel runs the program's own code.
    #[inline]
    pub fn is_closure(&self) -> bool {
        matches!(self.entry().origin, Origin::Closure { .. })
    }

    /// The greatest [`Pass::arity`]: 2 for closures, and otherwise 4.
    #[inline]
    pub fn max_inputs(&self) -> usize {
        match self.entry().origin {
            Origin::Closure { .. } => 2,
            Origin::BuiltIn | Origin::List(_) => 4,
        }
    }

    /// Whether the output may be the left input of a fold. It may always be the right one.
    #[inline]
    pub fn may_overwrite_left(&self) -> bool {
        !matches!(self.entry().origin, Origin::Closure { in_place: true, .. })
    }

    /// The number of operators, if there is one per element.
    #[inline]
    pub fn list_len(&self) -> Option<usize> {
        self.as_list().map(|(_, operators)| operators.len())
    }

    /// The id that ranks compare. Computing it takes constant time, except for lists, which are
    /// hashed.
    ///
    /// Kernels with equal ids give the same answers to all methods here, except
    /// [`may_overwrite_left`](Self::may_overwrite_left) and [`list_len`](Self::list_len).
    #[inline]
    pub fn id(&self) -> KernelId {
        match self.as_list() {
            Some((_, operators)) => self.entry().id.with_hash_of(operators),
            None => self.entry().id,
        }
    }

    /// Folds the inputs of `pass` into its output.
    ///
    /// Built-in operators and lists compute in the default floating-point mode whatever the
    /// caller's is, and leave that as it was. Closures run in the caller's mode.
    ///
    /// # Safety
    /// - `arity` is between 1 and [`max_inputs`](Self::max_inputs).
    /// - Each of these inputs can be read, and the output written, for `count` elements or
    ///   partials, as `partials` and `finish` say. Only padding may be uninitialised.
    /// - The output overlaps no input, except that it may start where inputs of the same width
    ///   start. Unless [`may_overwrite_left`](Self::may_overwrite_left), it is not the left of two.
    /// - For a closure, the pointers are aligned for its element type. Others take any address.
    ///
    /// # Panics
    /// If a closure does, or if a list has fewer than `first + count` operators.
    #[inline]
    pub unsafe fn run(&self, pass: &Pass) {
        debug_assert!((1..=self.max_inputs()).contains(&usize::from(pass.arity)));
        // SAFETY: the caller's promise.
        unsafe {
            if self.suits_float_mode() {
                self.dispatch(pass);
            } else {
                float_mode::run_in_default_mode(self, pass);
            }
        }
    }

    /// Whether this thread's floating-point mode, as it is now, gives the right bits.
    #[inline]
    pub fn suits_float_mode(&self) -> bool {
        !self.entry().loops.uses_float_unit || float_mode::is_default()
    }

    /// [`run`](Self::run), for a caller that has already asked
    /// [`suits_float_mode`](Self::suits_float_mode).
    ///
    /// # Safety
    /// As for `run`.
    #[inline]
    pub unsafe fn dispatch(&self, pass: &Pass) {
        // The `% 4` only avoids a bounds check.
        let body = self.entry().loops.by_arity[usize::from(pass.arity).wrapping_sub(1) % 4];
        // SAFETY: the caller's promise; and entries are handed out only for this CPU.
        unsafe { body(pass, self) }
    }
}

impl fmt::Debug for Kernel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id();
        write!(f, "Kernel({}, {})", id.operator_name(), id.type_name())
    }
}
