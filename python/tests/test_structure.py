"""The rules of ARCHITECTURE.md that no compiler checks."""

import re
from graphlib import TopologicalSorter

import pytest
from traces import ROOT

READING = ["analysis", "export", "model", "perf", "reader", "stream", "view"]


def imports(source, file):
    """The other files of its crate that `file` names."""
    own = file.relative_to(source).with_suffix("").parts
    own = own[:-1] if own[-1] in ("mod", "lib") else own
    text = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]")[0])
    for start, rest in re.findall(r"\b(crate|super)::(\{[^}]*\}|[\w:]+)", text):
        base = () if start == "crate" else own[:-1]
        for name in rest.strip("{}").split(","):
            parts = (*base, *name.strip().split("::"))
            paths = (source.joinpath(*parts[:n]) for n in range(len(parts), 0, -1))
            files = (found for p in paths for found in (p.with_suffix(".rs"), p / "mod.rs"))
            if (found := next(filter(lambda path: path.is_file(), files), file)) != file:
                yield found
    for name in re.findall(r"^(?:pub )?mod (\w+);", text, re.MULTILINE):
        yield file.parent / f"{name}.rs"


@pytest.mark.parametrize("crate", READING)
def test_files_import_each_other_in_no_circle(crate):
    source = ROOT / f"crates/ichno-{crate}/src"
    graph = {file: set(imports(source, file)) for file in source.rglob("*.rs")}
    assert sum(map(len, graph.values())) > len(graph)
    TopologicalSorter(graph).prepare()


def test_the_offered_reader_hides_nothing():
    files = list((ROOT / "crates/ichno-reader/src").glob("*.rs"))
    assert files
    assert not [file for file in files if "doc(hidden)" in file.read_text()]
