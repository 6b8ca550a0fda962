//! Which calls are counted together, and what they are called.

use super::statistics::CallStatistics;
use crate::base::{Purpose, Route, Task};
use allfold_kernels::KernelId;
use allfold_schedule::{Algorithm, Collective};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Collective(Collective, Purpose, KernelId),
    /// A send, a receive or both.
    Pair(&'static str),
    /// The calls beyond the most kinds that a recorder keeps apart.
    Other,
}

impl Kind {
    pub(crate) fn of_collective(task: &Task<'_>) -> Self {
        let purpose =
            if let Purpose::Subcube(_) = task.purpose { Purpose::Subcube(0) } else { task.purpose };
        Self::Collective(task.collective, purpose, task.key.kernel)
    }

    pub(crate) fn of_pair(route: Route) -> Self {
        Self::Pair(route.name())
    }

    /// This kind's totals before its first call.
    pub(super) fn no_calls(self, algorithm: Option<Algorithm>) -> CallStatistics {
        let name = match self {
            Self::Collective(_, Purpose::Split, _) => "split".to_owned(),
            Self::Collective(_, Purpose::Finish, _) => "finish".to_owned(),
            Self::Collective(_, Purpose::Allocate, _) => "shared_buffer".to_owned(),
            Self::Collective(collective, Purpose::Segmented, _) => {
                format!("segmented {collective}")
            }
            Self::Collective(collective, Purpose::Subcube(_), _) => {
                format!("sub-cube {collective}")
            }
            Self::Collective(collective, ..) => collective.to_string(),
            Self::Pair(name) => name.to_owned(),
            Self::Other => "other".to_owned(),
        };
        let (operator, data_type) = match self {
            Self::Collective(collective, _, kernel) if collective.is_a_reduction() => {
                (Some(kernel.operator_name()), Some(kernel.type_name()))
            }
            _ => (None, None),
        };
        CallStatistics { name, operator, data_type, algorithm, ..CallStatistics::default() }
    }
}
