"""The probe language, without a program to probe."""

import os
import subprocess
from pathlib import Path

import pytest
from needs import need_program
from probing import SCRIPTS, ichno, said
from recordings import CALLS, FINISHED, FUNCTION, recording
from traces import answer

TABLE = 'a[1, "x"] = 30; a[2, "y"] = 10; a[1, "z"] = 20;'
CASES = [
    ("", "println(7 / -2, 7 % -2, 1 << 62 >> 61, 010, 0x10, -1 < 0, ~0)", "-3128161-1\n"),
    ("", 'x = "a"; x .= "b" "c"; println(x . "d", x < "b", unset . "", n++, ++n)', "abcd102\n"),
    ("", 'printf("%5d|%-5s|%05x|%#x|%p|%c%%", -4, "ab", 255, 0, 16, 65)', "   -4|ab   |000ff|0x0|0x10|A%"),
    ("", 'printf("%u %*d %.2s %#o %#c %.1f", -1, 3, 1, "abc", 8, 9, 2.25 * 2)', "18446744073709551615   1 ab 010 \\t 4.5"),
    ("", 'printdln("-", 1, "a"); print(sprintf("%d", 3) . sprintln(4))', "1-a\n34\n"),
    ("global a", TABLE + "foreach ([n, s] in a-) print(s)", "xzy"),
    ("global a", TABLE + "foreach (v = [n, s-] in a[1, *] limit 1) print(s, v)", "z20"),
    ("global a", TABLE + 'delete a[1, *]; print([1, "x"] in a, [2, *] in a, a[9, ""])', "010"),
    ("global a%[2]", "a[1] = 1; a[2] = 2; a[3] = 3; foreach (k in a) print(k)", "23"),
    ("", "for (i = 0; ; i++) { if (i == 1) continue; if (i > 3) break; print(i) }", "023"),
    ("function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) }", "print(f(20))", "6765"),
    ("function f(n) { if (n) next; return 5 } function f(n) { return 6 }", "print(f(0), f(1))", "56"),
    ("", 'try { x = 1 / 0 } catch (m) { print(m) } try { error("e") } catch { print("!") }', "division by 0!"),
    ("global s", "for (i = 1; i <= 4; i++) s <<< i * i; print(@count(s), @sum(s), @min(s), @max(s), @avg(s), @variance(s))", "430116743"),
    ("global s", "s <<< 0x7fffffffffffffff; s <<< 0x7ffffffffffffffd; print(@avg(s), @variance(s))", "92233720368547758062"),
    ("global s", "s[1] <<< 9; s[2] <<< 1; s[2] <<< 2; foreach (k in s @sum+) print(k)", "21"),
    ("global s", "s <<< 15; foreach (b in @hist_linear(s, 0, 20, 10)) print(@hist_linear(s, 0, 20, 10)[b])", "00100"),
    ("", 'print(strlen("abc"), substr("abcdef", 2, 3), isinstr("abc", "bc"), strtol("ff", 16), str_replace("a-b", "-", "+"))', "3cde1255a+b"),
    ("", 'for (t = tokenize("a,,b", ","); t != ""; t = tokenize("", ",")) print(t, text_str("\\n"))', "a\\nb\\n"),
    ("", 'if ("key=12" =~ "([a-z]+)=([0-9]+)") print(matched(2), ngroups())', "123"),
    ("@define twice(x) %( (@x) * 2 %)", 'print(@twice(1 + 2), %( $# == 0 && systemtap_v >= "2.10" %? "y" %: $9 %))', "6y"),
    ("global unread, all", 'unread = 255; all["a"] = 1; all["b"] = 2', 'unread=0xff\nall["b"]=0x2\nall["a"]=0x1\n'),
]  # fmt: skip


@pytest.mark.parametrize(("head", "body", "expected"), CASES)
def test_a_script_prints(head, body, expected):
    assert said(body, head) == expected


