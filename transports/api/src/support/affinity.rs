//! Affinity masks of any length. The C library's `cpu_set_t` ends at 1,024 CPUs.

use nix::errno::Errno;
use nix::libc::{self, c_ulong};
use nix::unistd::Pid;

const WORD_BITS: usize = c_ulong::BITS as usize;

/// The lengths of mask that are tried, in CPUs. Linux can be built for 8,192 at most.
const LEAST_CPUS: usize = 1 << 10;
const MOST_CPUS: usize = 1 << 20;

/// A set of CPUs, as sched_setaffinity(2) takes it.
#[derive(Clone, Debug, Default)]
pub struct CpuMask(Vec<c_ulong>);

impl CpuMask {
    /// The set of `cpus`.
    pub fn new(cpus: &[usize]) -> Self {
        let mut words = vec![0; cpus.iter().max().map_or(0, |last| last / WORD_BITS + 1)];
        cpus.iter().for_each(|cpu| words[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS));
        Self(words)
    }

    /// The CPUs that this thread may run on.
    pub fn of_this_thread() -> nix::Result<Self> {
        Self::read(|words| {
            // SAFETY: the call writes no more than the bytes that it is given.
            Errno::result(unsafe {
                libc::sched_getaffinity(0, size_of_val(words), words.as_mut_ptr().cast())
            })
        })
    }

    /// The kernel refuses with `EINVAL` a mask that is shorter than its own, so the mask grows.
    fn read(get: impl Fn(&mut [c_ulong]) -> nix::Result<i32>) -> nix::Result<Self> {
        let mut words = vec![0; LEAST_CPUS / WORD_BITS];
        loop {
            match get(&mut words) {
                Err(Errno::EINVAL) if words.len() * WORD_BITS < MOST_CPUS => {
                    words.resize(2 * words.len(), 0);
                }
                outcome => return outcome.map(|_| Self(words)),
            }
        }
    }

    /// Binds this thread to these CPUs. It does not allocate, so it may run between fork and exec.
    pub fn bind_this_thread(&self) -> nix::Result<()> {
        self.bind(Pid::from_raw(0))
    }

    /// Binds the thread with that id to these CPUs.
    pub fn bind(&self, thread: Pid) -> nix::Result<()> {
        // SAFETY: the call reads no more than the bytes that it is given.
        let status = unsafe {
            libc::sched_setaffinity(thread.as_raw(), size_of_val(&*self.0), self.0.as_ptr().cast())
        };
        Errno::result(status).map(drop)
    }

    /// The CPUs' numbers, in rising order.
    pub fn cpus(&self) -> Vec<usize> {
        let is_set = |cpu: &usize| self.0[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1;
        (0..self.0.len() * WORD_BITS).filter(is_set).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_with_8192_cpus_has_its_whole_mask_read() {
        let cpus = [0, 63, 64, 1023, 1024, 8191];
        let CpuMask(kernels) = CpuMask::new(&cpus);
        let get = |words: &mut [c_ulong]| {
            words.get_mut(..kernels.len()).ok_or(Errno::EINVAL)?.copy_from_slice(&kernels);
            Ok(0)
        };
        assert_eq!(CpuMask::read(get).unwrap().cpus(), cpus);
        assert_eq!(CpuMask::read(|_| Err(Errno::EINVAL)).unwrap_err(), Errno::EINVAL);
    }

    #[test]
    fn a_thread_is_bound_by_a_mask_that_is_longer_than_the_c_librarys() {
        let last = CpuMask::of_this_thread().unwrap().cpus().pop().unwrap();
        let bound = std::thread::spawn(move || {
            CpuMask::new(&[last, MOST_CPUS - 1]).bind_this_thread().unwrap();
            CpuMask::of_this_thread().unwrap().cpus()
        });
        assert_eq!(bound.join().unwrap(), [last]);
    }
}
