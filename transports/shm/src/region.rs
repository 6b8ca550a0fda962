//! Regions: files in `/dev/shm` that a group maps. None is left behind, and no access to one can fault.

use allfold_transport::support::{ByteLock, Ulimit, agree};
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::errno::Errno;
use nix::fcntl::{OFlag, posix_fallocate};
use nix::libc;
use nix::sys::mman::{ProtFlags, mprotect, shm_open, shm_unlink};
use nix::sys::stat::{Mode, fchmod};
use nix::sys::statvfs::statvfs;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

/// Where Linux shows POSIX shared memory.
const FOLDER: &str = "/dev/shm";

/// The byte that the rank which makes a region locks.
const MAKER_BYTE: usize = 0;

/// A region's name is this and 32 random hexadecimal digits.
const PREFIX: &str = "allfold-";

/// A folder is *roomy* if it has this much free space, and room for `ROOMY_REGIONS` regions like the new one. In
/// a folder with less, a region is committed at once, so that a lack of space fails only the connecting.
const ROOMY_BYTES: usize = 4 << 30;
const ROOMY_REGIONS: usize = 64;

/// Memory that all ranks of a group have mapped, with a part for each. Its file is unlinked,
/// so the memory is freed when the last rank unmaps it.
#[derive(Debug)]
pub struct Region {
    map: MmapRaw,
    /// Where each part starts, and the last one ends.
    edges: Vec<usize>,
    /// Whether all that this rank needs of its part has memory behind it.
    is_committed: bool,
    /// Whether the folder had room for `ROOMY_REGIONS` like this one.
    has_spare_room: bool,
}

/// The bytes at the start of its part that a rank cannot do without.
#[derive(Clone, Copy)]
pub(crate) struct Needed {
    pub(crate) at_first: usize,
    pub(crate) in_all: usize,
}

impl Needed {
    pub(crate) const WHOLE_PART: Self = Self { at_first: usize::MAX, in_all: usize::MAX };
}

impl Region {
    /// Makes a region of zeros. All ranks of `group` call this together, and all fail if one does.
    /// `part_bytes` must be the same on all, and a positive multiple of the page size.
    pub fn share(
        group: &Group,
        part_bytes: usize,
        exchange: &mut dyn Exchange,
    ) -> Result<Self, ConnectError> {
        let parts = vec![part_bytes; group.size()];
        Self::share_with(group, (&parts, Needed::WHOLE_PART), exchange, |region, _| Ok(region))
    }

    /// Like `share`, but the parts may differ. Each rank runs `ready` while the region still has its
    /// name, and before any rank returns. Beyond the bytes that are `needed` at first, a rank must
    /// [commit](Self::commit) what it uses.
    pub(crate) fn share_with<T>(
        group: &Group,
        (parts, needed): (&[usize], Needed),
        exchange: &mut dyn Exchange,
        ready: impl FnOnce(Self, &Name) -> io::Result<T>,
    ) -> Result<T, ConnectError> {
        let ranks = parts.len();
        let explain = |error: io::Error| {
            // A rank maps all of each part, but the folder needs room only for what a rank cannot do without.
            let lacks_room =
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            let most = if lacks_room { needed.in_all } else { usize::MAX };
            let total: u128 = parts.iter().map(|&part| part.min(most) as u128).sum();
            let plural = if ranks == 1 { "" } else { "s" };
            let wanted = format!("{total} bytes of shared memory for {ranks} rank{plural}");
            explain(&error, &wanted, total.try_into().unwrap_or(u64::MAX))
        };
        let create = || Name::create(edges(parts)?[ranks]);
        let created = (group.rank == 0).then(|| create().map_err(explain)).transpose();
        let offer = |made: &Option<(Name, File)>| {
            made.iter().flat_map(|(name, _)| name.0.bytes()).collect()
        };
        let (_created, names) = agree(exchange, created, offer)?;
        let name = Name(String::from_utf8_lossy(&names[0]).into_owned());

        let attached = Self::attach(&name, group.rank, parts, needed);
        let readied = attached.and_then(|region| ready(region, &name)).map_err(explain);
        Ok(agree(exchange, readied, |_| Vec::new())?.0)
    }

    fn attach(name: &Name, rank: Rank, parts: &[usize], needed: Needed) -> io::Result<Self> {
        let (file, edges) = (name.open()?, edges(parts)?);
        let total = edges[parts.len()];
        // With another length, a peer's part would lie elsewhere, or beyond the end.
        let made = file.metadata()?.len();
        if made != total as u64 {
            return Err(io::Error::other(format!("rank 0 has made a region of {made} bytes")));
        }
        let (mine, in_all) = (edges[rank], needed.in_all.min(parts[rank]));
        let map = MmapOptions::new().len(total).map_raw(&file)?;
        let free = free_bytes();
        let has_spare_room = free >= total.saturating_mul(ROOMY_REGIONS);
        let region = Self { map, edges, is_committed: false, has_spare_room };
        let is_roomy = has_spare_room && free >= ROOMY_BYTES;
        // Kernels before 5.14 cannot commit a part of a mapping.
        if needed.at_first < in_all && is_roomy && region.commit(rank, 0..needed.at_first) {
            return Ok(region);
        }
        let reserved = if has_spare_room { parts[rank] } else { in_all };
        allocate(&file, mine as u64, reserved)?;
        // Spares the first calls their page faults. A refusal does no harm.
        region.commit(rank, 0..reserved);
        Ok(Self { is_committed: true, ..region })
    }

