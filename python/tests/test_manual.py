import re
import subprocess
import sys

import pytest
from traces import ROOT

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    assert subprocess.check_output([sys.executable, "-c", EXAMPLES[name]], cwd=ROOT)
