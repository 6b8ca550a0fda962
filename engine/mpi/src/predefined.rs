//! MPI's predefined types and operators, and the corresponding ones of allfold.

use crate::abi::{Constant, Handle};
use crate::errors::Stop;
use crate::layout::Layout;
use Family::{
    Bool, Byte, Complex, Float, Integer, Logical, Pair, Signed, Text, TwoFloats, TwoIntegers,
    Unsigned,
};
use allfold::DataType::{self, *};
use allfold::Operator::{self, *};
use std::sync::OnceLock;

/// Types that the standard gives the same operators, and that differ only in their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Signed,
    Unsigned,
    /// Fortran's integers, and the types of addresses and counts. They have no logical operators.
    Integer,
    Float,
    Complex,
    Bool,
    /// Fortran's `LOGICAL`, whose value for true depends on the compiler.
    Logical,
    Byte,
    Pair(Option<DataType>),
    TwoIntegers,
    TwoFloats,
    /// Characters and packed bytes, for which the standard has no operator.
    Text,
}

const TYPES: &[(Constant, Family)] = &[
    (Constant(0x4c00_0118, c"ompi_mpi_signed_char", 0x244), Signed),
    (Constant(0x4c00_0203, c"ompi_mpi_short", 0x208), Signed),
    (Constant(0x4c00_0405, c"ompi_mpi_int", 0x209), Signed),
    (Constant(0x4c00_0807, c"ompi_mpi_long", 0x20a), Signed),
    (Constant(0x4c00_0809, c"ompi_mpi_long_long_int", 0x20b), Signed),
    (Constant(0x4c00_0137, c"ompi_mpi_int8_t", 0x240), Signed),
    (Constant(0x4c00_0238, c"ompi_mpi_int16_t", 0x248), Signed),
    (Constant(0x4c00_0439, c"ompi_mpi_int32_t", 0x250), Signed),
    (Constant(0x4c00_083a, c"ompi_mpi_int64_t", 0x258), Signed),
    (Constant(0x4c00_0102, c"ompi_mpi_unsigned_char", 0x245), Unsigned),
    (Constant(0x4c00_0204, c"ompi_mpi_unsigned_short", 0x20c), Unsigned),
    (Constant(0x4c00_0406, c"ompi_mpi_unsigned", 0x20d), Unsigned),
    (Constant(0x4c00_0808, c"ompi_mpi_unsigned_long", 0x20e), Unsigned),
    (Constant(0x4c00_0819, c"ompi_mpi_unsigned_long_long", 0x20f), Unsigned),
    (Constant(0x4c00_013b, c"ompi_mpi_uint8_t", 0x241), Unsigned),
    (Constant(0x4c00_023c, c"ompi_mpi_uint16_t", 0x249), Unsigned),
    (Constant(0x4c00_043d, c"ompi_mpi_uint32_t", 0x251), Unsigned),
    (Constant(0x4c00_083e, c"ompi_mpi_uint64_t", 0x259), Unsigned),
    (Constant(0x4c00_0843, c"ompi_mpi_aint", 0x201), Integer),
    (Constant(0x4c00_0844, c"ompi_mpi_offset", 0x203), Integer),
    (Constant(0x4c00_0845, c"ompi_mpi_count", 0x202), Integer),
    (Constant(0x4c00_041b, c"ompi_mpi_integer", 0x219), Integer),
    (Constant(0x4c00_012d, c"ompi_mpi_integer1", 0x2c1), Integer),
    (Constant(0x4c00_022f, c"ompi_mpi_integer2", 0x2c9), Integer),
    (Constant(0x4c00_0430, c"ompi_mpi_integer4", 0x2d1), Integer),
    (Constant(0x4c00_0831, c"ompi_mpi_integer8", 0x2d9), Integer),
    (Constant(0x4c00_1032, c"ompi_mpi_integer16", 0x2e1), Integer),
    (Constant(0x4c00_040a, c"ompi_mpi_float", 0x210), Float),
    (Constant(0x4c00_080b, c"ompi_mpi_double", 0x214), Float),
    (Constant(0x4c00_100c, c"ompi_mpi_long_double", 0x220), Float),
    (Constant(0x4c00_041c, c"ompi_mpi_real", 0x21a), Float),
    (Constant(0x4c00_081f, c"ompi_mpi_dblprec", 0x21c), Float),
    (Constant(0x4c00_0427, c"ompi_mpi_real4", 0x2d2), Float),
    (Constant(0x4c00_0829, c"ompi_mpi_real8", 0x2da), Float),
    (Constant(0x4c00_102b, c"ompi_mpi_real16", 0x2e2), Float),
    (Constant(0x4c00_0840, c"ompi_mpi_c_float_complex", 0x212), Complex),
    (Constant(0x4c00_1041, c"ompi_mpi_c_double_complex", 0x216), Complex),
    (Constant(0x4c00_2042, c"ompi_mpi_c_long_double_complex", 0x224), Complex),
    (Constant(0x4c00_0834, c"ompi_mpi_cxx_cplex", 0x213), Complex),
    (Constant(0x4c00_1035, c"ompi_mpi_cxx_dblcplex", 0x217), Complex),
    (Constant(0x4c00_2036, c"ompi_mpi_cxx_ldblcplex", 0x225), Complex),
    (Constant(0x4c00_081e, c"ompi_mpi_cplex", 0x21b), Complex),
    (Constant(0x4c00_1022, c"ompi_mpi_dblcplex", 0x21d), Complex),
    (Constant(0x4c00_0828, c"ompi_mpi_complex8", 0x2db), Complex),
    (Constant(0x4c00_102a, c"ompi_mpi_complex16", 0x2e3), Complex),
    (Constant(0x4c00_202c, c"ompi_mpi_complex32", 0x2eb), Complex),
    (Constant(0x4c00_013f, c"ompi_mpi_c_bool", 0x238), Bool),
    (Constant(0x4c00_0133, c"ompi_mpi_cxx_bool", 0x239), Bool),
    (Constant(0x4c00_041d, c"ompi_mpi_logical", 0x218), Logical),
    (Constant(0x4c00_010d, c"ompi_mpi_byte", 0x247), Byte),
    (Constant(0x8c00_0000, c"ompi_mpi_float_int", 0x228), Pair(Some(F32I32))),
    (Constant(0x8c00_0001, c"ompi_mpi_double_int", 0x229), Pair(Some(F64I32))),
    (Constant(0x8c00_0002, c"ompi_mpi_long_int", 0x22a), Pair(Some(I64I32))),
    (Constant(0x8c00_0003, c"ompi_mpi_short_int", 0x22c), Pair(Some(I16I32))),
    (Constant(0x8c00_0004, c"ompi_mpi_longdbl_int", 0x22d), Pair(None)),
    (Constant(0x4c00_0816, c"ompi_mpi_2int", 0x22b), TwoIntegers),
    (Constant(0x4c00_0820, c"ompi_mpi_2integer", 0x232), TwoIntegers),
    (Constant(0x4c00_0821, c"ompi_mpi_2real", 0x230), TwoFloats),
    (Constant(0x4c00_1023, c"ompi_mpi_2dblprec", 0x231), TwoFloats),
    (Constant(0x4c00_0101, c"ompi_mpi_char", 0x243), Text),
    (Constant(0x4c00_040e, c"ompi_mpi_wchar", 0x23c), Text),
    (Constant(0x4c00_011a, c"ompi_mpi_character", 0x21e), Text),
    (Constant(0x4c00_010f, c"ompi_mpi_packed", 0x207), Text),
];

