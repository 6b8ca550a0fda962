//! Waiting for whichever of several calls ends first.

use super::pending::Pending;
use super::persistent::Persistent;
use super::request::Request;
use smallvec::SmallVec;
use std::time::Duration;

/// A [`Request`] or a [`Persistent`] call, or a reference to one. Requests of different types can be mixed as
/// `&mut dyn Waitable`.
pub trait Waitable: sealed::Waitable {}

impl<W: sealed::Waitable + ?Sized> Waitable for W {}

mod sealed {
    use crate::api::pending::Pending;

    pub trait Waitable {
        fn pending(&mut self) -> &mut Pending;
    }
}

impl<I, O> sealed::Waitable for Request<'_, I, O> {
    fn pending(&mut self) -> &mut Pending {
        &mut self.pending
    }
}

impl<T, I, O> sealed::Waitable for Persistent<'_, T, I, O> {
    fn pending(&mut self) -> &mut Pending {
        &mut self.request.pending
    }
}

impl<W: sealed::Waitable + ?Sized> sealed::Waitable for &mut W {
    fn pending(&mut self) -> &mut Pending {
        (**self).pending()
    }
}

/// Waits until any of `requests` is complete or has failed, and returns its index. A wait for that request then
/// returns at once. The requests may belong to different communicators.
///
/// A request is left out once this function, a test or a wait has reported its end, and so is a persistent call
/// that has not been started. The result is `None` if no request is left.
///
/// ```
/// use allfold::Call;
///
/// allfold::loopback(3, |comm| {
///     if comm.rank() > 0 {
///         return comm.send(&[comm.rank()], 0, 0).unwrap();
///     }
///     let mut requests = Vec::from_iter((1..3).map(|from| comm.start(Call::receive([0_usize], from, 0))));
///     let mut sum = 0;
///     while let Some(index) = allfold::wait_any(&mut requests) {
///         sum += requests.swap_remove(index).wait().unwrap().output[0];
///     }
///     assert_eq!(sum, 3);
/// });
/// ```
pub fn wait_any(requests: &mut [impl Waitable]) -> Option<usize> {
    let all = requests.iter_mut().map(|request| &*request.pending()).enumerate();
    let all = SmallVec::<[_; 16]>::from_iter(all.filter(|(_, pending)| pending.is_unreported()));
    let index = Pending::wait_any(&all, Duration::MAX)?;
    drop(all);
    // This marks the end as reported. The request keeps its outcome.
    let _ = requests[index].pending().wait_for(Duration::ZERO);
    Some(index)
}
