//! Keeps the types and operators of requests alive. A program may free them while a request is pending, and its
//! operator expects the very type that the program has passed.

use crate::abi::{Handle, SUCCESS};
use crate::library::MPI;
use crate::{export, lock, outstanding};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Type,
    Operator,
}

/// For each handle, the requests that use it, and whether the program has freed it.
static USES: Mutex<BTreeMap<(Kind, usize), (usize, bool)>> = Mutex::new(BTreeMap::new());

/// One use of a handle.
pub(crate) struct Retained(Kind, Handle);

impl Retained {
    pub(crate) fn new(kind: Kind, handle: Handle) -> Self {
        lock(&USES).entry((kind, handle.0)).or_default().0 += 1;
        Self(kind, handle)
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        let (key, mut uses) = ((self.0, self.1.0), lock(&USES));
        let (requests, is_freed) = uses.remove(&key).expect("every use is counted");
        uses.extend((requests > 1).then_some((key, (requests - 1, is_freed))));
        drop(uses);
        if requests == 1 && is_freed {
            // SAFETY: the program has given the handle up, and this was its last use.
            unsafe { self.0.original()(&mut self.1) };
        }
    }
}

impl Kind {
    fn original(self) -> unsafe extern "C-unwind" fn(*mut Handle) -> c_int {
        if self == Self::Type { MPI.call.Type_free } else { MPI.call.Op_free }
    }

    /// # Safety
    ///
    /// `place` is the program's argument to the function that frees this kind of handle.
    #[inline(always)]
    unsafe fn free(self, place: *mut Handle) -> c_int {
        // SAFETY: passed on from our caller.
        unsafe {
            if outstanding::any()
                && !place.is_null()
                && MPI.predefined.types.get(MPI.read(place)).is_none()
                && let Some((_, is_freed)) = lock(&USES).get_mut(&(self, MPI.read(place).0))
            {
                *is_freed = true;
                MPI.write(place, if self == Self::Type { MPI.datatype_null } else { MPI.op_null });
                return SUCCESS;
            }
            self.original()(place)
        }
    }
}

export!("_Type_free", (datatype: *mut Handle) => Kind::Type.free(datatype));
export!("_Op_free", (op: *mut Handle) => Kind::Operator.free(op));
