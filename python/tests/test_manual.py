"""Runs the manual's examples, and compares their output. `manual.py` has the rules."""

import re
import shutil

import pytest
from manual import agrees, follow, steps_of
from needs import need_program, need_root
from traces import ROOT, START, answer, command, public, threaded

pytestmark = pytest.mark.alone

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in sorted([ROOT / "README.md", ROOT / "ARCHITECTURE.md", *ROOT.glob("docs/**/*.md")])
}
STEPS = {page: steps_of(text) for page, text in PAGES.items()}
# These need more than a checkout, or have more to check, and so have their own tests below.
TUTORIALS = {
    name: STEPS[f"docs/tutorials/{name}.md"]
    for name in ["blackouts", "ros2-plot", "slow-calls", "slow-requests"]
}
# The steps that need root, or the package, run apart, so that the others can run without.
PARTS = [
    (page, need)
    for page, steps in STEPS.items()
    for need in [None, "root", "package"]
    if steps not in TUTORIALS.values() and any(step.need == need for step in steps)
]


@pytest.mark.parametrize(("page", "need"), PARTS)
def test_a_page_shows_what_its_commands_print(page, need, tmp_path, request):
    if need == "root":
        need_root()
    if need == "package":
        request.getfixturevalue("package")
    steps = [step for step in STEPS[page] if step.need == need]
    assert any(step.shown for step in steps)
    follow(steps, tmp_path)


def test_every_command_is_shown_with_its_output():
    listed = set(re.findall(r"(?m)^  ([a-z]\w+)  +[A-Z]", command("--help").stdout)) - {"help"}
    examples = [
        step.command for steps in STEPS.values() for step in steps if step.shown is not None
    ]
    assert {"record", "print"} <= listed
    assert listed <= set(re.findall(r"\bichno (\w+)", "\n".join(examples)))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, to) for page, text in PAGES.items() for to in re.findall(r"\]\((\S+?)\)", text)]
    assert links
    for page, link in links:
        if "://" in link:
            continue
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), (page, link)
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, link)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("40 events", "41 events", "the manual shows"),
        ("40 events, and nothing is missing or damaged\n", "", "the manual shows"),
        ("examples/trace", "examples/absent", "exits with 1"),
    ],
)
def test_a_wrong_page_fails(right, wrong, message, tmp_path_factory):
    page = "```console\n$ ichno check examples/trace\n"
    page += "40 events, and nothing is missing or damaged\n```\n"
    follow(steps_of(page), tmp_path_factory.mktemp("right"))
    with pytest.raises(AssertionError, match=message):
        follow(steps_of(page.replace(right, wrong)), tmp_path_factory.mktemp("wrong"))


@pytest.mark.parametrize(
    ("printed", "exactly", "if_varying"),
    [
        ("parse  1,600  8.07 ms\nother\nat 10:00:00.000000001  77\n", True, True),
        ("parse  1,600   912 µs\nother\nat 10:00:00.000000001  77\n", False, True),
        ("parse  1,600  8.07 ms\nother\nat 11:30:00.000000002  78\n", False, True),
        ("parse  1,601  8.07 ms\nother\nat 10:00:00.000000001  77\n", False, False),
        ("store  1,600  8.07 ms\nother\nat 10:00:00.000000001  77\n", False, False),
        ("parse  1,600  8.07 ms\nat 10:00:00.000000001  77\n", False, False),
        ("parse  1,600  8.07 ms\nother\nat 10:00:00.000000001  77\nwarning\n", False, False),
    ],
)
def test_only_times_and_ids_may_vary(printed, exactly, if_varying):
    shown = "parse  1,600  8.07 ms\n...\nat 10:00:00.000000001  77\n"
    assert agrees(shown, printed, varies=False) == exactly
    assert agrees(shown, printed, varies=True) == if_varying


@pytest.mark.root
def test_slow_requests(tmp_path):
    # The tools' package has no service, and this file is the server under another name.
    (tmp_path / "bin").mkdir()
    shutil.copy(need_program("redis-check-rdb"), tmp_path / "bin/redis-server")
    output = " ".join(follow(TUTORIALS["slow-requests"], tmp_path).split())
    assert re.search(r"beforeSleep: the slowest 1% take [^:]* more: ", output)
    assert "in fdatasync under flushAppendOnlyFile" in output
    assert "processCommand redis-server" in output


def test_slow_calls(tmp_path):
    output = follow(TUTORIALS["slow-calls"], tmp_path)
    # Five flushes in the trace, one in the stored excerpt, and five in the second run.
    assert len(re.findall(r"handle_request took \d+ us .* cache_flush \d{4}", output)) == 11


@pytest.mark.usefixtures("package")
def test_blackouts(tmp_path):
    output = follow(TUTORIALS["blackouts"], tmp_path)
    assert re.findall(r"number = (\d+), speed = -?nan", output) == ["250", "550", "850"]


@pytest.mark.parametrize("source", ["made", "tc-ros2"])
def test_ros2_plot(tmp_path, source):
    trace = tmp_path / ".ros/tracing/demo"
    names = ["ros2:callback_start", "ros2:callback_end"]
    trace.parent.mkdir(parents=True)
    if source == "made":
        events = [(7, START + n * n, names[n % 2], 1, 9) for n in range(1, 9)]
        threaded(trace, dict.fromkeys(names, "procname callback"), events)
    else:
        trace.symlink_to(public(source))
    [all_] = answer("latency", "--from", names[0], "--to", names[1], trace)["groups"]
    output = follow(TUTORIALS["ros2-plot"], tmp_path)
    assert output.endswith(f"{all_['count']} callbacks, the slowest of {all_['max_ns']} ns\n")
    assert (tmp_path / "callbacks.png").read_bytes().startswith(b"\x89PNG")
