//! Digests the source that decides what ranks send each other, so that two builds which have one version
//! number, but other messages, segments or schedules, do not join the same job.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> io::Result<()> {
    // A released package has only its own source. Its version number stands for the rest.
    let transports = fs::read_dir("../../transports").into_iter().flatten().flatten();
    let crates = [".", "../kernels", "../schedule"].map(PathBuf::from).into_iter();
    let sources =
        crates.chain(transports.map(|entry| entry.path())).map(|folder| folder.join("src"));
    let mut files = Vec::new();
    for folder in sources.filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        collect(&folder, &mut files)?;
    }
    files.sort();
    // FNV-1a, since the standard library's hash may change with the compiler.
    let mut digest = 0xcbf2_9ce4_8422_2325_u64;
    for file in files {
        for byte in fs::read(file)? {
            digest = (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    println!("cargo::rustc-env=SOURCE_DIGEST={digest:016x}");
    Ok(())
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.is_file() && path.extension().is_some_and(|kind| kind == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
