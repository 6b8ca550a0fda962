//! Copies into slots, whose cache lines another core has read last. For long reads plain `memcpy` is faster.

use std::sync::LazyLock;

/// Just above this length glibc's `memcpy` switches to `rep movsb`, which on most CPUs is slow to start on lines that
/// another core holds. Copies are therefore cut into parts of this length, up to `STRING_COPY_BYTES`, where
/// the slow start no longer matters.
const VECTOR_COPY_BYTES: usize = 2 << 10;
const STRING_COPY_BYTES: usize = 16 << 10;

/// Whether `rep movsb` is the fastest way to fill a slot of more than `VECTOR_COPY_BYTES`, wherever its readers are.
/// That holds for AMD's Zen 5, where it is up to twice as fast as vector stores, and faster than streaming stores too.
pub(super) static HAS_FAST_STRING_COPY: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(all(target_arch = "x86_64", not(any(miri, asan))))]
    {
        use std::arch::x86_64::__cpuid;
        const ZEN_5_FAMILY: u32 = 0x1a;
        let (vendor, signature) = (__cpuid(0), __cpuid(1).eax);
        let name = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        name.as_flattened() == b"AuthenticAMD" && family >= ZEN_5_FAMILY
    }
    #[cfg(not(all(target_arch = "x86_64", not(any(miri, asan)))))]
    false
});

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
    if *HAS_FAST_STRING_COPY {
        // SAFETY: passed on from our caller. Like any store, the instruction's stores are seen before later ones.
        // Newer versions of glibc never use the instruction on AMD.
        #[cfg(target_arch = "x86_64")]
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rcx") len => _,
                inout("rsi") from => _,
                inout("rdi") to => _,
                options(nostack, preserves_flags),
            );
        };
    }
    let part = if len <= STRING_COPY_BYTES { VECTOR_COPY_BYTES } else { len };
    for done in (0..len).step_by(part) {
        // SAFETY: the parts make up the `len` bytes.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), part.min(len - done)) };
    }
}
