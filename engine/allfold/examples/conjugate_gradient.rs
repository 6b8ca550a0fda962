//! Solves Poisson's equation on the unit square, with `u = 0` on its boundary, by pipelined conjugate gradients.
//!
//! The ranks form a 2-D grid, and each holds a tile of the points. The halo travels while the stencil runs on the
//! tile's interior. An iteration's two dot products share one allreduce, which overlaps the whole stencil. With
//! `ALLFOLD_PROGRESS=thread` the calls advance during that work, and otherwise only inside allfold.
//!
//! The dot products are exact, so every iteration has the same bits on any number of ranks. `--trace` prints them.
//!
//! If a rank dies, the others shrink and go back to the last checkpoint that they have agreed on. They end in the same
//! bits. `--kill=1@90` has rank 1 kill itself in iteration 90.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/conjugate_gradient [--trace]
//! allfold run -n 4 --keep-going -- target/release/examples/conjugate_gradient --kill=1@90
//! ```

use allfold::op::Sum;
use allfold::{Accumulator, Call, Communicator, InPlace, Result};
use nix::sys::signal::{Signal, raise};

/// The unknowns along each axis.
const SIDE: usize = 96;
const POINTS: usize = SIDE * SIDE;
/// The distance between points.
const H: f64 = 1.0 / (SIDE + 1) as f64;
const TOLERANCE: f64 = 1e-8;

/// The iterations between checkpoints. More would save copying, and lose more work at a death.
const STEP_ITERATIONS: usize = 25;

/// A rank's points, row by row. A frame of one point around them holds the halo, or the boundary's zeros.
struct Tile {
    /// The ranks along each axis.
    grid: [usize; 2],
    /// The row and the column of the frame's first point, in the whole square.
    origin: [usize; 2],
    /// The points of a row, with the frame.
    width: usize,
    /// The indices of the points whose stencil needs no halo, and of the other points.
    interior: Vec<usize>,
    rim: Vec<usize>,
    edges: Vec<Edge>,
    len: usize,
}

/// The indices of the points that a neighbour needs, and of those that it supplies.
struct Edge {
    neighbour: usize,
    sent: Vec<usize>,
    received: Vec<usize>,
}

impl Tile {
    fn new(rank: usize, size: usize) -> Self {
        let down = (1..=size.isqrt()).rfind(|&down| size.is_multiple_of(down)).unwrap_or(1);
        let across = size / down;
        assert!(across <= SIDE, "{size} ranks leave some without points");
        let (y, x) = (rank / across, rank % across);
        let origin = [SIDE * y / down, SIDE * x / across];
        let rows = SIDE * (y + 1) / down - origin[0];
        let columns = SIDE * (x + 1) / across - origin[1];
        let width = columns + 2;

        let row = |i: usize| Vec::from_iter((1..=columns).map(|j| i * width + j));
        let column = |j: usize| Vec::from_iter((1..=rows).map(|i| i * width + j));
        let edge = |neighbour, sent, received| Edge { neighbour, sent, received };
        let edges = [
            (y > 0).then(|| edge(rank - across, row(1), row(0))),
            (y + 1 < down).then(|| edge(rank + across, row(rows), row(rows + 1))),
            (x > 0).then(|| edge(rank - 1, column(1), column(0))),
            (x + 1 < across).then(|| edge(rank + 1, column(columns), column(columns + 1))),
        ];
        let edges = edges.into_iter().flatten().collect();
        let (interior, rim) = (1..=rows)
            .flat_map(row)
            .partition(|k| (2..rows).contains(&(k / width)) && (2..columns).contains(&(k % width)));
        Self { grid: [down, across], origin, width, interior, rim, edges, len: (rows + 2) * width }
    }

    fn points(&self) -> impl Iterator<Item = usize> {
        self.interior.iter().chain(&self.rim).copied()
    }

    /// The index in the whole square of the tile's point `k`.
    fn in_square(&self, k: usize) -> usize {
        (self.origin[0] + k / self.width - 1) * SIDE + self.origin[1] + k % self.width - 1
    }

