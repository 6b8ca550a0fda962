//! Which functions the drop-in takes: `ALLFOLD_MPI_CALLS`.

use crate::function::{Form, Function};
use std::fmt;

pub(crate) const VARIABLE: &str = "ALLFOLD_MPI_CALLS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Take {
    Never,
    /// Only where shared memory carries the data. Between nodes a site's MPI may
    /// have switches and data paths that allfold lacks.
    InSharedMemory,
    Always,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    takes: [Take; Function::COUNT],
    /// Whether the user has promised that no buffer is on a GPU.
    pub(crate) has_host_buffers: bool,
}

const HOST_BUFFERS: &str = "host-buffers";

/// The names of sets of functions, and what each makes of a function. `None` leaves the function as it is.
type Set = (&'static str, fn(Function) -> Option<Take>);
const SETS: [Set; 6] = [
    ("auto", by_default),
    ("all", |_| Some(Take::Always)),
    ("none", |_| Some(Take::Never)),
    ("reductions", |function| by_default(function).filter(|&take| take == Take::Always)),
    ("moves", |function| function.collective.is_a_move().then_some(Take::Always)),
    ("nonblocking", |function| (function.form != Form::Blocking).then_some(Take::Always)),
];

fn by_default(function: Function) -> Option<Take> {
    let take = if function.collective.is_a_move() { Take::InSharedMemory } else { Take::Always };
    (function.form == Form::Blocking).then_some(take)
}

fn handled() -> impl Iterator<Item = Function> {
    Function::all().filter(|function| function.can_be_handled())
}

/// A name without its letter case, its `MPI_`, and the hyphens and underscores inside it.
fn normal(name: &str) -> String {
    let name = name.trim_start_matches(['+', '-']).to_lowercase();
    name.strip_prefix("mpi_").unwrap_or(&name).replace(['-', '_'], "")
}

impl Default for Choice {
    fn default() -> Self {
        Self::parse("auto").expect("auto is valid")
    }
}

impl Choice {
    pub(crate) fn from_env() -> Result<Self, String> {
        let text = std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        Self::parse(&text).map_err(|problem| format!("{VARIABLE}={:?}: {problem}", text.trim()))
    }

    /// Items add functions, or remove them if they start with `-`. A list whose first item has a sign starts
    /// from `auto`.
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split(|letter: char| letter == ',' || letter.is_whitespace());
        let mut items = items.filter(|item| !item.is_empty()).peekable();
        let start =
            items.peek().is_none_or(|first| first.starts_with(['+', '-'])).then_some("auto");
        let mut choice = Self { takes: [Take::Never; _], has_host_buffers: false };
        for item in start.into_iter().chain(items) {
            let name = normal(item);
            if name == normal(HOST_BUFFERS) {
                choice.has_host_buffers = !item.starts_with('-');
                continue;
            } else if name == "none" && item.starts_with(['+', '-']) {
                return Err("none takes no sign".into());
            }
            let set = SETS.iter().find(|set| set.0 == name);
            let named = handled().find(|function| normal(&function.to_string()) == name);
            if set.is_none() && named.is_none() {
                let names = SETS.iter().map(|set| set.0).chain([HOST_BUFFERS]).map(str::to_owned);
                let names =
                    names.chain(handled().map(|function| function.to_string().to_lowercase()));
                return Err(format!("{item:?} is none of {}", Vec::from_iter(names).join(", ")));
            }
            for function in handled() {
                let take = set.map_or((named == Some(function)).then_some(Take::Always), |set| {
                    set.1(function)
                });
                if let Some(take) = take {
                    choice.takes[function.index()] =
                        if item.starts_with('-') { Take::Never } else { take };
                }
            }
        }
        Ok(choice)
    }

    #[inline(always)]
    pub(crate) fn of(&self, function: Function) -> Take {
        self.takes[function.index()]
    }

    pub(crate) fn takes_any(&self) -> bool {
        self.takes != [Take::Never; _]
    }

    /// Whether any function is taken that returns a request.
    pub(crate) fn has_requests(&self) -> bool {
        handled()
            .any(|function| function.form != Form::Blocking && self.of(function) != Take::Never)
    }
}

/// The functions that are taken. Two choices are equal if their texts are.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let taken = handled().filter_map(|function| match self.of(function) {
            Take::Never => None,
            Take::InSharedMemory => Some(format!("{function} in shared memory")),
            Take::Always => Some(function.to_string()),
        });
        let taken = taken.chain(self.has_host_buffers.then(|| HOST_BUFFERS.into()));
        match *self == Self::default() {
            true => write!(f, "{VARIABLE}=auto"),
            false => write!(f, "{VARIABLE} for [{}]", Vec::from_iter(taken).join(", ")),
        }
    }
}

/// Adds to the message of a failed move how to leave `function` to MPI, which tolerates a receive that is too long.
#[cold]
pub(crate) fn with_way_out(message: &str, function: Function) -> Box<str> {
    format!("{message}; {VARIABLE}=-{function} leaves this function to MPI").into()
}