/// The last three operators are not valid in a reduction.
const OPERATORS: &[(Constant, Option<Operator>)] = &[
    (Constant(0x5800_0003, c"ompi_mpi_op_sum", 0x21), Some(Sum)),
    (Constant(0x5800_0004, c"ompi_mpi_op_prod", 0x24), Some(Prod)),
    (Constant(0x5800_0002, c"ompi_mpi_op_min", 0x22), Some(Min)),
    (Constant(0x5800_0001, c"ompi_mpi_op_max", 0x23), Some(Max)),
    (Constant(0x5800_0005, c"ompi_mpi_op_land", 0x30), Some(LogicalAnd)),
    (Constant(0x5800_0007, c"ompi_mpi_op_lor", 0x31), Some(LogicalOr)),
    (Constant(0x5800_0009, c"ompi_mpi_op_lxor", 0x32), Some(LogicalXor)),
    (Constant(0x5800_0006, c"ompi_mpi_op_band", 0x28), Some(BitAnd)),
    (Constant(0x5800_0008, c"ompi_mpi_op_bor", 0x29), Some(BitOr)),
    (Constant(0x5800_000a, c"ompi_mpi_op_bxor", 0x2a), Some(BitXor)),
    (Constant(0x5800_000b, c"ompi_mpi_op_minloc", 0x38), Some(MinLoc)),
    (Constant(0x5800_000c, c"ompi_mpi_op_maxloc", 0x39), Some(MaxLoc)),
    (Constant(0x5800_000d, c"ompi_mpi_op_replace", 0x3c), None),
    (Constant(0x5800_000e, c"ompi_mpi_op_no_op", 0x3d), None),
    (Constant(0x1800_0000, c"ompi_mpi_op_null", 0x20), None),
];

impl Family {
    /// Whether the standard defines `operator` on this family. Other pairs are forwarded, since a library may
    /// allow them.
    #[inline(always)]
    pub(crate) fn takes(self, operator: Operator) -> bool {
        match operator {
            Sum | Prod => matches!(self, Signed | Unsigned | Integer | Float | Complex),
            Min | Max => matches!(self, Signed | Unsigned | Integer | Float),
            LogicalAnd | LogicalOr | LogicalXor => {
                matches!(self, Signed | Unsigned | Bool | Logical)
            }
            BitAnd | BitOr | BitXor => matches!(self, Signed | Unsigned | Integer | Byte),
            _ => matches!(self, Pair(_) | TwoIntegers | TwoFloats),
        }
    }

