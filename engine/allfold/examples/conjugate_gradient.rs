//! Solves `-u'' = 1` on (0, 1) with `u = 0` at both ends, by conjugate gradients.
//!
//! Each rank holds a run of grid points. Dot products are allreduces, so every rank takes the same
//! steps, and the same ones on every run.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/conjugate_gradient
//! ```

use allfold::op::{Max, Sum};
use allfold::{Communicator, Result};

const POINTS_PER_RANK: usize = 250;
const TOLERANCE: f64 = 1e-12;

fn dot(comm: &Communicator, a: &[f64], b: &[f64]) -> Result<f64> {
    comm.allreduce_scalar(a.iter().zip(b).map(|(a, b)| a * b).sum(), Sum)
}

/// The matrix with 2 on its diagonal and -1 beside it, times `x`.
fn apply(comm: &Communicator, x: &[f64]) -> Result<Vec<f64>> {
    let mut ends = vec![[0.0; 2]; comm.size()];
    comm.allgather([[x[0], x[x.len() - 1]]], &mut ends)?;
    let below = comm.rank().checked_sub(1).map_or(0.0, |rank| ends[rank][1]);
    let above = ends.get(comm.rank() + 1).map_or(0.0, |ends| ends[0]);
    let padded = [&[below], x, &[above]].concat();
    Ok(padded.windows(3).map(|x| 2.0 * x[1] - x[0] - x[2]).collect())
}

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    let points = POINTS_PER_RANK * comm.size();
    let h = 1.0 / (points + 1) as f64;

    let mut u = vec![0.0; POINTS_PER_RANK];
    let mut residual = vec![h * h; POINTS_PER_RANK];
    let mut direction = residual.clone();
    let mut norm = dot(&comm, &residual, &residual)?;
    let goal = norm * TOLERANCE * TOLERANCE;
    let mut iterations = 0;
    while norm > goal && iterations < points {
        let image = apply(&comm, &direction)?;
        let step = norm / dot(&comm, &direction, &image)?;
        for i in 0..POINTS_PER_RANK {
            u[i] += step * direction[i];
            residual[i] -= step * image[i];
        }
        let previous = std::mem::replace(&mut norm, dot(&comm, &residual, &residual)?);
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + norm / previous * *direction;
        }
        iterations += 1;
    }

    // The solution is a parabola, for which the three-point stencil is exact.
    let error = u.iter().enumerate().map(|(i, u)| {
        let x = (comm.rank() * POINTS_PER_RANK + i + 1) as f64 * h;
        (u - x * (1.0 - x) / 2.0).abs()
    });
    if let Some(error) = comm.reduce_scalar(error.fold(0.0, f64::max), Max, 0)? {
        println!("{points} points, {iterations} iterations, largest error {error:.1e}");
        assert!(error < 1e-9, "the solver did not converge");
    }
    comm.finish()
}
