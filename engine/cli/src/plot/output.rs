//! Where a command's text and its picture go.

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
}

impl Output {
    /// Checks that `plot`, if there is one, can be written.
    pub(crate) fn new(plot: Option<&Path>) -> Result<Self> {
        Ok(Self { plot: plot.map(destination).transpose()? })
    }

    /// Writes the plot and then the text, so that the plot exists even if the text's reader has
    /// closed the pipe. If the plot goes to stdout, the text goes to stderr.
    pub(crate) fn deliver(&self, text: &str, draw: impl FnOnce() -> Drawn<String>) -> Result<()> {
        if let Some(plot) = &self.plot {
            write(plot, draw())?;
        }
        let stream: &mut dyn Write = match self.plot {
            Some(Destination::Stdout) => &mut io::stderr(),
            _ => &mut io::stdout(),
        };
        stream.write_all(text.as_bytes()).map_err(Error::Print)
    }
}
