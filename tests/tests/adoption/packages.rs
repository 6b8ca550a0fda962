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
        "--config",
        "profile.outside.package.clap_builder.opt-level=0",
    ]);
    cargo
}

/// Cargo assumes that downloaded sources never change, and would reuse an earlier run's build of our crates.
fn remove_our_builds() {
    succeed(cargo(checkout()).args(["clean", "--workspace", "--profile", "outside"]));
}

const INSTALL: [&str; 6] = ["install", "--profile", "outside", "--root", "root", "--locked"];

/// The installed command must measure a job, and start the README's program in a project of its
/// own, which has `dependencies`.
fn check_installation(folder: &Path, dependencies: &str) {
    let command = folder.join("root/bin/allfold");
    succeed(Command::new(&command).args("bench allreduce -n 2 -e 64 --iters 2".split(' ')));

    succeed(cargo(folder).args(["new", "--vcs", "none", "fresh"]));
    let project = folder.join("fresh");
    let manifest = fs::read_to_string(project.join("Cargo.toml")).unwrap();
    fs::write(project.join("Cargo.toml"), format!("{manifest}{dependencies}\n")).unwrap();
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
    succeed(cargo(folder.path()).args(INSTALL).args(["--git", &url, "allfold-cli"]));
    check_installation(folder.path(), &format!("allfold.git = {url:?}"));
}

/// The crates that may be published.
fn published() -> Vec<serde_json::Value> {
    let metadata = succeed(cargo(checkout()).args(["metadata", "--no-deps", "--format-version=1"]));
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let all = metadata["packages"].as_array().unwrap();
    all.iter().filter(|package| package["publish"].is_null()).cloned().collect()
}

/// `cargo package --workspace` takes minutes, since it builds each crate on its own. This test builds the published
/// crates together.
#[test]
fn from_the_packages() {
    remove_our_builds();
    let folder = tempfile::tempdir().unwrap();
    let mut package = Command::new(env!("CARGO"));
    package.current_dir(checkout()).args([
        "package",
        "--workspace",
        "--no-verify",
        "--allow-dirty",
    ]);
    succeed(package.arg("--target-dir").arg(folder.path()));

    // The registry does not have these packages, so patch in the local ones.
    let version = env!("CARGO_PKG_VERSION");
    let mut patches = "[patch.crates-io]\n".to_owned();
    for package in published() {
        let name = package["name"].as_str().unwrap();
        assert!(package["description"].is_string() && package["license"].is_string(), "{name}");
        let unpacked = format!("{name}-{version}");
        let archive = format!("package/{unpacked}.crate");
        succeed(Command::new("tar").args(["-xf", &archive]).current_dir(&folder));
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            let packed = fs::read(folder.path().join(&unpacked).join(file)).ok();
            assert!(packed == fs::read(checkout().join(file)).ok(), "{name} lacks our {file}");
        }
        patches += &format!("{name}.path = {unpacked:?}\n");
    }
    fs::create_dir(folder.path().join(".cargo")).unwrap();
    fs::write(folder.path().join(".cargo/config.toml"), patches).unwrap();

    // The command's lock file must learn of the patches. It keeps the versions of all other crates.
    let command = format!("allfold-cli-{version}");
    succeed(cargo(&folder.path().join(&command)).args(["update", "--workspace"]));
    succeed(cargo(folder.path()).args(INSTALL).args(["--path", &command]));
    // The command does not need allfold-p2p.
    check_installation(folder.path(), &format!("allfold = {version:?}\nallfold-p2p = {version:?}"));
}
