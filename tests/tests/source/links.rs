//! Every relative link in the manual leads to a file that exists, and to a heading that the file has.

use std::fs;
use std::path::{Path, PathBuf};

/// The Markdown files under `folder`.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// A page's text without its code blocks, in which `#` and `](` are not Markdown.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The targets of the page's relative links that lead nowhere.
fn broken_links(page: &Path) -> Vec<String> {
    let resolves = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|it| it == anchor))
    };
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://") && !resolves(target)).map(Into::into).collect()
}

#[test]
fn every_relative_link_resolves() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut all = pages(&checkout.join("docs"));
    assert!(all.contains(&checkout.join("docs/guide.md")));
    all.extend(["README.md", "CONTRIBUTING.md"].map(|name| checkout.join(name)));
    let report = |page: &PathBuf| {
        let name = page.strip_prefix(checkout).unwrap().display();
        Vec::from_iter(broken_links(page).iter().map(|target| format!("{name}: {target}")))
    };
    let broken = Vec::from_iter(all.iter().flat_map(report));
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn each_kind_of_broken_link_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    let text = "# The `--flag`, again\n```sh\n# comment [a](code.md)\n```\n\
        [a](#the---flag-again) [b](other.md#one) [c](other.md) [d](https://example.com/none)\n\
        [e](none.md) [f](other.md#two) [g](#one) [h](#comment-acodemd)";
    fs::write(&page, text).unwrap();
    fs::write(folder.path().join("other.md"), "## One\n").unwrap();
    assert_eq!(broken_links(&page), ["none.md", "other.md#two", "#one", "#comment-acodemd"]);
}
