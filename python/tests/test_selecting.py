import struct

import ichno
import pytest
from traces import EXAMPLE, START, answer, command, one_class, printed, public


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    fields = """u64 n; i64 low; f64 real; string path; enum : u8 { ON, OFF } state; u8 list[2];
        struct { u8 x; } inner;"""
    rows = [
        (2**64 - 1, -1, 0.5, b"/api/a", 0),
        (2**53 + 1, 5, float("nan"), b"/b", 1),
        (0, 0, 2.0**53, b"", 1),
    ]
    payloads = [
        struct.pack("<Qqd", *r[:3]) + r[3] + bytes([0, r[4], 9, n, n]) for n, r in enumerate(rows)
    ]
    return one_class(tmp_path_factory.mktemp("where"), fields, payloads)


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("n == 0xFFFFFFFFFFFFFFFF", [0]),
        ("n > low && $low < 0", [0]),
        ("n > 9007199254740992.0", [0, 1]),
        ("real != real || real < 0.75", [0, 1]),
        ('low != 5 && path =~ "^/api"', [0]),
        ('path !~ "\\.|a" && strlen(path) > 0', [1]),
        ('state == "OFF" && state == 1 && cpu_id == 0', [1, 2]),
        ("list[1] + inner->x == 2 * 2", [2]),
        ("list[2] == 0 || 10 / low == 2", [1]),
        (f'pp() . path == "e/b" || gettimeofday_ns() == {START}', [0, 1]),
        ("-low > 0 ? 1 : (n & 1) == 0", [0, 2]),
    ],
)
def test_where(trace, condition, rows):
    assert [event["fields"]["inner"]["x"] for event in printed(trace, "--where", condition)] == rows
    assert (
        ichno.open(trace, where=condition).table("e").to_polars()["list"].list.get(1).to_list()
        == rows
    )


def test_an_event_without_the_field_is_not_selected():
    def names(condition):
        return set(answer("info", EXAMPLE, "--where", condition)["by_name"])

    assert names("status != 1") == names("!(status == 1)") == {"bench:request"}
    assert names("status != 1 || seq >= 0") == {"bench:request", "bench:tick"}
    assert "bench:request" not in names("!@defined(status)") != set()


@pytest.mark.parametrize(
    ("condition", "hint"),
    [
        ('paht == "x"', "`path`"),
        ("low = 1", "`==`"),
        ("path == 1", "no number"),
        ('low == "1"', "no string"),
        ('state == "OF"', "`OFF`"),
        ("path == 'a'", "double quotes"),
        ('path =~ "("', "regular expression"),
        ("inner.x == 1", "`->`"),
        ("low >", "expected a value"),
        ("(" * 5000, "limit"),
        ("+".join("1" * 5000), "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_explained(trace, condition, hint):
    run = command("print", trace, "--where", condition, check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert hint in run.stderr


def test_cast_recovers_smuggled_floats():
    run = command("print", public("double-array"), "--cast", "distances=f64")
    assert run.stdout.count("[0] = 1, [1] = 2, [2] = 3, [3] = 4, [4] = 5 ]") == 2
    assert "4 bytes left over" in run.stderr


def test_the_last_cast_of_a_field_wins(tmp_path):
    one_class(tmp_path, "u8 d[4]; u8 after;", [struct.pack("<f", 1.5) + b"\7"])
    [event] = printed(tmp_path, "--cast", "d=u32", "--cast", "d=f32")
    assert event["fields"] == {"d": [1.5], "after": 7}


def test_cast_of_a_sequence_reaches_every_output(tmp_path):
    payloads = [b"\4" + struct.pack("<2d", 1.5, -2) + b"\7", b"\1abcd\7"]
    one_class(tmp_path, "u8 n; u32 d[n]; u8 after;", payloads)
    fields = [event["fields"] for event in printed(tmp_path, "--cast", "d=f64")]
    assert fields == [{"n": 4, "d": [1.5, -2], "after": 7}, {"n": 1, "d": [], "after": 7}]
    assert ichno.open(tmp_path, cast={"d": "f64"}, where="d[0] > 1").table("e").to_polars()[
        "d"
    ].to_list() == [[1.5, -2]]
    with pytest.warns(ichno.TraceWarning, match="4 bytes left over"):
        list(ichno.open(tmp_path, cast={"d": "f64"}))
    assert "no array" in command("print", tmp_path, "--cast", "n=f64", check=False).stderr
