//! Solves Poisson's equation on the unit square, with `u = 0` on its boundary, by pipelined conjugate gradients.
//!
//! The ranks form a 2-D grid, and each holds a tile of the points. The halo travels while the stencil runs on the
//! tile's interior. An iteration's two dot products share one allreduce, which overlaps the whole stencil. With
//! `ALLFOLD_PROGRESS=thread` the calls advance during that work, and otherwise only inside allfold.
//!
//! The dot products are exact, so every iteration has the same bits on any number of ranks. `--trace` prints them.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/conjugate_gradient [--trace]
//! ```

use allfold::op::{Max, Sum};
use allfold::{Accumulator, Call, Communicator, InPlace, Result};

/// The unknowns along each axis.
const SIDE: usize = 96;
const TOLERANCE: f64 = 1e-8;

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

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    let tile = Tile::new(comm.rank(), comm.size());
    let is_tracing = std::env::args().any(|argument| argument == "--trace") && comm.rank() == 0;

    // The solution is a product of two parabolas, for which the stencil is exact.
    let h = 1.0 / (SIDE + 1) as f64;
    let parabolas = |k: usize| {
        let position = [tile.origin[0] + k / tile.width, tile.origin[1] + k % tile.width];
        position.map(|i| i as f64 * h * (1.0 - i as f64 * h))
    };
    // With the matrix A: the residual r, the direction p, w = Ar, q = Aw, s = Ap and z = As.
    let [mut u, mut r, mut p, mut w, mut q, mut s, mut z] = [(); 7].map(|()| vec![0.0; tile.len]);
    for k in tile.points() {
        r[k] = 2.0 * h * h * parabolas(k).iter().sum::<f64>();
    }
    let goal = comm.allreduce_scalar(tile.dot(&r, &r), Sum)?.round::<f64>() * TOLERANCE * TOLERANCE;
    tile.apply(&comm, &mut r, &mut w)?;

    // An infinite norm makes the first direction the residual.
    let (mut previous_norm, mut alpha, mut iterations) = (f64::INFINITY, 1.0, 0);
    loop {
        let dots = comm.start(Call::allreduce(InPlace, [tile.dot(&r, &r), tile.dot(&w, &r)], Sum));
        tile.apply(&comm, &mut w, &mut q)?;
        let [norm, w_dot_r] = dots.wait()?.output.map(|sum| sum.round::<f64>());
        if is_tracing {
            // These digits identify the bits.
            println!("iteration {iterations}: r.r = {norm:e}, w.r = {w_dot_r:e}");
        }
        if norm <= goal {
            break;
        }
        assert!(iterations < SIDE * SIDE, "the solver does not converge");

        let beta = norm / previous_norm;
        alpha = norm / (w_dot_r - beta * norm / alpha);
        for k in tile.points() {
            z[k] = q[k] + beta * z[k];
            s[k] = w[k] + beta * s[k];
            p[k] = r[k] + beta * p[k];
            u[k] += alpha * p[k];
            r[k] -= alpha * s[k];
            w[k] -= alpha * z[k];
        }
        (previous_norm, iterations) = (norm, iterations + 1);
    }

    let total = comm.exact_sum(&Vec::from_iter(tile.points().map(|k| u[k])))?;
    let errors = tile.points().map(|k| (u[k] - parabolas(k).iter().product::<f64>()).abs());
    if let Some(error) = comm.reduce_scalar(errors.fold(0.0, f64::max), Max, 0)? {
        assert!(error < 1e-9, "the solution is wrong");
        let ([down, across], transport) = (tile.grid, comm.transport());
        println!("{SIDE} x {SIDE} points on {down} x {across} ranks, over {transport}");
        println!(
            "{iterations} iterations, integral {:e}, largest error {error:.1e}",
            total * h * h
        );
    }
    comm.finish()
}