def test_histograms_look_as_in_systemtap():
    def row(label, bars, count):
        return f"{label:>5} |{'@' * bars:50} {count:>3}\n"

    head = f"value |{'-' * 50} count\n"
    body = "for (i = 0; i < 100; i++) s <<< 1; s <<< 512; s <<< 700; print(@hist_log(s))"
    low, high = [(0, 0, 0), (1, 50, 100), (2, 0, 0), (4, 0, 0)], [128, 256, 512, 1024, 2048]
    rows = [row(*r) for r in low] + ["      ~\n"] + [row(n, n == 512, 2 * (n == 512)) for n in high]
    assert said(body, "global s") == head + "".join(rows) + "\n"
    linear = said("s <<< -1; s <<< 30; print(@hist_linear(s, 0, 20, 10))", "global s")
    labels = [line.split("|")[0].strip() for line in linear.splitlines()]
    assert labels == ["value", "<0", "0", "10", "20", ">20", ""]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('probe begin { x = 1; x = "a" }', "this is a string, where a number is needed"),
        ("probe begin { a[1] = 1 }", "must be declared"),
        ("global a probe begin { a[1] = 1; a[1, 2] = 1 }", "2 keys here"),
        ("global s probe begin { s <<< 1; print(s) }", "this is a statistic"),
        ('probe begin { printf("%d") }', "takes 1 values"),
        ("probe begin { prinft(1) }", "`printf`"),
        ("probe begin { %{ evil(); %} }", "embedded C"),
        ('probe kernel.mark("absent") { }', "no probe point"),
        ("probe begin { print($1) }", "needs argument 1"),
        ("probe begin { while (1) ; }", "limit of 10000000"),
        ("probe begin { try { while (1) ; } catch { } }", "limit of 10000000"),
        ("global a probe begin { for (;; n++) a[n] = 1 }", "limit of 1000000 entries"),
        ("function f() { f() } probe begin { f() }", "limit of 200 calls"),
        ('probe begin { for (s = "x";; ) s .= s }', "limit of 1048576 bytes"),
        ("global s probe begin { print(@avg(s)) }", "no samples"),
        ("probe a = a { } probe a { }", "stands for itself"),
        ("@define a %( @a @a %) probe begin { @a }", "past the limit"),
        ("probe begin {" + "(" * 5000, "nested past the limit"),
    ],
)
def test_a_fault_is_shown_at_its_line(script, message):
    run = ichno("probe", "-e", "\n" + script, status=1)
    assert message in run.stderr
    assert "-e:2:" in run.stderr


def test_arguments_timers_and_a_file_as_windows_saves_it(tmp_path):
    script = tmp_path / "größe 1.stp"
    text = "global n # ticks\nprobe timer.ms(1) { if (++n == $1) exit() }\nprobe end { log(@2 . sprint(n)) }\n"
    script.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert ichno("probe", script, 5, "a b").stdout == "a b5\n"


