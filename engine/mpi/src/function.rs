//! MPI's collective functions, and their arguments.

use crate::abi::Handle;
use std::ffi::c_int;
use std::{fmt, ptr};

macro_rules! collectives {
    ($($name:ident)*) => {
        /// A collective, by MPI's name for its blocking form.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[expect(non_camel_case_types, reason = "they are MPI's names")]
        pub(crate) enum Collective { $($name),* }

        impl Collective {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

collectives! {
    Allreduce Reduce Scan Exscan Reduce_scatter_block Reduce_scatter
    Barrier Bcast Allgather Allgatherv Gather Gatherv Scatter Scatterv Alltoall Alltoallv
    Alltoallw Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw
}

impl Collective {
    pub(crate) const fn is_a_reduction(self) -> bool {
        self as usize <= Self::Reduce_scatter as usize
    }

    /// Whether it only moves data, or is the barrier, and allfold has it too.
    pub(crate) const fn is_a_move(self) -> bool {
        !self.is_a_reduction() && self as usize <= Self::Alltoallv as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Blocking,
    NonBlocking,
    Persistent,
}

/// One form of a collective. A function with large counts goes by its counterpart with `int`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Function {
    pub(crate) collective: Collective,
    pub(crate) form: Form,
}

impl Function {
    const FORMS: [Form; 3] = [Form::Blocking, Form::NonBlocking, Form::Persistent];
    pub(crate) const COUNT: usize = Collective::ALL.len() * Self::FORMS.len();

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Collective::ALL
            .iter()
            .flat_map(|&collective| Self::FORMS.map(|form| Self { collective, form }))
    }

    /// Its place in `all`.
    pub(crate) const fn index(self) -> usize {
        self.collective as usize * Self::FORMS.len() + self.form as usize
    }

    /// Whether the drop-in can handle it. The others are only counted.
    pub(crate) const fn can_be_handled(self) -> bool {
        self.collective.is_a_reduction()
            || self.collective.is_a_move() && matches!(self.form, Form::Blocking)
    }
}

/// MPI's name, without `MPI_`.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{:?}", self.collective);
        match self.form {
            Form::Blocking => write!(f, "{name}"),
            Form::NonBlocking => write!(f, "I{}", name.to_lowercase()),
            Form::Persistent => write!(f, "{name}_init"),
        }
    }
}

/// The type of a function's counts and displacements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Width {
    #[default]
    Int,
    /// `MPI_Count` and `MPI_Aint`.
    Large,
}

impl Width {
    /// The count that is passed as `word`, unless it is negative.
    #[inline(always)]
    pub(crate) fn count(self, word: usize) -> Option<usize> {
        match self {
            Self::Int => (word as c_int).try_into().ok(),
            Self::Large => (word as i64).try_into().ok(),
        }
    }

    /// Entry `index` of the array whose address is passed as `word`.
    ///
    /// # Safety
    ///
    /// The array has that entry.
    #[inline(always)]
    pub(crate) unsafe fn entry(self, word: usize, index: usize) -> isize {
        // SAFETY: passed on from our caller.
        unsafe {
            match self {
                Self::Int => pointer::<c_int>(word).add(index).read() as isize,
                Self::Large => pointer::<i64>(word).add(index).read() as isize,
            }
        }
    }
}

/// The pointer that a program has passed as `word`.
#[inline(always)]
pub(crate) fn pointer<T>(word: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(word)
}

/// A call's arguments, each as the machine word in which it was passed. Above an `int` the word may hold anything.
/// A function with one count and one type, such as a reduction, has them in the `receive_` fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arguments {
    pub(crate) width: Width,
    pub(crate) send: usize,
    pub(crate) send_count: usize,
    pub(crate) send_counts: usize,
    pub(crate) send_displacements: usize,
    pub(crate) send_type: usize,
    pub(crate) receive: usize,
    pub(crate) receive_count: usize,
    pub(crate) receive_counts: usize,
    pub(crate) receive_displacements: usize,
    pub(crate) receive_type: usize,
    pub(crate) op: usize,
    pub(crate) root: usize,
    pub(crate) comm: usize,
    pub(crate) info: usize,
    pub(crate) request: usize,
}

impl Arguments {
    /// The root, if it is one of `size` ranks.
    #[inline(always)]
    pub(crate) fn root(&self, size: usize) -> Option<usize> {
        Width::Int.count(self.root).filter(|&root| root < size)
    }

    pub(crate) fn request(&self) -> *mut Handle {
        pointer(self.request)
    }
}
