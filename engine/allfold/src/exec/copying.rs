//! Copies into slots, whose cache lines another core has read last. For long reads plain `memcpy` is faster.

/// Just above this length glibc's `memcpy` switches to `rep movsb`, which is slow to start on lines that
/// another core holds. Copies are therefore cut into parts of this length, up to `STRING_COPY_BYTES`, where
/// the slow start no longer matters.
const VECTOR_COPY_BYTES: usize = 2 << 10;
const STRING_COPY_BYTES: usize = 16 << 10;

/// Like `memcpy`, but avoids the lengths at which `memcpy` is slow.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every arm stays within `len` bytes.
    unsafe {
        match len {
            8..=16 => {
                from.copy_to_nonoverlapping(to, 8);
                from.add(len - 8).copy_to_nonoverlapping(to.add(len - 8), 8);
            }
            ..=VECTOR_COPY_BYTES => from.copy_to_nonoverlapping(to, len),
            _ => copy_long(from, to, len),
        }
    }
}

/// # Safety
///
/// As for [`copy`]; `len` is not 0.
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let part = if len <= STRING_COPY_BYTES { VECTOR_COPY_BYTES } else { len };
    for done in (0..len).step_by(part) {
        // SAFETY: the parts make up the `len` bytes.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), part.min(len - done)) };
    }
}
