//! A communicator's cache of plans.

use super::call::{Plan, PlanHandle};
use super::select::Selector;
use super::setting::Setting;
use crate::base::{Key, Task};
use allfold_schedule::{Algorithm, Refusal};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The cache is emptied of unpinned plans after this many instructions have been added to it, which
/// take about 5 MB. A larger cache plans less often when a program makes very many kinds of call.
const CACHED_INSTRUCTIONS: usize = 32 << 10;

/// A plan counts as at least this many instructions, so at most 512 unpinned plans are cached.
const LEAST_INSTRUCTIONS: usize = 64;

/// More hints would collide less often among many kinds of call, and take more of the L1 cache.
const HINTS: usize = 512;

/// The place of `key` among the hints.
#[inline]
fn hint_for(Key { kernel, kind }: Key) -> usize {
    let mixed = (kernel.to_bits() ^ kind.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> (u64::BITS - HINTS.ilog2())) as usize
}

#[derive(Debug)]
pub(crate) struct Plans {
    plans: Vec<Plan>,
    /// The index of the latest call's plan, which is sized for that call. Out of range at first.
    current: usize,
    /// The indices of the plans for each kind of call. They serve different ranges of counts.
    by_key: FxHashMap<Key, SmallVec<[u32; 4]>>,
    /// The index of the plan that a kind of call has used last, unless another kind has overwritten
    /// it. Trying that plan first saves most look-ups in `by_key`.
    hints: [u16; HINTS],
    /// The instructions that have been added since the cache was last emptied.
    added: usize,
    selector: Arc<Selector>,
    setting: Setting,
}

impl Plans {
    pub(crate) fn new(setting: Setting) -> Self {
        Self::with_selector(Selector::shared(&setting), setting)
    }

    pub(super) fn with_selector(selector: Arc<Selector>, setting: Setting) -> Self {
        let (plans, by_key) = Default::default();
        Self { plans, current: usize::MAX, by_key, hints: [0; HINTS], added: 0, selector, setting }
    }

    /// The current plan, if it is known to be sized for `task`.
    #[inline]
    pub(crate) fn ready_for(&mut self, task: &Task<'_>) -> Option<&mut Plan> {
        self.plans.get_mut(self.current).filter(|plan| plan.is_sized_for(task))
    }

    /// The plan that `task`'s kind of call has used last, if it serves `task`. It is sized for `task`, and becomes the
    /// current one.
    #[inline(always)]
    pub(crate) fn return_to(&mut self, task: &Task<'_>) -> Option<&Plan> {
        let index = usize::from(self.hints[hint_for(task.key)]);
        let plan = self.plans.get_mut(index)?;
        if !plan.is_sized_for(task) {
            plan.serves(task).then(|| plan.resize(task))?;
        }
        self.current = index;
        Some(plan)
    }

    /// Makes `task`'s plan the current one, and sizes it for `task`.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, task: &Task<'_>) -> Result<&Plan, Refusal> {
        let hint = hint_for(task.key);
        self.current = match self.hints[hint].into() {
            index if self.plans.get(index).is_some_and(|plan: &Plan| plan.serves(task)) => index,
            _ => self.find_or_add(task)?,
        };
        self.hints[hint] = self.current as u16;
        let plan = &mut self.plans[self.current];
        if !plan.is_sized_for(task) {
            plan.resize(task);
        }
        Ok(plan)
    }

    /// Returns a handle that keeps `task`'s plan, and the bytes of scratch that the plan needs. The
    /// current plan does not change, since a call may be running it.
    pub(crate) fn pin(&mut self, task: &Task<'_>) -> Result<(PlanHandle, usize), Refusal> {
        let index = self.find_or_add(task)?;
        Ok((self.plans[index].handle.clone(), self.plans[index].program.scratch_bytes))
    }

    /// The oldest plan that serves `task` is taken. That is the plan that `pin` has kept for the
    /// task, even if a later plan's range overlaps it.
    #[inline(never)]
    fn find_or_add(&mut self, task: &Task<'_>) -> Result<usize, Refusal> {
        let indices = self.by_key.get(&task.key).map_or(&[][..], |indices| indices);
        let mut indices = indices.iter().map(|&index| index as usize);
        indices.find(|&index| self.plans[index].serves(task)).map_or_else(|| self.add(task), Ok)
    }

    #[cold]
    fn add(&mut self, task: &Task<'_>) -> Result<usize, Refusal> {
        if self.added >= CACHED_INSTRUCTIONS {
            self.evict();
        }
        let plan = Plan::new(task, &self.selector.select(task, &self.setting)?, &self.setting);
        #[cfg(any(test, debug_assertions))]
        let plan = super::validate::validated(plan, task, &self.setting);
        self.added += plan.program.instructions.len().max(LEAST_INSTRUCTIONS);
        Ok(self.insert(plan))
    }

    fn insert(&mut self, plan: Plan) -> usize {
        self.by_key.entry(plan.key).or_default().push(self.plans.len() as u32);
        self.plans.push(plan);
        self.plans.len() - 1
    }

    /// Drops all plans but the pinned ones and the current one.
    fn evict(&mut self) {
        self.added = 0;
        self.by_key.clear();
        let current = self.current;
        for (index, plan) in std::mem::take(&mut self.plans).into_iter().enumerate() {
            if index == current {
                self.current = self.insert(plan);
            } else if plan.handle.is_held() {
                self.insert(plan);
            }
        }
    }

    pub(crate) fn current_algorithm(&self) -> Option<Algorithm> {
        self.plans.get(self.current).map(|plan| plan.signature.algorithm())
    }

    /// The plan that was last prepared.
    #[inline]
    pub(crate) fn current(&mut self) -> &mut Plan {
        &mut self.plans[self.current]
    }
}
