import importlib.metadata
import subprocess
import sys

import ichno
from traces import command


def test_it_needs_nothing_else():
    assert [r for r in importlib.metadata.requires("ichno") if "extra ==" not in r] == []
    script = (
        "import ichno, sys; print({'pandas', 'pyarrow', 'polars', 'dask'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_it_brings_the_whole_command(tmp_path):
    assert command("--version").stdout == f"ichno {ichno.__version__}\n"
    source = '#include <lttng/tracef.h>\nint main(void) { lttng_ust_tracef("%d", 42); return 3; }'
    compiler = ["cc", "-xc", "-", "-o", tmp_path / "app", "-llttng-ust"]
    subprocess.run(compiler, input=source, text=True, check=True)
    assert (
        command("record", "-o", tmp_path / "t", "--", tmp_path / "app", check=False).returncode == 3
    )
    assert [event["msg"] for event in ichno.open(tmp_path / "t").events("*tracef*")] == ["42"]
