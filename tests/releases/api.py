"""Lists the documented Rust API from rustdoc's pages, or compares it with a release's list.

    api.py DOC_FOLDER            prints the list
    api.py DOC_FOLDER LIST       fails if a program written against LIST may no longer compile

The pages are the source because they show the items that `allfold` re-exports from other crates, and leave out
hidden items. A fact is one signature, field, variant or impl of an item. The comparison is textual, so it also
refuses a harmless change such as a looser bound: check such a change, and then edit the release's list.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# rustdoc links to the pages of a re-exported crate, instead of copying them.
FOLDERS = {"allfold": "allfold", "allfold_transport": "allfold::transport"}

# These come from `half` and `num-complex`, whose own versions keep them compatible.
FOREIGN = {"f16", "bf16", "Complex"}

# Programs cannot name these traits, and the set differs between compilers.
UNSTABLE_TRAITS = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq|TrivialClone) for ")

# Starts a fact that a program has to spell out: a required item of a trait, or a variant or field that a
# `match` or a struct literal cannot omit. Adding such a fact to an old item breaks programs.
REQUIRED = "requires "

SEPARATOR = " | "

Api = dict[str, set[str]]


def plain(markup: str) -> str:
    """One line of Rust, without the names of parameters and the values of constants."""
    # rustdoc marks a returned type that is an iterator or a future.
    markup = markup.replace("\N{CIRCLED LATIN SMALL LETTER I}", "")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup))).split())
    text = re.sub(r"(\(|, ) ?(mut )?[a-z_][a-z0-9_]*: ", r"\1", text) if "fn " in text else text
    text = re.sub(r"(const \w+: [^=]*) = .*", r"\1", text)
    return text.replace("( ", "(").replace(", )", ")").removesuffix(",").removeprefix("pub ")


def facts(kind: str, item: str, page: str) -> Iterator[str]:
    """What one page promises."""
    declaration = re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)[0]
    if kind == "macro":
        # The examples and the outside transport test a macro's arguments.
        yield "macro"
        return
    has_body = kind in ("struct", "enum", "trait")
    yield plain(declaration.split("{")[0] if has_body else declaration)
    if item in FOREIGN or kind == "type":
        return
    is_open = "non_exhaustive" in declaration.split("{")[0] or "private fields" in declaration
    if kind == "struct" and not is_open:
        yield "all fields are public"

    # What follows from `Deref` or from a blanket impl is another crate's API.
    sections = re.split(r'(?=<h2 id="[^"]*" class="[^"]*section-header)', page)
    page = "".join(x for x in sections if not x.startswith(('<h2 id="deref-methods', '<h2 id="blanket-impl')))
    entry = r'<(?:section|span) id="([a-z]+)[.-]([^"]*)" class="([^"]*)">.*?<(h3|h4|code)\b[^>]*>(.*?)</\4>'
    for role, name, classes, _, markup in re.findall(entry, page, re.DOTALL):
        text = plain(markup)
        if "trait-impl" in classes and role != "associatedtype":
            continue
        if role == "impl" and (UNSTABLE_TRAITS.search(text) or re.search(r"!\w+ for ", text)):
            continue
        yield re.sub(rf" for {item}\b(?!<)", "", text)
        is_trait_item = kind == "trait" and role != "impl" and "trait-impl" not in classes
        if role == "tymethod" or (is_trait_item and role != "method" and " = " not in markup):
            yield REQUIRED + name
        if role in ("variant", "structfield") and not is_open:
            yield REQUIRED + name


def documented(docs: Path) -> Api:
    """Each item that the indexes link to, with its facts. The folder may also hold pages of an earlier build."""
    api: Api = {}
    for folder, prefix in FOLDERS.items():
        index = (docs / folder / "all.html").read_text()
        for link, kind, name in re.findall(r'<li><a href="((?:\w+/)*(\w+)\.\w+\.html)">([\w:]+)</a>', index):
            api[f"{prefix}::{name}"] = set(facts(kind, name.rpartition("::")[2], (docs / folder / link).read_text()))
    reexports = re.findall(r'<dt id="reexport\.\w+">(.*?)</dt>', (docs / "allfold/index.html").read_text())
    api["allfold"] = {plain(markup) for markup in reexports}
    return api


def lines(api: Api) -> Iterator[str]:
    """A line for each function, and one for the rest of each item."""
    for item, known in sorted(api.items()):
        functions = sorted(fact for fact in known if re.search(r"\bfn \w", fact))
        rest = sorted(known.difference(functions))
        for group in ([rest] if rest else []) + [[function] for function in functions]:
            yield SEPARATOR.join([item, *group])


def recorded(path: Path) -> Api:
    """Undoes `lines`."""
    api: Api = {}
    for line in path.read_text().splitlines():
        item, *known = line.split(SEPARATOR)
        api.setdefault(item, set()).update(known)
    return api


def breaks(old: Api, new: Api) -> Iterator[str]:
    """The differences that can break a program."""
    for item, promised in sorted(old.items()):
        if item not in new:
            yield f"{item} is gone"
            continue
        yield from (f"{item} has lost: {x}" for x in sorted(promised - new[item]) if not x.startswith(REQUIRED))
        yield from (f"{item} now {x}" for x in sorted(new[item] - promised) if x.startswith(REQUIRED))


def main() -> None:
    match sys.argv[1:]:
        case [docs]:
            print(*lines(documented(Path(docs))), sep="\n")
        case [docs, path]:
            old = recorded(Path(path))
            if not old:
                sys.exit(f"{path} lists nothing")
            if found := list(breaks(old, documented(Path(docs)))):
                sys.exit("\n".join([f"the API breaks programs written against {path}:", *found]))
            print(f"{len(old)} items keep their {sum(map(len, old.values()))} signatures, fields, variants and impls")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
