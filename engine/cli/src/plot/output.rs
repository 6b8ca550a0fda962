//! Where a command's text, its picture and its JSON go.

use std::io::{self, Write};
use std::path::Path;

use allfold_bench::{Destination, Error, Result};

use super::Drawn;

/// Checks that `path` can be written, and does not promise another format.
pub(crate) fn destination(path: &Path) -> Result<Destination> {
    const OTHER_FORMATS: [&str; 10] =
        ["png", "jpg", "jpeg", "gif", "bmp", "webp", "tif", "tiff", "pdf", "eps"];
    if path
        .extension()
        .is_some_and(|ending| OTHER_FORMATS.iter().any(|other| ending.eq_ignore_ascii_case(other)))
    {
        let svg = path.with_extension("svg");
        return Err(Error::Refused(format!(
            "--plot draws only SVG; call the file {}",
            svg.display()
        )));
    }
    Destination::new(path)
}

/// Writes a picture, if it could be drawn.
pub(crate) fn write(plot: &Destination, svg: Drawn<String>) -> Result<()> {
    plot.write_text(&svg.map_err(|e| Error::System("draw the plot", io::Error::other(e)))?)
}

pub(crate) struct Output {
    plot: Option<Destination>,
    json: Option<Destination>,
}

impl Output {
    /// Checks that `plot`, if there is one, can be written.
    pub(crate) fn new(plot: Option<&Path>) -> Result<Self> {
        Ok(Self { plot: plot.map(destination).transpose()?, json: None })
    }

    /// Checks that `json`, if there is one, can be written too.
    pub(crate) fn with_json(self, json: Option<&Path>) -> Result<Self> {
        match json.map(Destination::new).transpose()? {
            Some(json)
                if self.plot.as_ref() == Some(&json) && !matches!(json, Destination::Stream(_)) =>
            {
                Err(Error::Refused("--json and --plot lead to one place; give each its own".into()))
            }
            json => Ok(Self { json, ..self }),
        }
    }

    pub(crate) fn write_json(&self, document: impl FnOnce() -> serde_json::Value) -> Result<()> {
        self.json.as_ref().map_or(Ok(()), |destination| destination.write(&document()))
    }

    /// Writes the plot and then the text, so that the plot exists even if the text's reader has
    /// closed the pipe.
    pub(crate) fn deliver(&self, text: &str, draw: impl FnOnce() -> Drawn<String>) -> Result<()> {
        if let Some(plot) = &self.plot {
            write(plot, draw())?;
        }
        self.print(text)
    }

    /// Prints to stdout, or to stderr if the plot or the JSON goes to stdout.
    pub(crate) fn print(&self, text: &str) -> Result<()> {
        let stream: &mut dyn Write =
            match [&self.plot, &self.json].contains(&&Some(Destination::Stdout)) {
                true => &mut io::stderr(),
                false => &mut io::stdout(),
            };
        stream.write_all(text.as_bytes()).map_err(Error::Print)
    }
}