    /// This rank's part of a dot product, row by row.
    fn dot(&self, a: &[f64], b: &[f64]) -> Accumulator {
        let mut sum = Accumulator::new();
        for start in (self.width..self.len - self.width).step_by(self.width) {
            let row = start + 1..start + self.width - 1;
            sum.add_products(&a[row.clone()], &b[row]);
        }
        sum
    }

    /// Sets `image` to the five-point stencil of `v`, whose halo it fills.
    fn apply(&self, comm: &Communicator, v: &mut [f64], image: &mut [f64]) -> Result<()> {
        let mut stencil = |v: &[f64], points: &[usize]| {
            for &k in points {
                image[k] = 4.0 * v[k] - v[k - 1] - v[k + 1] - v[k - self.width] - v[k + self.width];
            }
        };
        let swaps = Vec::from_iter(self.edges.iter().map(|Edge { neighbour, sent, .. }| {
            let (mine, theirs) =
                (Vec::from_iter(sent.iter().map(|&k| v[k])), vec![0.0; sent.len()]);
            comm.start(Call::send_receive(mine, *neighbour, theirs, *neighbour, 0))
        }));
        stencil(v, &self.interior);
        for (edge, swap) in self.edges.iter().zip(swaps) {
            for (&k, value) in edge.received.iter().zip(swap.wait()?.output) {
                v[k] = value;
            }
        }
        stencil(v, &self.rim);
        Ok(())
    }
}

/// The solver's state at the start of an iteration. Every rank has all of it, so any rank can go on.
struct Checkpoint {
    /// The bits of u, r, p, w, s and z over the whole square, one vector after another.
    vectors: Vec<u64>,
    iterations: usize,
    previous_norm: f64,
    alpha: f64,
    goal: f64,
    has_converged: bool,
    /// The trace of the iterations since the previous checkpoint.
    trace: String,
}

/// The solution is the product of these two parabolas, for which the stencil is exact.
fn parabolas(point: usize) -> [f64; 2] {
    [point / SIDE + 1, point % SIDE + 1].map(|i| i as f64 * H * (1.0 - i as f64 * H))
}

/// Iterates from one checkpoint to the next. This rank kills itself at iteration `death`.
fn step(comm: &Communicator, from: &Checkpoint, death: Option<usize>) -> Result<Checkpoint> {
    let tile = Tile::new(comm.rank(), comm.size());
    // With the matrix A: the residual r, the direction p, w = Ar, q = Aw, s = Ap and z = As.
    let [mut u, mut r, mut p, mut w, mut s, mut z, mut q] = [(); 7].map(|()| vec![0.0; tile.len]);
    let vectors = [&mut u, &mut r, &mut p, &mut w, &mut s, &mut z];
    for (vector, whole) in vectors.into_iter().zip(from.vectors.chunks(POINTS)) {
        tile.points().for_each(|k| vector[k] = f64::from_bits(whole[tile.in_square(k)]));
    }
    let mut state = Checkpoint { vectors: vec![0; 6 * POINTS], trace: String::new(), ..*from };
    let Checkpoint { iterations, previous_norm, alpha, goal, has_converged, trace, .. } =
        &mut state;
    if *iterations == 0 {
        tile.points()
            .for_each(|k| r[k] = 2.0 * H * H * parabolas(tile.in_square(k)).iter().sum::<f64>());
        *goal =
            comm.allreduce_scalar(tile.dot(&r, &r), Sum)?.round::<f64>() * TOLERANCE * TOLERANCE;
        tile.apply(comm, &mut r, &mut w)?;
    }

    for _ in 0..STEP_ITERATIONS {
        let dots = comm.start(Call::allreduce(InPlace, [tile.dot(&r, &r), tile.dot(&w, &r)], Sum));
        if death == Some(*iterations) {
            raise(Signal::SIGKILL).expect("a process may kill itself");
        }
        tile.apply(comm, &mut w, &mut q)?;
        let [norm, w_dot_r] = dots.wait()?.output.map(|sum| sum.round::<f64>());
        // These digits identify the bits.
        *trace += &format!("iteration {iterations}: r.r = {norm:e}, w.r = {w_dot_r:e}\n");
        if norm <= *goal {
            *has_converged = true;
            break;
        }
        assert!(*iterations < POINTS, "the solver does not converge");

        let beta = norm / *previous_norm;
        *alpha = norm / (w_dot_r - beta * norm / *alpha);
        for k in tile.points() {
            z[k] = q[k] + beta * z[k];
            s[k] = w[k] + beta * s[k];
            p[k] = r[k] + beta * p[k];
            u[k] += *alpha * p[k];
            r[k] -= *alpha * s[k];
            w[k] -= *alpha * z[k];
        }
        (*previous_norm, *iterations) = (norm, *iterations + 1);
    }

    for (vector, whole) in [u, r, p, w, s, z].iter().zip(state.vectors.chunks_mut(POINTS)) {
        tile.points().for_each(|k| whole[tile.in_square(k)] = vector[k].to_bits());
    }
    // Only one rank has each point, so the sum of the bits is a copy.
    comm.allreduce(InPlace, &mut state.vectors, Sum)?;
    Ok(state)
}

