//! allfold as it is installed, from outside: through the C API, and under MPI programs.
//! `ci/adoption.sh` gets what these need. They take the two CPUs, so they run one at a time.

mod c_api;
mod drop_in;
mod exact;
mod libraries;
mod packages;
mod programs;
#[expect(dead_code, reason = "the launchers' tests use the rest")]
#[path = "../launchers/sandbox.rs"]
mod sandbox;
mod tutorials;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Runs a command outside the sandbox, and returns what it has printed.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Where the documented command has installed this source.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prefix");
    let _ = fs::remove_dir_all(&prefix);
    succeed(Command::new(checkout().join("engine/capi/install.sh")).arg(&prefix).current_dir("/"));
    prefix
});

/// Runs `script` in a sandbox that has the installation, and a `/dev/shm` of its own. `$CHECKOUT`
/// is the source, and `$HERE` this folder.
#[track_caller]
fn attempt(script: &str) -> sandbox::Ran {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let set_up = r#"mount -t tmpfs tmpfs /dev/shm
        export PATH="$PREFIX/bin:$PATH" PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig" HERE="$CHECKOUT/tests/tests/adoption""#;
    let variables = [("PREFIX", PREFIX.as_os_str()), ("CHECKOUT", checkout().as_os_str())];
    sandbox::run(&format!("{set_up}\n{script}"), &variables)
}

/// Like [`attempt`], for a script that must succeed. Returns the script's output.
#[track_caller]
fn run(script: &str) -> String {
    let ran = attempt(script);
    assert!(ran.succeeded, "{}", ran.log);
    printed(&ran)
}

fn printed(ran: &sandbox::Ran) -> String {
    String::from_utf8_lossy(&fs::read(ran.directory.path().join("log")).unwrap()).into_owned()
}
