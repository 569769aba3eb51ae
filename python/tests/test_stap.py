"""The stand-in for `stap`, the user's own tapsets, and the library's functions that need no probe."""

import os
import subprocess

import pytest
from probing import compiled, ichno, said
from traces import COMMAND, START, packet, write


@pytest.fixture
def stap(tmp_path):
    (tmp_path / "stap").symlink_to(COMMAND)
    settings = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TZ": "EST5"}

    def run(*words, program="stap", status=0):
        done = subprocess.run(
            [program, *words],
            env=settings,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def test_arguments_globals_and_an_output_file(stap, tmp_path):
    script = "global size = 1 probe begin { println(size, argc, argv[2], argv_1, $1 + 1) }"
    ignored = ["-v", "-w", "--ldd", "--all-modules", "-d", "/bin/sh", "-DMAXACTION=9"]
    assert stap(*ignored, "-Gsize=5", "-T", "1", "-o", "out", "-e", script, "7", "b").stdout == ""
    assert (tmp_path / "out").read_text() == "52b78\n"


@pytest.mark.parametrize("first", ["/usr/bin/env stap", "{folder}/stap -w -G size=4"])
def test_a_first_line_names_the_stand_in(stap, tmp_path, first):
    script = tmp_path / "script"
    body = "global size = 1 probe oneshot { print(size, @1) }"
    script.write_text(f"#!{first.format(folder=tmp_path)}\n{body}")
    script.chmod(0o755)
    assert stap("x", program=script).stdout == ("4x" if "-G" in first else "1x")


def test_the_users_tapsets_give_aliases_functions_and_macros(stap, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/a.stpm").write_text("@define twice(x) %( 2 * @x %)")
    (tmp_path / "own/a.stp").write_text("""global base
        probe begin(-1) { base = 10 }
        function more(n) { return base + n }
        probe own.start = begin { first = @twice(2) }""")
    (tmp_path / "own/unused.stp").write_text('probe begin { print("unused") }')
    assert stap("-I", "own", "-e", "probe own.start { print(more(first)); exit() }").stdout == "14"


def test_listing_bad_variables_and_errors(stap, tmp_path):
    compiled(tmp_path, "points.cpp", "-g")
    point = 'process("./points").function("helper")'
    listed = stap("-l", point).stdout
    assert "helper" in listed and "$number" not in listed
    assert "$number:int" in stap("-L", point).stdout
    script = f"probe {point} {{ print($absent) }}"
    assert "absent" in stap("-c", "./points", "-e", script, status=1).stderr
    assert stap("--skip-badvars", "-c", "./points", "-e", script).stdout == "00"
    script = f"probe {point} {{ print(10 / ($number - 5)) }}"
    stap("-c", "./points", "-e", script, status=1)
    run = stap("--suppress-handler-errors", "-c", "./points", "-e", script)
    assert (run.stdout, "1 error in handlers" in run.stderr) == ("-2", True)
    script += f' probe {point} {{ print("x") }}'
    assert stap("--suppress-handler-errors", "-c", "./points", "-e", script).stdout.count("x") == 2


@pytest.mark.parametrize("option", ["-F", "--remote=robot", "-r"])
def test_an_option_that_cannot_work_is_refused_by_name(stap, option):
    run = stap(option, "-e", "probe oneshot {}", status=2)
    assert f"{option.split('=')[0]} is not supported" in run.stderr


def test_local_time(stap):
    run = stap("-e", 'probe oneshot { print(tz_ctime(86400), "|", tz_gmtoff()) }')
    assert run.stdout == "Thu Jan  1 19:00:00 1970 EST|18000"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("errno_str(-2), errno_str(110)", "ENOENTETIMEDOUT"),
        ("return_str(1, -13), return_str(2, 255)", "-13 (EACCES)0xff"),
        (
            "bytes_to_string(1023), bytes_to_string(1536), bytes_to_string(45 << 20)",
            " 10231.50K45.0M",
        ),
        ("bytes_to_string(300 << 30)", " 300G"),
        ("msecs_to_string(61005), nsecs_to_string(7)", "1m1.005s0m0.000000007s"),
        ("ip_ntop(htonl(0x7f000001)), ntohs(0x3500)", "127.0.0.153"),
        (
            'sock_fam_num2str(10), sock_prot_str2num("UDP"), tcp_sockstate_str(10)',
            "INET617TCP_LISTEN",
        ),
        ("MAJOR(usrdev2kerndev(0x10300801)), MINOR(usrdev2kerndev(0x10300801))", "866305"),
        ("signal_str(9), sigset_mask_str(6)", "KILLINT QUIT"),
        ('fp_to_string(fp_sqrt(fp_div(long_to_fp(9), string_to_fp("4"))), 2)', "1.50"),
        ("fp_to_long(2.5, 0, 0), fp_to_long(-2.5, 1, 0), fp_to_long(-2.5, 2, 0)", "2-2-3"),
    ],
)
def test_conversions(expression, expected):
    assert said(f"print({expression})") == expected


def test_stopwatches_and_queues_follow_the_times_of_events(tmp_path):
    """One request waits 2 ms and runs 6 ms, of 10 ms in all."""
    classes = [(name, "u8 unused;") for name in ["start", "run", "done", "report"]]
    events = [(kind, START + time * 10**6, b"\0") for kind, time in enumerate([0, 2, 8, 10])]
    trace = write(tmp_path / "trace", classes, [[packet(0, 0, events)]])
    script = """probe event("start") { qsq_start("q"); qs_wait("q") }
        probe event("run") { qs_run("q"); start_stopwatch("w") }
        probe event("done") { qs_done("q"); stop_stopwatch("w") }
        probe event("report") { qsq_print("q"); print(read_stopwatch_us("w")) }"""
    assert ichno("probe", "--trace", trace, "-e", script).stdout == (
        "q: 100.000 ops/s, 0.200 qlen, 8000 await, 6000 svctm, 20% wait, 60% util\n6000"
    )
