//! Installing with cargo, and depending on the crate, outside the checkout.

use crate::c_api::examples;
use crate::{checkout, succeed};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Unoptimised, which takes a third as long. All builds here share their dependencies, from run to
/// run too.
fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside"));
    cargo.args([
        "--config",
        "profile.outside.inherits='release'",
        "--config",
        "profile.outside.opt-level=0",
    ]);
    cargo
}

/// Cargo assumes that downloaded sources never change, and would reuse an earlier run's build of our crates.
fn remove_our_builds() {
    succeed(cargo(checkout()).args(["clean", "--workspace", "--profile", "outside"]));
}

const INSTALL: [&str; 5] = ["install", "--profile", "outside", "--root", "root"];

/// The installed command must measure a job, and start the README's program in a project of its
/// own, which has `dependency`.
fn check_installation(folder: &Path, dependency: &str) {
    let command = folder.join("root/bin/allfold");
    succeed(Command::new(&command).args("bench allreduce -n 2 -e 64 --iters 2".split(' ')));

    succeed(cargo(folder).args(["new", "--vcs", "none", "fresh"]));
    let project = folder.join("fresh");
    let manifest = fs::read_to_string(project.join("Cargo.toml")).unwrap();
    fs::write(project.join("Cargo.toml"), format!("{manifest}allfold = {dependency}\n")).unwrap();
    let program = examples("README.md", "rust")[0]
        .replace("comm.finish()", "println!(\"{}\", sums[999]);\ncomm.finish()");
    fs::write(project.join("src/main.rs"), program).unwrap();
    let runner = format!("target.'cfg(unix)'.runner=[{command:?}, 'run', '-n', '4', '--']");
    let printed =
        succeed(cargo(&project).args(["--config", &runner, "run", "--profile", "outside"]));
    assert_eq!(printed, "6\n".repeat(4));
}

#[test]
fn from_a_git_url() {
    remove_our_builds();
    // A repository of the files as they are now, committed or not.
    let folder = tempfile::tempdir().unwrap();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(folder.path().join("allfold.git")).current_dir(checkout());
        succeed(
            git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
                .args(arguments.split(' ')),
        )
    };
    git("init --bare");
    git("--work-tree . add --all");
    git("--work-tree . commit --no-gpg-sign --no-verify --message test");

    let url = format!("file://{}/allfold.git", folder.path().display());
    succeed(cargo(folder.path()).args(INSTALL).args(["--locked", "--git", &url, "allfold-cli"]));
    check_installation(folder.path(), &format!("{{ git = {url:?} }}"));
}

#[test]
fn from_the_packages() {
    remove_our_builds();
    let folder = tempfile::tempdir().unwrap();
    let mut package = Command::new(env!("CARGO"));
    package
        .current_dir(checkout())
        .args("package --workspace --exclude allfold-tests --exclude allfold-harness".split(' '));
    succeed(package.args(["--no-verify", "--allow-dirty", "--target-dir"]).arg(folder.path()));

    // The registry does not have these packages, so patch in the local ones.
    let mut patches = "[patch.crates-io]\n".to_owned();
    for archive in fs::read_dir(folder.path().join("package")).unwrap().map(Result::unwrap) {
        let file = archive.file_name().into_string().unwrap();
        let Some(unpacked) = file.strip_suffix(".crate") else { continue };
        succeed(Command::new("tar").arg("-xf").arg(archive.path()).current_dir(&folder));
        patches += &format!("{}.path = {unpacked:?}\n", unpacked.rsplit_once('-').unwrap().0);
    }
    fs::create_dir(folder.path().join(".cargo")).unwrap();
    fs::write(folder.path().join(".cargo/config.toml"), patches).unwrap();

    let version = env!("CARGO_PKG_VERSION");
    succeed(cargo(folder.path()).args(INSTALL).args(["--path", &format!("allfold-cli-{version}")]));
    check_installation(folder.path(), &format!("{version:?}"));
}