def test_systemtap_agrees_on_the_grammar(tmp_path):
    need_program("stap")
    # Even to parse, it wants a kernel's build folder.
    files = {
        "include/config/kernel.release": "6.1.0",
        ".config": "CONFIG_X86_64=y",
        "Module.symvers": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")

    def parses(script):
        # Its library takes most of the time, and parsing needs none of it.
        words, settings = (
            ["stap", "-p1", "-r", tmp_path, "-e", script],
            {"SYSTEMTAP_TAPSET": tmp_path},
        )
        return (
            subprocess.run(
                words, env=os.environ | settings, capture_output=True, check=False
            ).returncode
            == 0
        )

    # SystemTap has no float literals, so the case that has one is left out.
    cases = [f"{head} probe oneshot {{ {body} }}" for head, body, _ in CASES if "2.25" not in body]
    assert [text for text in cases + [s.read_text() for s in SCRIPTS] if not parses(text)] == []
    for wrong in [
        "probe { }",
        "probe begin { if 1 }",
        "global",
        "probe begin { foreach (a+ in b-) ; }",
    ]:
        assert not parses(wrong)
        assert "-e:1:" in ichno("probe", "-e", wrong, status=1).stderr


def identity(class_id, kind, **members):
    members = {"kind": kind, "program": "/app", **members}
    return {f"ichno_probe_{class_id}_{name}": text for name, text in members.items()}


@pytest.fixture
def saved(tmp_path):
    """Two calls of a(name, frame), the second with a long name, and a mark of each provider."""
    flags = "u64 unreadable; u64 cut;"
    classes = {
        "call": ("ichno:call", f"{FUNCTION} {flags} string name; i64 frame_5;"),
        "return": ("ichno:return", f"{FUNCTION} i64 return;"),
        "db": ("db:query__start", f"{flags} i64 arg1; string arg2__string;"),
        "web": ("web:query__start", "i64 arg1;"),
    }
    place = {"function": "a", "file": "a.c", "line": "3"}
    environment = {
        **FINISHED,
        **identity(0, "call", **place, parameters="name frame", locals=""),
        **identity(1, "return", **place),
        **identity(2, "mark", function="query__start", provider="db"),
        **identity(3, "mark", function="query__start", provider="web", library="/web.so"),
    }
    events = [
        (101, 10, "call", "a", 64, 0, 0, b"short", 7),
        (101, 20, "return", "a", 64, -1),
        (101, 30, "call", "a", 64, 0b10, 0b01, b"x" * 511, 0),
        (101, 40, "return", "a", 64, 2),
        (101, 50, "db", 0, 0, 5, b"select"),
        (101, 60, "web", 6),
        (101, 70, "call", "a", 64, 0, 0b01, b"y" * 511, 9),
    ]
    return recording(tmp_path / "trace", events, classes, environment)


def replayed(trace, script, **options):
    return ichno("probe", "--trace", trace, "-e", script, **options)


def test_saved_arguments_and_results_are_read_by_name(saved):
    run = replayed(
        saved,
        """probe process.function("a").return {
            printf("%s %s %d %d\\n", pp(), user_string_n($name, 3), $return, @defined($other)) }""",
    )
    point = 'process("/app").function("a@a.c:3").return'
    assert run.stdout == f"{point} sho -1 0\n{point} xxx 2 0\n"
    assert "cut" not in run.stderr
    script = 'probe process.function("a") { try { println($frame) } catch { println("?") } }'
    assert replayed(saved, script).stdout == "7\n?\n9\n"
    script = 'probe process.function("a") { println($$parms); exit() }'
    assert replayed(saved, script).stdout == 'name="short" frame=0x7\n'
    script = 'probe process.function("a") { println($vtid) }'
    assert "not captured" in replayed(saved, script, status=1).stderr
    script = 'probe event("ichno:return") { printdln(" ", $vtid, $frame, $return) }'
    assert replayed(saved, script).stdout == "101 64 -1\n101 64 2\n"


def test_saved_marks_are_found_by_name_and_provider(saved, tmp_path):
    ichno("export", "--to", "ctf", "--ctf", "2", "-o", tmp_path / "copy", saved)
    for trace in saved, tmp_path / "copy":
        run = replayed(trace, 'probe process.mark("query-*") { printdln(" ", pp(), $arg1) }')
        assert run.stdout.splitlines() == [
            'process("/app").mark("query__start") 5',
            'process("/app").library("/web.so").mark("query__start") 6',
        ]
        script = 'probe process.provider("db").mark("*") { println(user_string($arg2)) }'
        assert replayed(trace, script).stdout == "select\n"
    run = replayed(saved, 'probe process.mark("query_start") { exit() }', status=1)
    assert "`query__start`" in run.stderr
    [trace] = answer("info", saved)["traces"]
    assert [key for key in trace["environment"] if key.startswith("ichno")] == sorted(FINISHED)


@pytest.mark.parametrize(
    ("reading", "lengths", "warnings"),
    [
        ("$name", [5, 511, 511], 1),
        ("user_string($name) . user_string($name)", [10, 1022, 1022], 2),
        ("user_string_n($name, 511)", [5, 511, 511], 0),
        ("user_string_n($name, 512)", [5, 511, 511], 1),
        ("$$parms", [22, 526, 528], 1),
    ],
)
def test_a_cut_string_draws_one_warning_at_each_place(saved, reading, lengths, warnings):
    run = replayed(saved, f'probe process.function("a") {{ println(strlen({reading})) }}')
    assert [*map(int, run.stdout.split())] == lengths
    assert run.stderr.count("cut at the limit of 511 bytes") == warnings


def test_a_long_field_of_an_event_is_not_cut(tmp_path):
    classes = {"e": ("app:e", "string text;")}
    trace = recording(tmp_path, [(101, n, "e", b"x" * n) for n in (512, 2000)], classes)
    run = replayed(trace, 'probe event("app:e") { println(strlen(user_string($text))) }')
    assert (run.stdout, run.stderr) == ("512\n2000\n", "")


def test_only_calls_that_return_give_a_sample(tmp_path):
    events = [
        # It leaves by an exception, then by a jump, and then calls itself by a jump.
        (101, 10, "call", "a", 64),
        (101, 11, "unwind", 8, 128),
        (101, 20, "call", "a", 64),
        (101, 22, "tail", "a", 64),
        (101, 30, "call", "a", 64),
        (101, 31, "call", "a", 64),
        (101, 34, "return", "a", 64),
        (101, 35, "return", "a", 64),
    ]
    script = """probe process.function("a").return {
        println(gettimeofday_ns() - @entry(gettimeofday_ns())) }"""
    assert replayed(recording(tmp_path, events, CALLS), script).stdout == "3\n5\n"


def test_a_procfs_file_has_no_return():
    script = 'probe procfs("x").read.return { $value = sprint(@entry(1)) }'
    assert "-e:1:" in ichno("probe", "-e", script, status=1).stderr


def test_a_procfs_file_takes_any_bytes(world):
    script = (
        'probe procfs("x").write { print(strlen($value), " ", stringat($value, 1) & 255); exit() }'
    )
    process = world.ichno("probe", "-e", script)
    folder = process.stderr.readline().split(" are in ")[1].strip()
    Path(folder, "x").write_bytes(b"a\xffc")
    assert process.communicate(timeout=30)[0] == "3 255"
