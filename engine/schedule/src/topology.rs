//! The sockets, NUMA nodes and L3 caches of a machine.

use std::fmt;
use std::str::FromStr;

/// The socket, NUMA node and L3 cache that a rank is bound to, each as any number that identifies
/// it on its machine. Ranks that may run on several caches share one number, and so on.
pub type Location = [u32; 3];

/// The names of each level, the one that is printed first.
const LEVELS: [&[&str]; 4] =
    [&["socket", "package", "pack"], &["numa", "numanode"], &["l3", "l3cache"], &["core"]];

/// The most cores in a description.
const MAX_CORES: u32 = 1 << 16;

/// A description of a machine, in which each part of one level has equally many parts of the next.
/// A level that is left out has one part.
///
/// ```
/// # use allfold_schedule::Topology;
/// let epyc: Topology = "socket:2 l3:8 core:8".parse()?;
/// assert_eq!(epyc.cores(), 128);
/// assert_eq!(epyc.to_string(), "socket:2 l3:8 core:8");
/// # Ok::<(), allfold_schedule::InvalidTopology>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology([u32; LEVELS.len()]);

/// Why a text does not describe a [`Topology`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; a topology gives some of the levels socket, numa, l3 and core in that order, such as \
     \"socket:2 l3:8 core:8\""
)]
pub struct InvalidTopology(String);

impl Topology {
    /// The machine's cores.
    pub fn cores(self) -> usize {
        self.0.iter().map(|&parts| parts as usize).product()
    }
}

/// Where `core` is. The cores of a cache have consecutive numbers.
pub fn locate(Topology(parts): Topology, core: usize) -> Location {
    [1, 2, 3].map(|level| core as u32 / parts[level..].iter().product::<u32>())
}

impl FromStr for Topology {
    type Err = InvalidTopology;

    fn from_str(text: &str) -> Result<Self, InvalidTopology> {
        let text = text.to_lowercase().replace([':', '=', ','], " ");
        let (mut words, mut parts, mut next) = (text.split_whitespace(), [1; LEVELS.len()], 0);
        let invalid = |problem: String| Err(InvalidTopology(problem));
        while let Some(name) = words.next() {
            let singular = name.strip_suffix('s').unwrap_or(name);
            let level = match LEVELS.iter().position(|names| names.contains(&singular)) {
                Some(level) if level >= next => level,
                Some(_) => return invalid(format!("{name} is repeated or out of order")),
                None => return invalid(format!("{name:?} is not a level")),
            };
            match words.next().map(str::parse) {
                Some(Ok(count @ 1..=MAX_CORES)) => (parts[level], next) = (count, level + 1),
                _ => return invalid(format!("{name} needs a number from 1 to {MAX_CORES}")),
            }
        }
        match parts.iter().fold(1, |cores: u32, &parts| cores.saturating_mul(parts)) {
            _ if next < LEVELS.len() => invalid("the cores are missing".into()),
            ..=MAX_CORES => Ok(Self(parts)),
            _ => invalid(format!("that is more than {MAX_CORES} cores")),
        }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = |level: usize| format!("{}:{}", LEVELS[level][0], self.0[level]);
        let shown =
            (0..LEVELS.len()).filter(|&level| self.0[level] > 1 || level == LEVELS.len() - 1);
        f.pad(&Vec::from_iter(shown.map(level)).join(" "))
    }
}
