//! The `allfold` crate's imports point one way: a layer uses only the layers below it, and no files form a circle.

mod links;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// From the bottom up.
const LAYERS: [&str; 8] =
    ["base", "record", "plan", "fault", "exec", "progress", "bootstrap", "api"];

/// Each file's code, by its module path. The path of lib.rs is empty.
type Sources = BTreeMap<String, String>;

/// Reads the code under `folder`, without comments and unit tests.
fn read(folder: &Path, module: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "mod" => module.to_owned(),
            "tests" => continue,
            name => child(module, name),
        };
        if path.is_dir() {
            read(&path, &module, sources);
        } else {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            // A visibility names a module without importing from it.
            sources.insert(module, Vec::from_iter(code).join("\n").replace("(in crate", "("));
        }
    }
}

fn child(module: &str, name: &str) -> String {
    format!("{module}::{name}").trim_start_matches(':').to_owned()
}

/// All paths in `code`. The braces of a `use` are expanded.
fn paths(code: &str) -> Vec<String> {
    let (mut found, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for character in code.chars() {
        if character.is_alphanumeric() || "_:".contains(character) {
            path.push(character);
            continue;
        }
        let whole = prefixes.last().unwrap().clone() + &path;
        if character == '{' && path.ends_with("::") {
            prefixes.push(whole);
        } else if !path.is_empty() {
            found.push(whole);
        }
        if character == '}' && prefixes.len() > 1 {
            prefixes.pop();
        }
        path.clear();
    }
    found
}

/// The other files that `module` takes items from.
fn imports(sources: &Sources, module: &str) -> BTreeSet<String> {
    let resolve = |path: &String| {
        path.contains("::").then_some(())?;
        let mut file = module.to_owned();
        for name in path.split("::") {
            file = match name {
                "crate" => String::new(),
                "super" => file.rsplit_once("::").map_or("", |(parent, _)| parent).to_owned(),
                "self" => file,
                _ if sources.contains_key(&child(&file, name)) => child(&file, name),
                _ => break,
            };
        }
        (file != module).then_some(file)
    };
    paths(&sources[module]).iter().filter_map(resolve).collect()
}

fn violations(sources: &Sources) -> Vec<String> {
    let layer = |module: &str| LAYERS.iter().position(|&it| module.split("::").next() == Some(it));
    let modules = sources.keys().filter(|module| !module.is_empty());
    let mut graph = BTreeMap::from_iter(modules.map(|module| (module, imports(sources, module))));
    let mut found = Vec::new();
    for (module, imports) in &graph {
        found.extend(layer(module).is_none().then(|| format!("{module} is in no layer")));
        found.extend(imports.iter().filter_map(|import| match layer(import) {
            None => Some(format!("{module} imports through lib.rs")),
            above if above > layer(module) => Some(format!("{module} imports {import}, above it")),
            _ => None,
        }));
    }
    // Only files in a circle, or between circles, keep both an import and an importer.
    loop {
        let before = graph.clone();
        graph.retain(|&module, imports| {
            imports.iter().any(|import| before.contains_key(import))
                && before.values().any(|imports| imports.contains(module))
        });
        if graph.len() == before.len() {
            break;
        }
    }
    found.extend((!graph.is_empty()).then(|| format!("a circle among {:?}", graph.keys())));
    found
}

fn this_crate() -> Sources {
    let mut sources = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine/allfold/src"), "", &mut sources);
    sources
}

#[test]
fn imports_point_one_way() {
    assert_eq!(violations(&this_crate()), [""; 0]);
}

#[test]
fn plans_and_the_detector_know_no_transport() {
    for (module, code) in this_crate() {
        if module.starts_with("plan") || module == "fault::detector" {
            let is_trait = |path: &String| path == "allfold_transport::Transport";
            assert!(!paths(&code).iter().any(is_trait), "{module} imports the transport trait");
        }
    }
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    for (module, line, expected) in [
        ("plan::cache", "use crate::{base::Task, exec::{self}};", "imports exec, above it"),
        ("api::call", "let _ = crate::MAX_RANKS;", "api::call imports through lib.rs"),
        ("fault::timer", "use super::watchdog::Watchdog;", "a circle among"),
        ("fault::timer", "use super::Watchdog;", "a circle among"),
        ("stray", "", "stray is in no layer"),
    ] {
        let mut sources = this_crate();
        *sources.entry(module.to_owned()).or_default() += line;
        let found = violations(&sources);
        assert!(found.iter().any(|text| text.contains(expected)), "{line}: {found:?}");
    }
}
