//! Where a command's text and its picture go.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use allfold_bench::{Destination, Error, Result};

use super::Drawn;

/// What any new file gets, less the umask.
const NEW_FILE_MODE: u32 = 0o666;

pub(crate) struct Output {
    plot: Option<Destination>,
}

impl Output {
    /// Checks that `plot`, if there is one, can be written.
    pub(crate) fn new(plot: Option<&Path>) -> Result<Self> {
        Ok(Self { plot: plot.map(Destination::new).transpose()? })
    }

    /// The picture goes first, so that it is there even if the text's reader has left. If it takes
    /// stdout, the text goes to stderr.
    pub(crate) fn deliver(&self, text: &str, draw: impl FnOnce() -> Drawn<String>) -> Result<()> {
        if let Some(plot) = &self.plot {
            let svg = draw().map_err(|e| Error::System("draw the plot", io::Error::other(e)))?;
            write(plot, svg.as_bytes())?;
        }
        let stream: &mut dyn Write = match self.plot {
            Some(Destination::Stdout) => &mut io::stderr(),
            _ => &mut io::stdout(),
        };
        stream.write_all(text.as_bytes()).map_err(Error::Print)
    }
}

fn write(destination: &Destination, contents: &[u8]) -> Result<()> {
    let (path, written) = match destination {
        Destination::Stdout => return io::stdout().write_all(contents).map_err(Error::Print),
        Destination::Stream(path) => {
            let stream = File::options().append(true).open(path);
            (path, stream.and_then(|mut stream| stream.write_all(contents)))
        }
        Destination::File(path) => (path, replace(path, contents)),
    };
    written.map_err(|source| Error::File { path: path.clone(), source })
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let usual = Permissions::from_mode(NEW_FILE_MODE);
    let file = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    // Through the plain file, whose errors do not name the temporary one.
    file.as_file().write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
