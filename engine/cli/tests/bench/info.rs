//! `allfold info`.

use allfold::{Algorithm, DataType, Operator};

use super::support::{refused, succeeds};

#[test]
fn it_names_every_type_operator_and_algorithm() {
    let text = succeeds("allfold info").stdout;
    let words = Vec::from_iter(text.split([' ', ',', '\n']));
    let names = (DataType::ALL.iter().map(ToString::to_string))
        .chain(Operator::ALL.iter().map(ToString::to_string))
        .chain(Algorithm::ALL.iter().map(ToString::to_string));
    for name in names {
        assert!(words.contains(&&*name), "{name} is not in\n{text}");
    }
}

#[test]
fn it_shows_the_settings_in_effect() {
    let text = succeeds("ALLFOLD_SIMD=baseline ALLFOLD_ALGORITHM=binomial allfold info").stdout;
    assert!(text.contains("(using baseline)"), "{text}");
    assert!(
        text.contains("reduce=binomial,scan=binomial,exscan=binomial,broadcast=binomial"),
        "{text}"
    );
    refused("ALLFOLD_TIMEOUT=soon allfold info", "expected a number of seconds");
}

#[test]
fn bash_completes_the_commands_words() {
    let complete = r#"eval "$(allfold completions Bash)"; COMP_WORDS=(allfold run --ke); COMP_CWORD=2
        _allfold allfold --ke run; echo "${COMPREPLY[@]}""#;
    assert_eq!(succeeds(&format!("bash -c '{complete}'")).stdout, "--keep-going\n");
}
