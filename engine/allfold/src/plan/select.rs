//! Chooses the method for a new plan. All ranks choose the same, since the choice depends only on
//! what the ranks agree on.

use super::setting::Setting;
use crate::base::Task;
use allfold_schedule::cost::{Model, Selection, Vector};
use allfold_schedule::{Algorithm, Reach, Refusal, Shape, check};
use rustc_hash::FxHashMap;

/// The cost model, and the ranges of counts for which the model has been asked. Calls share a range
/// if they differ only in their root, or in operators that cost the same.
#[derive(Debug)]
pub(super) struct Selector {
    model: Model,
    known: FxHashMap<(Option<Algorithm>, Shape, Vector), Vec<Selection>>,
}

impl Selector {
    pub(super) fn new(setting: &Setting) -> Self {
        let model = Model::with_tiers(setting.size, setting.nodes.clone());
        Self { model, known: FxHashMap::default() }
    }

    pub(super) fn select(
        &mut self,
        task: &Task<'_>,
        Setting { size, link, any_order, forced, .. }: &Setting,
    ) -> Result<&Selection, Refusal> {
        let mut shape = task.shape(*size);
        let for_the_job = forced.get(&task.name()).filter(|_| shape.reach == Reach::All);
        let forced = task.options.algorithm.or(for_the_job.copied());
        if let Some(forced) = forced {
            let mut named = shape;
            named.collective = task.name();
            check(forced, named, task.kernel.is_commutative())?;
        }
        shape.root = 0;
        let known = self.known.entry((forced, shape, Vector::new(0, task.kernel))).or_default();
        let found = known.iter().position(|selection| selection.counts.contains(&task.count));
        let index = found.unwrap_or_else(|| {
            let vector = Vector::new(task.count, task.kernel);
            known.push(self.model.select(forced, shape, &vector, *any_order, link));
            known.len() - 1
        });
        Ok(&known[index])
    }
}