    /// allfold's type of this family with `extent` bytes. Bools are treated as bytes, since they may hold any
    /// value.
    fn of_extent(self, extent: usize) -> Option<DataType> {
        let built_in: &[_] = match self {
            Signed | Integer => &[I8, I16, I32, I64],
            Unsigned | Bool | Byte => &[U8, U16, U32, U64],
            Float => &[F32, F64],
            Complex => &[C32, C64],
            TwoIntegers => &[I32I32, I64I64],
            TwoFloats => &[F32F32, F64F64],
            Pair(ref built_in) => built_in.as_slice(),
            Logical | Text => &[],
        };
        built_in.iter().copied().find(|built_in| built_in.size() == extent)
    }
}

pub(crate) struct Type {
    pub(crate) family: Family,
    /// MPI is asked at the first use, since a library may lack the type, and the sizes of Fortran's types depend on
    /// how the library was built.
    known: OnceLock<Known>,
}

#[derive(Clone, Copy)]
struct Known {
    layout: Layout,
    built_in: Option<DataType>,
    is_dense: bool,
    /// A bit for each operator that allfold's kernels can apply to the program's own buffers.
    usual_operators: u32,
}

impl Type {
    pub(crate) fn new(family: Family) -> Self {
        Self { family, known: OnceLock::new() }
    }

    /// The layout of this type, whose handle is `datatype`, and allfold's type if there is one.
    #[inline(always)]
    pub(crate) fn describe(&self, datatype: Handle) -> Result<(Layout, Option<DataType>), Stop> {
        let known = self.known.get().map_or_else(|| self.ask(datatype), Ok)?;
        Ok((known.layout, known.built_in))
    }

    #[cold]
    fn ask(&self, datatype: Handle) -> Result<&Known, Stop> {
        let layout = Layout::ask(datatype, |_| true)?;
        let (built_in, is_dense) =
            (self.family.of_extent(layout.extent as usize), layout.is_dense());
        let usual_operators = (OPERATORS.iter().filter_map(|&(_, operator)| operator))
            .filter(|&operator| is_dense && self.family.takes(operator))
            .fold(0, |bits, operator| bits | 1 << operator as u32);
        Ok(self.known.get_or_init(|| Known { layout, built_in, is_dense, usual_operators }))
    }
}

/// A map from fewer than 256 handles. Every call looks two handles up, and a `HashMap` takes three times as many
/// instructions for that.
pub(crate) struct Table<T>(Box<[Option<(Handle, T)>; 256]>);

impl<T> Table<T> {
    fn new(entries: impl Iterator<Item = (Handle, T)>) -> Self {
        let mut table = Self(Box::new([const { None }; _]));
        entries.for_each(|entry| {
            let index = table.index(entry.0);
            table.0[index] = Some(entry);
        });
        table
    }

    /// The entry of `handle`, or else the empty one that it would take.
    #[inline(always)]
    fn index(&self, handle: Handle) -> usize {
        let mut index = handle.hash(u8::BITS) as u8;
        while matches!(self.0[usize::from(index)], Some((other, _)) if other != handle) {
            index = index.wrapping_add(1);
        }
        index.into()
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<&T> {
        self.0[self.index(handle)].as_ref().map(|entry| &entry.1)
    }
}

pub(crate) struct Predefined {
    pub(crate) types: Table<Type>,
    pub(crate) operators: Table<Option<Operator>>,
}

impl Predefined {
    pub(crate) fn new(resolve: impl Fn(Constant) -> Option<Handle>) -> Self {
        let types = TYPES
            .iter()
            .filter_map(|&(constant, family)| Some((resolve(constant)?, Type::new(family))));
        let operators = OPERATORS
            .iter()
            .filter_map(|&(constant, built_in)| Some((resolve(constant)?, built_in)));
        Self { types: Table::new(types), operators: Table::new(operators) }
    }

    /// The layout of `datatype`, if it is predefined, has no gap, and has been used before.
    #[inline(always)]
    pub(crate) fn dense(&self, datatype: Handle) -> Option<&Layout> {
        let known = self.types.get(datatype)?.known.get()?;
        known.is_dense.then_some(&known.layout)
    }

    /// allfold's type and operator for these handles, and the bytes of an element. `None` unless both exist, and
    /// the type has no gap and has been used before.
    #[inline(always)]
    pub(crate) fn built_in(
        &self,
        datatype: Handle,
        op: Handle,
    ) -> Option<(DataType, Operator, usize)> {
        let (operator, known) =
            ((*self.operators.get(op)?)?, self.types.get(datatype)?.known.get()?);
        let is_usual = known.usual_operators >> operator as u32 & 1 != 0;
        is_usual.then_some((known.built_in?, operator, known.layout.size))
    }
}
