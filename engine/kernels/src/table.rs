//! The kernels of each instruction set, laid out at compile time.

use std::fmt;
use std::sync::OnceLock;

use crate::exact::slices::{self, Terms};
use crate::isa::{self, Isa};
use crate::kernel::{Arithmetic, Entry, Origin};
use crate::loops::{self, Loops};
use crate::unfit::Reason;
use crate::{Accumulator, DataType, Kernel, KernelId, Operator, Simd, Summand, Unfit, float_mode};

const TYPES: usize = DataType::ALL.len();
const OPERATORS: usize = Operator::ALL.len();

pub(crate) struct Table {
    simd: Simd,
    copy_streaming: unsafe fn(*const u8, *mut u8, usize),
    fence: unsafe fn(),
    add_terms: unsafe fn(&mut Accumulator, Terms<'_>),
    built_in: [[Option<Entry>; OPERATORS]; TYPES],
    lists: [[Entry; Arithmetic::ALL.len()]; TYPES],
}

impl Table {
    pub(crate) const fn new<I: Isa>() -> Self {
        let filler = list::<I>(DataType::U8, Arithmetic::Exact);
        let mut table = Self {
            simd: I::SIMD,
            copy_streaming: I::copy_streaming,
            fence: I::fence,
            add_terms: slices::add::<I>,
            built_in: [[None; OPERATORS]; TYPES],
            lists: [[filler; Arithmetic::ALL.len()]; TYPES],
        };
        let mut row = 0;
        while row < TYPES {
            let data_type = DataType::ALL[row];
            let mut column = 0;
            while column < OPERATORS {
                table.built_in[row][column] = built_in::<I>(data_type, Operator::ALL[column]);
                column += 1;
            }
            let mut column = 0;
            while column < Arithmetic::ALL.len() {
                table.lists[row][column] = list::<I>(data_type, Arithmetic::ALL[column]);
                column += 1;
            }
            row += 1;
        }
        table
    }
}

const fn built_in<I: Isa>(data_type: DataType, operator: Operator) -> Option<Entry> {
    if !operator.fits(data_type) {
        return None;
    }
    Some(entry(
        loops::select::<I>(data_type, operator),
        KernelId::built_in(data_type, operator),
        Origin::BuiltIn,
        data_type,
        Arithmetic::of(data_type, operator),
    ))
}

const fn list<I: Isa>(data_type: DataType, arithmetic: Arithmetic) -> Entry {
    entry(
        loops::list::<I>(data_type),
        KernelId::list(data_type, arithmetic),
        Origin::List(data_type),
        data_type,
        arithmetic,
    )
}

const fn entry(
    loops: Loops,
    id: KernelId,
    origin: Origin,
    data_type: DataType,
    arithmetic: Arithmetic,
) -> Entry {
    let exact = matches!(arithmetic, Arithmetic::Exact);
    // The partials of a list are as wide as any of its operators could need, so that an element's
    // address does not depend on the operators before it.
    let partial = match origin {
        Origin::BuiltIn if exact => data_type,
        _ => data_type.accumulator(),
    };
    Entry {
        loops,
        id,
        origin,
        element_size: data_type.size() as u32,
        partial_size: partial.size() as u32,
        finishes: partial.size() != data_type.size() || matches!(arithmetic, Arithmetic::Averaged),
        exact,
    }
}

/// The kernels of an instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Kernels(&'static Table);

impl Kernels {
    pub(crate) const BASELINE: Self = Self(&isa::BASELINE);

    /// The kernels for `simd`, or `None` if this CPU lacks it.
    pub fn new(simd: Simd) -> Option<Self> {
        isa::detect(simd).map(Self)
    }

    /// The kernels of the best instruction set that this CPU has.
    #[inline]
    pub fn best() -> Self {
        static BEST: OnceLock<Kernels> = OnceLock::new();
        *BEST.get_or_init(|| {
            let best = Simd::ALL.iter().copied().find_map(Self::new);
            best.unwrap_or(Self::BASELINE)
        })
    }

    /// # Safety
    /// This CPU has `I`.
    pub(crate) unsafe fn of<I: Isa>() -> Self {
        Self(I::table())
    }

    /// The instruction set.
    #[inline]
    pub fn simd(self) -> Simd {
        self.0.simd
    }

    /// Copies `len` bytes with non-temporal stores, which bypass the cache. It ends with a store
    /// fence, so that a later release publishes them like ordinary stores.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    #[inline]
    pub unsafe fn copy_streaming(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.stream_unfenced(from, to, len) };
        self.fence();
    }

    /// [`copy_streaming`](Self::copy_streaming) without its fence, which waits for memory.
    ///
    /// # Safety
    /// The same; and this thread calls [`fence`](Self::fence) before anything else touches the
    /// bytes.
    #[inline]
    pub unsafe fn stream_unfenced(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise; and `self` shows that the CPU has the instructions.
        unsafe { (self.0.copy_streaming)(from, to, len) }
    }

    /// Orders this thread's non-temporal stores before its later stores.
    #[inline]
    pub fn fence(self) {
        // SAFETY: `self` shows that the CPU has the instruction.
        unsafe { (self.0.fence)() }
    }

    /// Adds to `sum` every `x[i]`, or every `x[i] * y[i]`, whatever the floating-point mode is.
    ///
    /// # Panics
    /// If `x` and `y` differ in length.
    #[inline]
    #[track_caller]
    pub fn accumulate<T: Summand>(self, sum: &mut Accumulator, x: &[T], y: Option<&[T]>) {
        let lengths = (x.len(), y.unwrap_or(x).len());
        assert!(lengths.0 == lengths.1, "the factors have lengths {} and {}", lengths.0, lengths.1);
        if x.len() < slices::LEAST_FOR_LEVELS {
            return slices::add_one_by_one(sum, x, y);
        }
        // SAFETY: `self` shows that the CPU has the instructions, and the mode is the default one.
        let mut add = || unsafe { (self.0.add_terms)(sum, T::terms(x, y)) };
        if float_mode::is_default() { add() } else { float_mode::in_default_mode(&mut add) }
    }

    #[inline]
    pub(crate) fn get(
        self,
        data_type: DataType,
        operator: Operator,
    ) -> Result<Kernel<'static>, Unfit> {
        match &self.0.built_in[data_type as usize][operator as usize] {
            Some(entry) => Ok(Kernel::built_in(entry)),
            None => Err(Reason::Operator(operator, data_type).into()),
        }
    }

    pub(crate) fn list(
        self,
        data_type: DataType,
        operators: &[Operator],
    ) -> Result<Kernel<'_>, Unfit> {
        let mut arithmetic = Arithmetic::Exact;
        for (index, &operator) in operators.iter().enumerate() {
            if !operator.fits(data_type) {
                return Err(Reason::Listed(operator, data_type, index).into());
            }
            arithmetic = arithmetic.max(Arithmetic::of(data_type, operator));
        }
        let entry = &self.0.lists[data_type as usize][arithmetic as usize];
        Ok(Kernel::list(entry, operators))
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.simd()).finish()
    }
}
