//! The file or stream that a JSON document, CSV table, plot or tuning file is written to.

use crate::{Error, Result};
use nix::sys::stat::fstat;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The mode of a new file, before the umask. By default only its owner could read a temporary file.
const NEW_FILE_MODE: u32 = 0o666;

/// A path that has been checked to be writable. The check creates nothing.
#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// Standard output.
    Stdout,
    /// A device, a pipe or an open descriptor, which is written to and not replaced.
    Stream(PathBuf),
    /// An ordinary file, which is replaced in one step.
    File(PathBuf),
}

impl Destination {
    /// Checks that `path` can be written. `-` is standard output.
    pub fn new(path: &Path) -> Result<Self> {
        Self::probe(path).map_err(|source| Error::File { path: path.to_owned(), source })
    }

    fn probe(path: &Path) -> io::Result<Self> {
        if path == "-" {
            return Ok(Self::Stdout);
        }
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir();
        if names_a_folder {
            return Err(ErrorKind::IsADirectory.into());
        }
        let target = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                std::path::absolute(path)?
            }
            Err(error) => return Err(error),
            Ok(file) => {
                // A descriptor such as /dev/stderr may lead to an ordinary file, which must not be
                // replaced.
                let is_descriptor =
                    path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"));
                if is_descriptor && is_stdout(&file) {
                    return Ok(Self::Stdout);
                }
                // Opening and closing a named pipe as a test would give its reader an end of file.
                access(path, AccessFlags::W_OK)?;
                if is_descriptor || !file.is_file() {
                    return Ok(Self::Stream(path.to_owned()));
                }
                fs::canonicalize(path)?
            }
        };
        // The temporary file is removed at once, since a run that is killed would leave it behind.
        temporary_beside(&target)?;
        Ok(Self::File(target))
    }

    /// Writes `document` as JSON.
    pub fn write(&self, document: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(document)
            .map_err(|error| Error::System("turn the results into JSON", error.into()))?;
        self.write_text(&(json + "\n"))
    }

    /// Writes `text` as it is.
    pub fn write_text(&self, text: &str) -> Result<()> {
        let bytes = text.as_bytes();
        let (path, written) = match self {
            Self::Stdout => return io::stdout().write_all(bytes).map_err(Error::Print),
            Self::Stream(path) => {
                let stream = File::options().append(true).open(path);
                (path, stream.and_then(|mut stream| stream.write_all(bytes)))
            }
            Self::File(path) => (path, replace(path, bytes)),
        };
        written.map_err(|source| Error::File { path: path.clone(), source })
    }
}

fn is_stdout(file: &Metadata) -> bool {
    fstat(io::stdout()).is_ok_and(|out| (out.st_dev, out.st_ino) == (file.dev(), file.ino()))
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    // Check the folder first, because tempfile's error would name a file that the user does not
    // know.
    access(folder, AccessFlags::W_OK)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(NEW_FILE_MODE)).tempfile_in(folder)
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let file = temporary_beside(path)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    // Write through the `File`, whose errors do not name the temporary path.
    file.as_file().write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn a_new_file_appears_only_when_written_and_has_the_usual_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [path, usual] = ["new.json", "usual"].map(|name| folder.path().join(name));
        let destination = Destination::new(&path).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        destination.write(&1).unwrap();
        fs::write(&usual, "").unwrap();
        assert_eq!(mode(&path), mode(&usual));
    }

    #[test]
    fn an_old_file_keeps_its_links_and_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [path, link] = ["old.json", "link"].map(|name| folder.path().join(name));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink("old.json", &link).unwrap();
        Destination::new(&link).unwrap().write(&1).unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read_to_string(&path).unwrap(), mode(&path)), ("1\n".to_owned(), 0o640));
    }

    #[test]
    fn a_named_pipe_is_written_to_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let destination = Destination::new(&pipe).unwrap();
        assert_eq!(destination, Destination::Stream(pipe.clone()));
        let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
        destination.write(&1).unwrap();
        assert_eq!(reader.join().unwrap(), "1\n");
    }
}
