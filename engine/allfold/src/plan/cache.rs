//! The plans of a communicator's latest kinds of call.

use super::{Plan, Setting};
use crate::task::Task;

/// Plans kept by one communicator. More spare a program with many kinds of call the rebuilding, and
/// make the search for a plan longer.
const CACHED_PLANS: usize = 64;

/// The most recently used comes first.
#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "reordering moves pointers instead of whole plans")]
pub(crate) struct Plans(Vec<Box<Plan>>);

impl Plans {
    /// Makes `task`'s plan the current one. Returns whether it was another before.
    #[inline]
    pub(crate) fn prepare(&mut self, task: &Task<'_>, setting: &Setting) -> bool {
        let is_repeat = self.0.first().is_some_and(|plan| plan.serves(task));
        if !is_repeat {
            self.switch(task, setting);
        }
        !is_repeat
    }

    #[inline(never)]
    fn switch(&mut self, task: &Task<'_>, setting: &Setting) {
        let index = self.0.iter().position(|plan| plan.serves(task)).unwrap_or_else(|| {
            let plan = Box::new(Plan::new(task, setting, &self.0));
            self.0.truncate(CACHED_PLANS - 1);
            self.0.push(plan);
            self.0.len() - 1
        });
        (0..index).rev().for_each(|place| self.0.swap(place, place + 1));
    }

    /// The plan that was last prepared.
    #[inline]
    pub(crate) fn current(&mut self) -> &mut Plan {
        &mut self.0[0]
    }
}
