"""Files as editors save them, and paths as people name them, give the same as clean ones."""

import shutil

import pytest
from traces import ROOT, answer, build, command, printed
from viewing import served

FORMS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "both": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n").rstrip(),
}
SCRIPT = b"""#!/usr/bin/env stap
@define twice(x) %( 2 *
  @x %) // why
probe event("robot:scan") { /* a
  b */ println($sensor, "\xc3\xa9" # c
  "d", @twice(3)) }
"""


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("version", ["1.8", "2"])
def test_metadata_and_scripts(tmp_path, form, version):
    clean, saved, script = ROOT / f"fixtures/1/recorded-{version}", tmp_path / "t", tmp_path / "s"
    shutil.copytree(clean, saved)
    (saved / "metadata").write_bytes(FORMS[form]((clean / "metadata").read_bytes()))
    assert printed(saved) == printed(clean)
    script.write_bytes(FORMS[form](SCRIPT))
    assert command("probe", script, "--trace", saved).stdout == "lidaréd6\n" * 2
    script.write_bytes(FORMS[form](SCRIPT + b"probe ("))
    assert f"{script}:7:7" in command("probe", script, check=False).stderr


def test_utf_16_is_named(tmp_path):
    (tmp_path / "metadata").write_text("/* CTF 1.8 */ probe begin {}", encoding="utf-16")
    for words in [["print", tmp_path], ["probe", tmp_path / "metadata"]]:
        assert "UTF-8" in command(*words, check=False).stderr


@pytest.mark.parametrize("name", ["my traces", "трасса 追踪", "a,b@c[1]*'\"$x"])
def test_paths(tmp_path, name, monkeypatch):
    folder = tmp_path / name
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("HOME", str(folder))
    source = "__attribute__((noinline)) int f(int n) { return n; } int main(void) { return f(0); }"
    program, trace = build(folder, source, "-g").rename(folder / name), folder / f"{name}.ctf"
    command("record", "-f", "f", "-o", trace, "--", program)
    assert [event["name"] for event in printed(trace)] == ["ichno:call", "ichno:return"]
    script = folder / f"{name}.stp"
    script.write_text('probe process.function("f").return { println(@entry($n) + 5) }')
    assert command("probe", script, "-o", folder / "hits", "--", program).stdout == "5\n"
    assert command("probe", script, "--trace", folder / "hits").stdout == "5\n"
    command("export", "--to", "ctf", "-o", folder / name[:-1], trace)
    assert answer("info", folder / name[:-1])["events"] == 2
    with served(trace) as server:
        assert server.ask("outline")["names"] == [str(trace)]
