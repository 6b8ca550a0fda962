//! Vectors that are allocated from a communicator.

use super::communicator::Communicator;
use crate::base::{Purpose, Result};
use allfold_transport::support::{agree, with_ulimit_cure};
use allfold_transport::{Allocator, ConnectError, Exchange, Memory};
use bytemuck::Zeroable;
use memmap2::{MmapMut, MmapRaw};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// The least page size of any system.
const PAGE_BYTES: usize = 4096;

/// A vector that its communicator's calls need not copy: ranks on the same node fold straight out of
/// it, and a fabric registers it once. [`Communicator::shared_buffer`] makes one.
///
/// It is a slice like any other. Pass it, or any part of it, as a call's input or output, whatever the
/// other ranks pass. To other communicators it is ordinary memory.
///
/// Peers can only read it, and only during a call that it is given to. So it stays whole and usable
/// after any error, and may outlive its communicator. Dropping it waits for nobody. A forked child
/// may share its memory instead of getting a copy.
pub struct SharedBuffer<T> {
    items: NonNull<[T]>,
    _memory: Arc<dyn Memory>,
}

// SAFETY: it owns its items, as a box does.
unsafe impl<T: Send> Send for SharedBuffer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for SharedBuffer<T> {}

impl Communicator {
    /// Allocates a [`SharedBuffer`] of `len` zeros. All ranks call this together, and may ask for
    /// different lengths and types. It takes far longer than a short call, so keep the buffer.
    ///
    /// If any rank lacks the [resources](crate::ErrorKind::Resources), it fails on all ranks and the
    /// communicator stays whole.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// let comm = allfold::Communicator::from_env()?;
    /// let mut gradient = comm.shared_buffer::<f32>(1 << 20)?;
    /// let mut total = comm.shared_buffer(1 << 20)?;
    /// gradient.fill(0.5);
    /// comm.allreduce(&gradient, &mut total, Sum)?;
    /// assert_eq!(total[0], 0.5 * comm.size() as f32);
    /// # Ok::<(), allfold::Error>(())
    /// ```
    pub fn shared_buffer<T: Zeroable + Copy>(&self, len: usize) -> Result<SharedBuffer<T>> {
        const { assert!(align_of::<T>() <= PAGE_BYTES, "elements may be aligned to at most 4096") };
        let bytes = len.saturating_mul(size_of::<T>()).max(1);
        let allocator = self.allocator.as_deref().filter(|_| self.size() > 1).unwrap_or(&Private);
        let memory = allocator.allocate(bytes, &mut self.exchange(Purpose::Allocate));
        let memory = memory.map_err(|error| self.calls.shared.roster.connect_error(error))?;
        assert!(memory.bytes().len() >= bytes, "the transport has allocated too little");
        self.calls.with_engine(|engine| engine.adopt(&memory))?;
        let items = NonNull::slice_from_raw_parts(memory.bytes().cast(), len);
        Ok(SharedBuffer { items, _memory: memory })
    }
}

/// The allocator for communicators in which no peer can map this rank's memory.
struct Private;

struct Pages(MmapRaw);

// SAFETY: it is a new private mapping.
unsafe impl Memory for Pages {
    fn bytes(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).expect("a mapping is never at address 0");
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

impl Allocator for Private {
    fn allocate(
        &self,
        bytes: usize,
        exchange: &mut dyn Exchange,
    ) -> Result<Arc<dyn Memory>, ConnectError> {
        let map = MmapMut::map_anon(bytes).map_err(|error| {
            format!("cannot get {bytes} bytes: {}", with_ulimit_cure(&error, bytes as u64))
        });
        Ok(Arc::new(Pages(agree(exchange, map, |_| Vec::new())?.0.into())))
    }
}

impl<T> Deref for SharedBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned, long enough and kept by `self`. It began as zeros, which are
        // a `T`, and only `deref_mut` lets anyone write to it.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for SharedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`. A peer that reads it too late does so through a mapping of its own,
        // with no reference, and drops what it has read.
        unsafe { self.items.as_mut() }
    }
}

impl<T> AsRef<[T]> for SharedBuffer<T> {
    #[inline]
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for SharedBuffer<T> {
    #[inline]
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