    /// Puts memory behind these bytes of this rank's own part, and returns whether there was space. A
    /// store to a page that finds no space would end the process.
    pub(crate) fn commit(&self, rank: Rank, bytes: Range<usize>) -> bool {
        self.is_committed || self.populate(rank, bytes)
    }

    /// Like [`commit`](Self::commit), for bytes of any rank's part that are not needed. They are left to
    /// other regions unless the folder has room to spare.
    pub(crate) fn commit_spare(&self, rank: Rank, bytes: Range<usize>) -> bool {
        self.has_spare_room && self.populate(rank, bytes)
    }

    fn populate(&self, rank: Rank, bytes: Range<usize>) -> bool {
        let start = self.edges[rank] + bytes.start;
        self.map.advise_range(Advice::PopulateWrite, start, bytes.len()).is_ok()
    }

    /// Maps the first `bytes` of every part, which their owners have committed. That only spares page faults, so
    /// a refusal does no harm.
    pub(crate) fn map_for_reading(&self, bytes: usize) {
        for &start in &self.edges[..self.ranks()] {
            let _ = self.map.advise_range(Advice::PopulateRead, start, bytes);
        }
    }

    /// Makes the parts of all other ranks read-only for this one.
    pub(crate) fn protect_all_but(&self, rank: Rank) -> io::Result<()> {
        for (first, end) in [(0, rank), (rank + 1, self.ranks())] {
            if first < end {
                let len = self.edges[end] - self.edges[first];
                // SAFETY: the parts are whole pages of this mapping, and a write to them is a fault anyway.
                unsafe { mprotect(self.part(first).cast(), len, ProtFlags::PROT_READ) }?;
            }
        }
        Ok(())
    }

    /// Frees the pages of `rank`'s part, except the first `kept` bytes. If the kernel refuses, the pages
    /// are freed with the region.
    ///
    /// # Safety
    ///
    /// No rank touches those pages again.
    pub(crate) unsafe fn discard(&self, rank: Rank, kept: usize) {
        let (start, len) = (self.edges[rank] + kept, self.part_bytes(rank) - kept);
        // SAFETY: passed on from our caller.
        let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::Remove, start, len) };
    }

    /// The start of `rank`'s part.
    pub fn part(&self, rank: Rank) -> NonNull<u8> {
        assert!(rank < self.ranks(), "no rank {rank} in this region");
        let start = self.map.as_mut_ptr().wrapping_add(self.edges[rank]);
        NonNull::new(start).expect("a mapping is never at address 0")
    }

    /// The length of `rank`'s part.
    pub fn part_bytes(&self, rank: Rank) -> usize {
        self.edges[rank + 1] - self.edges[rank]
    }

    /// Whether the folder had much space to spare when the region was made.
    pub(crate) fn is_roomy(&self) -> bool {
        !self.is_committed
    }

    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    pub(crate) fn ranks(&self) -> usize {
        self.edges.len() - 1
    }
}

