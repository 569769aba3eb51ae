"""`--where` and scripts give numbers one meaning."""

import json
import re
import struct

import pytest
from traces import command

METADATA = """/* CTF 1.8 */
typealias integer { size = 64; align = 8; } := u64;
typealias integer { size = 64; align = 8; signed = true; } := i64;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;
trace { major = 1; minor = 8; byte_order = le; };
stream { event.header := struct { u64 timestamp; }; };
event { name = sample; fields := struct { i64 n; i64 x; f64 f; u64 big; }; };
"""


@pytest.fixture
def samples(tmp_path):
    (tmp_path / "metadata").write_text(METADATA)
    events = [struct.pack("<QqqdQ", n, n, 2**53 + n, 2.0**53, 2**63 - 1 + n) for n in range(3)]
    (tmp_path / "stream").write_bytes(b"".join(events))
    return tmp_path


def script(trace, body):
    return command("probe", "--trace", trace, "-e", f'probe event("sample") {{ {body} }}')


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("x == 9007199254740992.0", [0]),
        ("x > f", [1, 2]),
        ("f >= x", [0]),
        ("f == 9007199254740993", []),
    ],
)
def test_an_integer_and_a_float_are_compared_exactly(samples, test, expected):
    lines = command("print", "--json", "--where", test, samples).stdout.splitlines()
    assert [json.loads(line)["fields"]["n"] for line in lines] == expected
    condition = re.sub(r"\b([xf])\b", r"$\1", test)
    printed = script(samples, f"if ({condition}) println($n)").stdout
    assert [int(word) for word in printed.split()] == expected


def test_a_script_warns_once_where_an_unsigned_field_turns_negative(samples):
    run = script(samples, "println($big)")
    assert run.stdout.split() == [str(2**63 - 1), str(-(2**63)), str(1 - 2**63)]
    assert run.stderr.count("turns negative") == 1
    assert str(2**63) in run.stderr


def test_an_unsigned_field_that_is_printed_as_such_draws_no_warning(samples):
    run = script(samples, r'printf("%u\n", $big)')
    assert run.stdout.split() == [str(2**63 - 1 + n) for n in range(3)]
    assert "turns negative" not in run.stderr
