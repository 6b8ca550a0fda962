//! Which algorithm a call gets when none is forced. All ranks decide alike, from what they share.

use super::Setting;
use crate::task::Task;
use allfold_schedule::{Algorithm, Collective, MAX_FAN};
use allfold_transport::Capabilities;

/// Up to this many bytes read from its group, a rank folds whole vectors. Beyond, slices save more
/// in reading than their second round costs.
const FLAT_READ_BYTES: usize = 16 << 10;

/// Up to this many bytes, a reduce-scatter publishes its whole vector at once. Beyond, a message
/// for each reader lets the first start while the rest are being written.
const FLAT_SCATTER_BYTES: usize = 1 << 10;

/// Without shared slots: up to this many bytes for each rank, few rounds beat little volume.
const LOG_DEPTH_BYTES_PER_RANK: usize = 1 << 10;

pub(super) fn algorithm(task: &Task<'_>, setting: &Setting) -> Algorithm {
    use Collective::*;
    let (bytes, size) = (task.count * task.kernel.element_size(), setting.size);
    // With two ranks, slices would move as many bytes as whole vectors do.
    let is_short = |limit: usize| size <= 2 || task.count < size || bytes <= limit;

    if setting.capabilities.contains(Capabilities::SHARED_SLOTS) {
        match task.collective {
            ReduceScatter if size > 2 && bytes <= FLAT_SCATTER_BYTES => Algorithm::Flat,
            ReduceScatter => Algorithm::Sliced,
            Allreduce | Reduce | Scan | Exscan
                if !is_short(FLAT_READ_BYTES / size.min(MAX_FAN)) =>
            {
                Algorithm::Sliced
            }
            _ => Algorithm::Flat,
        }
    } else {
        match task.collective {
            ReduceScatter => Algorithm::Pairwise,
            Allreduce | Reduce | Scan | Exscan if !is_short(LOG_DEPTH_BYTES_PER_RANK * size) => {
                Algorithm::Pairwise
            }
            Reduce | Broadcast => Algorithm::Binomial,
            _ => Algorithm::RecursiveDoubling,
        }
    }
}
