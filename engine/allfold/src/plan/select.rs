//! Chooses the method for a new plan. All ranks choose the same, since the choice depends only on
//! what the ranks agree on.

use super::setting::Setting;
use crate::base::Task;
use allfold_schedule::cost::{Costs, Link, Model, Selection, Vector};
use allfold_schedule::{Algorithm, Placement, Reach, Refusal, Shape, check};
use allfold_transport::support::ForkGuard;
use rustc_hash::FxHashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

/// A selector starts afresh once it knows this many kinds of call, which bounds its memory.
const MAX_KINDS: usize = 512;

/// The selectors of this process's communicators. A forked child must not wait for their locks, which a thread of its
/// parent may have held.
static SELECTORS: LazyLock<ForkGuard<Mutex<Vec<Weak<Selector>>>>> =
    LazyLock::new(|| ForkGuard::new(Mutex::default()));

/// Asking the cost model about a kind of call takes as long as hundreds of short calls. Communicators for which it
/// has the same answers therefore share a selector.
#[derive(Debug)]
pub(super) struct Selector {
    size: usize,
    link: Link,
    nodes: Option<(Placement, Costs)>,
    any_order: bool,
    answers: Mutex<Answers>,
}

/// The cost model, and the ranges of counts for which the model has been asked. Calls share a range
/// if they differ only in their root, or in operators that cost the same.
#[derive(Debug)]
struct Answers {
    model: Model,
    known: FxHashMap<(Option<Algorithm>, Shape, Vector), Vec<Selection>>,
}

impl Answers {
    fn new(setting: &Setting) -> Self {
        Self {
            model: Model::with_tiers(setting.size, setting.nodes.clone()),
            known: FxHashMap::default(),
        }
    }
}

impl Selector {
    pub(super) fn new(setting: &Setting) -> Arc<Self> {
        let Setting { size, link, any_order, .. } = *setting;
        let answers = Answers::new(setting).into();
        Arc::new(Self { size, link, nodes: setting.nodes.clone(), any_order, answers })
    }

    /// A selector that is in use for such a `setting`, or else a new one.
    pub(super) fn shared(setting: &Setting) -> Arc<Self> {
        if SELECTORS.is_inherited() {
            return Self::new(setting);
        }
        let mut all = SELECTORS.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|selector| selector.strong_count() > 0);
        let found = all.iter().filter_map(Weak::upgrade).find(|selector| selector.suits(setting));
        found.unwrap_or_else(|| {
            let selector = Self::new(setting);
            all.push(Arc::downgrade(&selector));
            selector
        })
    }

    fn suits(&self, setting: &Setting) -> bool {
        let have_same_nodes = || match (&self.nodes, &setting.nodes) {
            (Some((ours, inside)), Some((theirs, costs))) => {
                inside == costs
                    && (0..self.size).all(|rank| ours.node_of(rank) == theirs.node_of(rank))
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        (self.size, self.link, self.any_order) == (setting.size, setting.link, setting.any_order)
            && have_same_nodes()
    }

    pub(super) fn select(&self, task: &Task<'_>, setting: &Setting) -> Result<Selection, Refusal> {
        let Setting { size, link, any_order, forced, .. } = setting;
        let mut shape = task.shape(*size);
        let for_the_job = forced.get(&task.name()).filter(|_| shape.reach == Reach::All);
        let forced = task.options.algorithm.or(for_the_job.copied());
        if let Some(forced) = forced {
            let mut named = shape;
            named.collective = task.name();
            check(forced, named, task.kernel.is_commutative())?;
        }
        shape.root = 0;
        let answers = &mut *self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.known.len() >= MAX_KINDS {
            *answers = Answers::new(setting);
        }
        let known = answers.known.entry((forced, shape, Vector::new(0, task.kernel))).or_default();
        let found = known.iter().position(|selection| selection.counts.contains(&task.count));
        let index = found.unwrap_or_else(|| {
            let vector = Vector::new(task.count, task.kernel);
            known.push(answers.model.select(forced, shape, &vector, *any_order, link));
            known.len() - 1
        });
        Ok(known[index].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::setting::Neighbours;

    fn setting(rank: usize, nodes: Option<[usize; 4]>) -> Setting {
        Setting {
            rank,
            size: 4,
            link: Link {
                costs: Costs::SOCKETS,
                shared_slots: false,
                overlaps_tiers: false,
                piece_bytes: 1 << 16,
            },
            nodes: nodes.map(|nodes| (Placement::new(nodes), Costs::CROWDED)),
            direct: false,
            neighbours: Neighbours::None,
            segment_bytes: 1 << 16,
            any_order: false,
            threads: 1,
            forced: Default::default(),
        }
    }

    #[test]
    fn a_selector_is_shared_only_where_the_model_has_the_same_answers() {
        let blocks = Some([0, 0, 1, 1]);
        let first = Selector::shared(&setting(0, blocks));
        let is_shared = |setting| Arc::ptr_eq(&first, &Selector::shared(&setting));
        let of_another_thread = std::thread::spawn(move || Selector::shared(&setting(3, blocks)));
        assert!(Arc::ptr_eq(&first, &of_another_thread.join().unwrap()));
        let others = [
            setting(0, None),
            setting(0, Some([0, 1, 0, 1])),
            Setting { any_order: true, ..setting(0, blocks) },
            Setting { link: Link { piece_bytes: 1 << 12, ..first.link }, ..setting(0, blocks) },
        ];
        assert_eq!(others.map(is_shared), [false; 4]);
    }
}
