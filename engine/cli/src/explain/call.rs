//! A call as the command line describes it, apart from its ranks and its length.

use std::fmt::{self, Display};

use allfold::op::{Dynamic, Op, from_fn};
use allfold::{Algorithm, Collective, DataType, Operator};
use allfold_bench::{Error, Result};
use allfold_kernels::{Kernel, Kernels, Unfit};
use allfold_schedule::Shape;
use allfold_schedule::cost::Vector;
use serde_json::{Value, json};

/// The longest vector. The bytes that a rank reads from all other ranks then still fit in 64 bits.
const MOST_BYTES: usize = 1 << 40;

/// An option that the collective has no use for is ignored.
#[derive(Debug, clap::Args)]
pub(crate) struct CallArgs {
    /// allreduce, reduce, scan, exscan, reduce-scatter, barrier, broadcast, allgather, gather, scatter,
    /// alltoall, allgatherv, gatherv, scatterv or alltoallv
    collective: Collective,

    /// The elements' type; `allfold info` lists them
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "f64")]
    datatype: DataType,

    /// The operator
    #[arg(short = 'o', long, default_value = "sum")]
    op: Operator,

    /// Take a closure that is not commutative as the operator
    #[arg(long, conflicts_with = "op")]
    non_commutative: bool,

    /// The root of a reduce, a broadcast, a gather or a scatter
    #[arg(short = 'r', long, value_name = "RANK", default_value_t = 0)]
    root: usize,
}

/// A call whose operator fits its type.
pub(crate) struct Call<'a> {
    args: &'a CallArgs,
    built_in: Dynamic,
}

impl CallArgs {
    pub(crate) fn check(&self) -> Result<Call<'_>> {
        let call = Call { args: self, built_in: Dynamic::new(self.datatype, self.op) };
        call.try_kernel().map_err(refused)?;
        Ok(call)
    }
}

/// A kernel that stands for any non-commutative closure on elements of this size. It is never run.
fn closure<const BYTES: usize>() -> Result<Kernel<'static>, Unfit> {
    const { &from_fn(|left: &[u8; BYTES], _: &[u8; BYTES]| *left) }.kernel(Kernels::best())
}

impl Call<'_> {
    pub(crate) fn collective(&self) -> Collective {
        self.args.collective
    }

    pub(crate) fn reduces(&self) -> bool {
        allfold_bench::reduces(self.collective())
    }

    fn try_kernel(&self) -> Result<Kernel<'_>, Unfit> {
        match (self.reduces(), self.args.non_commutative) {
            (false, _) => Ok(Kernel::bytes()),
            (true, false) => self.built_in.kernel(Kernels::best()),
            (true, true) => match self.element_bytes() {
                1 => closure::<1>(),
                2 => closure::<2>(),
                4 => closure::<4>(),
                8 => closure::<8>(),
                _ => closure::<16>(),
            },
        }
    }

    fn kernel(&self) -> Kernel<'_> {
        self.try_kernel().expect("the call has been checked")
    }

    pub(crate) fn is_commutative(&self) -> bool {
        self.kernel().is_commutative()
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.args.datatype.size()
    }

    pub(crate) fn shape(&self, ranks: usize) -> Result<Shape> {
        let mut shape = Shape::new(self.collective(), ranks);
        shape.finishes = self.kernel().finishes();
        if shape.collective.has_root() {
            shape.root = check_rank("--root", self.args.root, ranks)?;
        }
        Ok(shape)
    }

    /// As many whole elements as fit in `bytes`. A barrier has none.
    pub(crate) fn vector(&self, bytes: usize) -> Result<Vector> {
        let bytes = match self.collective() {
            Collective::Barrier => 0,
            _ if bytes > MOST_BYTES => return Err(refused("a vector can have at most 1 TiB")),
            _ => bytes - bytes % self.element_bytes(),
        };
        Ok(Vector::new(bytes / self.kernel().element_size(), self.kernel()))
    }

    /// The call's part of a JSON document.
    pub(crate) fn json(&self, any_order: bool) -> Value {
        let CallArgs { collective, datatype, op, non_commutative, root } = self.args;
        let op = if *non_commutative { "non-commutative".to_owned() } else { op.to_string() };
        json!({
            "collective": collective.to_string(),
            "datatype": datatype.to_string(),
            "op": self.reduces().then_some(op),
            "root": collective.has_root().then_some(root),
            "any_order": any_order,
        })
    }

    /// Checks that a forced algorithm can serve this call.
    pub(crate) fn check_algorithm(&self, algorithm: Algorithm, shape: Shape) -> Result<()> {
        allfold_schedule::check(algorithm, shape, self.is_commutative()).map_err(refused)
    }
}

/// Such as `reduce (sum, f64) at root 0`.
impl Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CallArgs { collective, datatype, op, non_commutative, root } = self.args;
        match (self.reduces(), non_commutative) {
            (false, _) => write!(f, "{collective}")?,
            (true, false) => write!(f, "{collective} ({op}, {datatype})")?,
            (true, true) => write!(f, "{collective} (non-commutative closure, {datatype})")?,
        }
        if collective.has_root() { write!(f, " at root {root}") } else { Ok(()) }
    }
}

pub(crate) fn check_rank(option: &str, rank: usize, ranks: usize) -> Result<usize> {
    let outside = || refused(format!("{option} is {rank}, but the ranks are 0 to {}", ranks - 1));
    (rank < ranks).then_some(rank).ok_or_else(outside)
}

pub(crate) fn refused(problem: impl Display) -> Error {
    Error::Refused(problem.to_string())
}
