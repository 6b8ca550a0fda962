//! The events of a trace, which is a JSON array in Chrome's trace format.
//!
//! Each event is one line, and a rank appends only whole lines. The format lets the closing bracket be missing, so the
//! file can be opened whenever the job ends.

use super::file::TraceFile;
use allfold_transport::Rank;
use serde_json::{Value, json};
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::path::Path;
use std::time::{Duration, Instant};

/// The first line, which has the version of our events' names and arguments.
const HEADER: &str =
    "[{\"ph\":\"M\",\"name\":\"allfold\",\"pid\":1,\"tid\":1,\"args\":{\"version\":1}}\n";

/// The most that a rank keeps in memory. Less would take more system calls.
const BUFFER_BYTES: usize = 64 << 10;

/// The most that all ranks write together. A browser cannot open much more.
const FILE_BYTES: usize = 256 << 20;

/// A rank also writes after this time for each rank of the job. A killed rank then loses few events, and a large job
/// does not flood the file system.
const PERIOD_PER_RANK: Duration = Duration::from_millis(1);

/// One rank's part of the file.
pub(super) struct Trace {
    /// `None` once a write has failed.
    file: Option<TraceFile>,
    lines: String,
    rank: Rank,
    size: usize,
    /// An instant, and its distance from the timeline's zero.
    anchor: (Instant, Duration),
    last_write: Instant,
    /// The bytes that this rank may still spend on calls.
    room: usize,
}

impl Trace {
    pub(super) fn create(
        path: &Path,
        (rank, size): (Rank, usize),
        anchor: (Instant, Duration),
    ) -> io::Result<Self> {
        Ok(Self {
            file: Some(TraceFile::create(path, HEADER)?),
            lines: String::new(),
            rank,
            size,
            anchor,
            last_write: anchor.0,
            room: (FILE_BYTES / size).max(BUFFER_BYTES),
        })
    }

    /// Names this rank's row, and puts the row in order.
    pub(super) fn name_rank(&mut self, name: &str) {
        self.describe(0, "process_name", json!({ "name": name }));
        self.describe(0, "process_sort_index", json!({ "sort_index": self.rank }));
    }

    pub(super) fn name_track(&mut self, track: usize) {
        self.describe(track, "thread_name", json!({ "name": "calls" }));
    }

    fn describe(&mut self, track: usize, name: &str, args: Value) {
        self.push(track, format_args!(r#""ph":"M","name":"{name}","args":{args}"#));
    }

    /// Adds a slice, or with one end missing the beginning or the end of one. `name` is JSON, and so are the members in `args`.
    pub(super) fn slice(
        &mut self,
        track: usize,
        name: &dyn fmt::Display,
        ends: [Option<Instant>; 2],
        args: fmt::Arguments<'_>,
    ) {
        // The end of a slice that has been begun is written in any case.
        if self.room == 0 && ends[0].is_some() {
            return;
        }
        let had_room = self.has_room();
        let rest = format_args!(r#""name":{name},"args":{{{args}}}"#);
        match ends.map(|end| end.map(|end| self.time_of(end))) {
            [Some(from), Some(to)] => {
                let length = Micros(to.0.saturating_sub(from.0));
                self.push(track, format_args!(r#""ph":"X","ts":{from},"dur":{length},{rest}"#));
            }
            [Some(from), None] => self.push(track, format_args!(r#""ph":"B","ts":{from},{rest}"#)),
            [None, Some(to)] => self.push(track, format_args!(r#""ph":"E","ts":{to},{rest}"#)),
            [None, None] => {}
        }
        if had_room && self.room == 0 {
            self.mark("trace full", "later calls are left out, to limit the file's size");
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Adds an event that has no length, and writes at once.
    pub(super) fn mark(&mut self, name: &str, message: &str) {
        let (now, args) = (self.time_of(Instant::now()), json!({ "message": message }));
        self.push(0, format_args!(r#""ph":"i","s":"p","ts":{now},"name":"{name}","args":{args}"#));
        self.write();
    }

    fn time_of(&self, instant: Instant) -> Micros {
        Micros(self.anchor.1 + instant.saturating_duration_since(self.anchor.0))
    }

    fn push(&mut self, track: usize, members: fmt::Arguments<'_>) {
        // Viewers take process 0 for the kernel, and want no two threads with one id.
        let (process, thread) = (1 + self.rank, 1 + self.rank + track * self.size);
        let before = self.lines.len();
        let _ = writeln!(self.lines, r#",{{"pid":{process},"tid":{thread},{members}}}"#);
        self.room = self.room.saturating_sub(self.lines.len() - before);
        if self.lines.len() >= BUFFER_BYTES {
            self.write();
        }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_write) >= PERIOD_PER_RANK * self.size as u32
    }

    /// Appends the buffered lines. A failure is reported once, and does not stop the program.
    pub(super) fn write(&mut self) {
        let file = self.file.as_mut().filter(|_| !self.lines.is_empty());
        if let Some(Err(error)) = file.map(|file| file.append(&self.lines)) {
            self.file = None;
            let line = format!("allfold: rank {} cannot write its trace: {error}\n", self.rank);
            let _ = io::stderr().write_all(line.as_bytes());
        }
        self.lines.clear();
        self.last_write = Instant::now();
    }

    /// Ends the array, once all ranks have written their last events.
    pub(super) fn close(mut self) {
        self.lines.push_str("]\n");
        self.write();
    }
}

/// A time in the format's unit.
#[derive(Clone, Copy)]
pub(super) struct Micros(pub(super) Duration);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.as_micros() as u64, self.0.subsec_nanos() % 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_stops_at_its_share_of_the_file_but_still_marks_errors() {
        let folder = tempfile::tempdir().unwrap();
        let (path, now) = (folder.path().join("trace.json"), Instant::now());
        let mut trace = Trace::create(&path, (3, 4096), (now, Duration::ZERO)).unwrap();
        trace.name_rank("a \"host\"\n");
        for _ in 0..10_000 {
            trace.slice(0, &"\"barrier\"", [Some(now); 2], format_args!(""));
            assert!(trace.lines.len() < BUFFER_BYTES);
        }
        trace.mark("error", "rank 1 \\ died");
        trace.close();

        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.len().abs_diff(FILE_BYTES / 4096) < 1000, "{}", text.len());
        let events: Vec<Value> = serde_json::from_str(&text).unwrap();
        let [_, name, .., full, error] = &events[..] else { panic!("{text}") };
        assert_eq!(
            (&name["args"]["name"], &full["name"]),
            (&json!("a \"host\"\n"), &json!("trace full"))
        );
        assert_eq!(error["args"]["message"], "rank 1 \\ died");
    }
}
