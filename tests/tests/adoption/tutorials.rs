//! The tutorials' programs must build, and print what their pages show.

use crate::run;
use std::path::Path;

/// Cargo would build allfold again for each project. This stand-in links the libraries that the
/// installation has built. The tests in `packages` use the real cargo.
const CARGO: &str = r#"#!/bin/sh -e
compile() { "$RUSTC" --edition 2024 -D warnings -L . -L "$BUILT/deps" --extern allfold="$BUILT/liballfold.rlib" "$@"; }
name=${PWD##*/}
case $1 in
    new) mkdir -p "$2/src" "$2/target/release" ;;
    add) grep -qx "name = \"$2\"" "$4/Cargo.toml" ;;
    build)
        [ ! -e src/lib.rs ] || compile src/lib.rs --crate-type lib --crate-name "$name"
        compile src/main.rs $([ ! -e src/lib.rs ] || echo --extern "$name") -o "target/release/$name" ;;
    test) compile --test tests/*.rs --extern "$name" -o target/test; target/test ;;
    *) exit 1 ;;
esac
"#;

/// The pages expect the checkout in `~/allfold`, and the installation in `~/.local`.
fn follow(page: &str) {
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release");
    run(&format!(
        r#"ln -s "$CHECKOUT" ~/allfold; ln -s "$PREFIX" ~/.local; unset PKG_CONFIG_PATH
        mkdir bin; cat >bin/cargo <<'END'
{CARGO}END
        chmod +x bin/cargo
        PATH=$PWD/bin:$PATH RUSTC={rustc:?} BUILT={built:?} ~/allfold/docs/tutorials/check.sh ~/allfold/docs/tutorials/{page}"#
    ));
}

#[test]
fn a_first_program() {
    follow("rust.md");
}

#[test]
fn a_solver() {
    follow("solver.md");
}

#[test]
fn c_and_fortran() {
    follow("c-and-fortran.md");
}

/// The page's figures are times, so only its hosts are checked, and that a benchmark runs on them.
#[test]
fn a_fabric_of_four_hosts() {
    let printed = run("printf 'node%s\\n' 0 1 2 3 >hosts
        $CHECKOUT/docs/tutorials/four-hosts.sh \
            mpiexec -f hosts -n 4 allfold bench links --size 1K --iters 1 -w 0");
    assert!(printed.contains("# 4 hosts: node[0-3]\n"), "{printed}");
    assert!(printed.contains("tcp across hosts"), "{printed}");
}