/// Puts memory behind `bytes` of a file, which grows if need be. A full tmpfs refuses here rather than with
/// SIGBUS later, and the pages come from this rank's own NUMA node.
pub(crate) fn allocate(file: &File, start: u64, bytes: usize) -> io::Result<()> {
    let (mut done, mut most) = (0, bytes);
    while done < bytes {
        let len = most.min(bytes - done);
        match posix_fallocate(file, (start + done as u64) as libc::off_t, len as libc::off_t) {
            Ok(()) => done += len,
            // A signal undoes a whole call, so an interrupted call is retried with half the length.
            Err(Errno::EINTR) => most = len.div_ceil(2),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// The most bytes that a file may have. Beyond `ulimit -f` the kernel kills the process with SIGXFSZ.
pub(crate) fn longest_file() -> u64 {
    Ulimit::FileSize.value().unwrap_or(u64::MAX).min(isize::MAX as u64)
}

/// The size of the folder, used or not. `None` if it has no limit, or is missing, which making a region reports.
pub(crate) fn folder_bytes() -> Option<usize> {
    let folder = statvfs(FOLDER).ok().filter(|folder| folder.blocks() > 0)?;
    usize::try_from(folder.blocks().checked_mul(folder.fragment_size())?).ok()
}

/// The free space in the folder of shared memory.
#[doc(hidden)]
pub fn free_bytes() -> usize {
    // A folder that has no limit reports no blocks at all.
    statvfs(FOLDER).map_or(0, |folder| match folder.blocks() {
        0 => usize::MAX,
        _ => folder.blocks_available().saturating_mul(folder.fragment_size()) as usize,
    })
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: it only returns a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Where each of `parts` starts, and the last one ends. Fails if a region cannot have such parts.
fn edges(parts: &[usize]) -> io::Result<Vec<usize>> {
    let (page, mut edges) = (page_bytes(), vec![0_usize]);
    let longest = longest_file();
    for (rank, &bytes) in parts.iter().enumerate() {
        if bytes == 0 || !bytes.is_multiple_of(page) {
            let problem = format!("a part of {bytes} bytes is not one or more pages of {page}");
            return Err(io::Error::other(problem));
        }
        let end = edges[rank].checked_add(bytes).filter(|&end| end as u64 <= longest);
        edges.push(end.ok_or(Errno::EFBIG)?);
    }
    Ok(edges)
}

/// Says that getting `wanted`, which is `bytes` long, has failed, and what the user can do.
pub(crate) fn explain(error: &io::Error, wanted: &str, bytes: u64) -> String {
    // `ulimit -d` does not count shared mappings.
    let limit = Ulimit::to_blame(error, bytes).filter(|&limit| limit != Ulimit::Data);
    let cure = match (limit, error.kind()) {
        (Some(limit), _) => &format!("; {}", limit.cure()),
        (_, io::ErrorKind::QuotaExceeded) => {
            "; this user's quota there is used up: remove some files, or have the quota raised"
        }
        (_, io::ErrorKind::StorageFull) => {
            "; free some space there or enlarge it (for a container, with --shm-size)"
        }
        (_, io::ErrorKind::OutOfMemory) => {
            "; the machine or this cgroup is short of memory, or the process has as many mappings as \
             vm.max_map_count allows"
        }
        (_, io::ErrorKind::NotFound) => {
            "; it must exist, and with ALLFOLD_TRANSPORT=shm all ranks must be on one machine and see \
             the same folder; ALLFOLD_TRANSPORT=tcp does without it"
        }
        (_, io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied) => {
            "; it must be writable, and all ranks must run as one user; ALLFOLD_TRANSPORT=tcp does without it"
        }
        _ if error.raw_os_error().is_none() => "",
        _ => "; it must be a writable tmpfs; ALLFOLD_TRANSPORT=tcp does without it",
    };
    format!("cannot get {wanted} in {FOLDER}: {error}{cure}")
}

/// A region's name, which is removed on drop. Every rank holds one, so that the name is removed even
/// if the rank that made the region is killed.
pub(crate) struct Name(String);

impl Name {
    /// Makes a region that only this user can open. It is safe from `sweep` while the file is open.
    pub(crate) fn create(len: usize) -> io::Result<(Self, File)> {
        loop {
            let name = format!("/{PREFIX}{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL;
            let mode = Mode::S_IRUSR | Mode::S_IWUSR;
            let file = File::from(shm_open(&*name, flags, mode)?);
            let name = Self(name);
            // The umask may have taken away the owner's rights, without which no rank could open the region.
            fchmod(&file, mode)?;
            // Another job's sweep may have come between these two steps.
            if ByteLock::Exclusive.try_set(&file, MAKER_BYTE)? && file.metadata()?.nlink() > 0 {
                file.set_len(len as u64)?;
                return Ok((name, file));
            }
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Fails unless a region of that name exists here, and is this user's.
    pub(crate) fn check_access(name: &str) -> io::Result<()> {
        let file = File::from(shm_open(name, OFlag::O_RDWR, Mode::empty())?);
        if is_own(&file.metadata()?) { Ok(()) } else { Err(Errno::EACCES.into()) }
    }

    pub(crate) fn open(&self) -> io::Result<File> {
        Ok(shm_open(&*self.0, OFlag::O_RDWR, Mode::empty())?.into())
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // Only the first rank to get here succeeds.
        let _ = shm_unlink(&*self.0);
    }
}

/// Removes the regions of this user's jobs that were killed while they were connecting.
pub fn sweep() {
    let is_random = |id: &str| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    for entry in std::fs::read_dir(FOLDER).into_iter().flatten().flatten() {
        if let Ok(name) = entry.file_name().into_string()
            && name.strip_prefix(PREFIX).is_some_and(is_random)
            && entry.metadata().is_ok_and(|file| is_own(&file))
            && let Ok(file) = shm_open(&*format!("/{name}"), OFlag::O_RDWR, Mode::empty())
            && let file = File::from(file)
            && ByteLock::Exclusive.try_set(&file, MAKER_BYTE).unwrap_or(false)
        {
            drop(Name(format!("/{name}")));
        }
    }
}

fn is_own(file: &std::fs::Metadata) -> bool {
    file.uid() == nix::unistd::geteuid().as_raw()
}