/// Returns whether to trace, and the iteration at which `rank` is to kill itself.
fn options(rank: usize) -> Option<(bool, Option<usize>)> {
    let (mut is_tracing, mut death) = (false, None);
    for argument in std::env::args().skip(1) {
        if argument == "--trace" {
            is_tracing = true;
        } else {
            let (victim, iteration) = argument.strip_prefix("--kill=")?.split_once('@')?;
            let (victim, iteration) = (victim.parse::<usize>().ok()?, iteration.parse().ok()?);
            death = death.or((victim == rank).then_some(iteration));
        }
    }
    Some((is_tracing, death))
}

fn main() -> Result<()> {
    let mut comm = Communicator::from_env()?;
    let Some((is_tracing, death)) = options(comm.rank()) else {
        eprintln!("usage: conjugate_gradient [--trace] [--kill=RANK@ITERATION]...");
        std::process::exit(2);
    };
    let mut agreed = Checkpoint {
        vectors: vec![0; 6 * POINTS],
        iterations: 0,
        // An infinite norm makes the first direction the residual.
        previous_norm: f64::INFINITY,
        alpha: 1.0,
        goal: 0.0,
        has_converged: false,
        trace: String::new(),
    };
    while !agreed.has_converged {
        let next = step(&comm, &agreed, death);
        if comm.agree(next.is_ok().into())? == 1 {
            agreed = next?;
            if is_tracing && comm.rank() == 0 {
                print!("{}", agreed.trace);
            }
            continue;
        }
        let survivors = comm.shrink()?;
        if survivors.gone().is_empty() {
            // The error was no death, and would only come again.
            return next.and_then(|_| comm.barrier());
        }
        comm = survivors;
        if comm.rank() == 0 {
            eprintln!("ranks {:?} are gone: back to iteration {}", comm.gone(), agreed.iterations);
        }
    }

    if comm.rank() == 0 {
        let u = Vec::from_iter(agreed.vectors[..POINTS].iter().copied().map(f64::from_bits));
        let errors = (0..POINTS).map(|k| (u[k] - parabolas(k).iter().product::<f64>()).abs());
        let (error, total) = (errors.fold(0.0, f64::max), u.iter().sum::<f64>());
        assert!(error < 1e-9, "the solution is wrong");
        let ([down, across], transport) = (Tile::new(0, comm.size()).grid, comm.transport());
        println!("{SIDE} x {SIDE} points on {down} x {across} ranks, over {transport}");
        let (iterations, integral) = (agreed.iterations, total * H * H);
        println!("{iterations} iterations, integral {integral:e}, largest error {error:.1e}");
    }
    comm.finish()
}
