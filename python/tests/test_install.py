"""Each way of installing gives the whole product, after its source and its build are gone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from traces import ROOT, build
from viewing import DIRECT, Served

SOURCE = """#include <ichno.h>
#include <lttng/tracef.h>
ICHNO_EVENT(own, hello, ICHNO_INFO, ICHNO_FIELD(int, n))
__attribute__((noinline)) int twice(int n) { lttng_ust_tracef("n is %d", n); return 2 * n; }
int main(int count, char **words) { int n = twice(count + 20); ichno_trace(own, hello, n); }
"""
# The first two compile for minutes.
WAYS = [pytest.param(way, marks=pytest.mark.slow) for way in ["cargo", "pip"]] + ["wheel"]


def run(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **options)


def install_package(folder, package, **options):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "-q", "--no-cache-dir", package, **options)


@pytest.fixture
def command(way, request, tmp_path):
    if way != "wheel":
        return request.getfixturevalue("built_from_git") / way / "bin/ichno"
    [wheel] = Path(sys.prefix).glob("wheel/*.whl")
    install_package(tmp_path / "wheel", wheel)
    return tmp_path / "wheel/bin/ichno"


@pytest.fixture(scope="module")
def built_from_git(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    source, built = home / f"ichno-test-{os.getpid()}", home / "built"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for words in [["init", "-q"], ["add", "."], ["commit", "-qm", "Copy", "--no-verify"]]:
        run(*git, *words)

    # Without optimization, which would take most of the tests' time.
    settings = os.environ | {
        "CARGO_TARGET_DIR": str(built),
        "CARGO_INCREMENTAL": "0",
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
        "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
        "CARGO_PROFILE_EMBEDDED_OPT_LEVEL": "3",
        "CARGO_PROFILE_EMBEDDED_CODEGEN_UNITS": "1",
    }
    url, options = source.as_uri(), {"env": settings, "cwd": home}
    run("cargo", "install", "-q", "--locked", "--git", url, "ichno", "--root", "cargo", **options)
    install_package(home / "pip", f"git+{url}", **options)
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    for folder in [source, built, *cargo.glob(f"git/*/{source.name}-*")]:
        shutil.rmtree(folder)
    return home


@pytest.mark.parametrize("way", WAYS)
def test_it_records_prints_probes_and_shows(command, way, tmp_path):
    def ichno(*words):
        return run(command, *words, cwd=tmp_path, env={"PATH": "/usr/bin", "TMPDIR": tmp_path})

    ichno("sdk", "--prefix", "sdk")
    flags = run("pkg-config", "--cflags", "--libs", tmp_path / "sdk/lib/pkgconfig/ichno.pc")
    program = build(tmp_path, SOURCE, *flags.split(), "-llttng-ust", "-g")
    ichno("record", "--function", "twice", "-o", "trace", program)
    lines = ichno("print", "trace").splitlines()
    ends = ['"twice"', 'msg = "n is 21" }', '"twice"', "{ n = 42 }"]
    assert all(end in line for end, line in zip(ends, lines, strict=True))
    script = 'probe process.function("twice").return { println(@entry($n), " ", $return) }'
    assert ichno("probe", "--backend", "patch", "-e", script, "--", program) == "21 42\n"

    words = [command, "view", "--no-open", tmp_path / "trace"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            served = Served(server)
            assert b"requestAnimationFrame" in DIRECT.open(served.url + "canvas.js").read()
            assert "twice" in served.ask("outline")["labels"]
        finally:
            server.terminate()

    (tmp_path / "complete").write_text(ichno("completions", "bash"))
    typing = (
        "COMP_WORDS=(ichno record --fu); COMP_CWORD=2; _ichno ichno --fu record; echo $COMPREPLY"
    )
    assert run("bash", "-c", f". ./complete; {typing}", cwd=tmp_path) == "--function\n"
    ichno("man", "--prefix", ".")
    assert r"\-\-buffer\-size" in (tmp_path / "share/man/man1/ichno-record.1").read_text()
    if way != "cargo":
        script = "import ichno; print(*(e['n'] for e in ichno.open('trace').events('own:*')))"
        assert run(command.with_name("python"), "-c", script, cwd=tmp_path) == "42\n"
