"""The panels of `ichno view` that say what is slow, and why."""

import csv
import io
import re

import pytest
from causes import record
from paging import (
    click_track,
    column,
    detail,
    drag,
    hover_track,
    in_url,
    names,
    pixels,
    settled,
    times,
    track,
)
from playwright.sync_api import expect
from recordings import recording
from robots import MS, Host, Node
from running import wait_until
from traces import KERNEL, START, answer, public, story, switch, threaded

SPANS = {f"{name}_{end}": "n" for name in ("job", "load", "save") for end in ("begin", "end")}
CALLS = KERNEL | {f"syscall_{end}_read": field for end, field in [("entry", "fd"), ("exit", "ret")]}


def rows(page, title):
    lines = settled(page).get_by_label(title, exact=True).locator("tbody tr")
    return lines.evaluate_all(
        "all => all.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )


def boxes(page):
    return settled(page).locator("#flame-body button").all_text_contents()


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """Thread 5 reads twice. The second time it waits for thread 6, which thread 7 keeps from the CPU."""
    events = [
        switch(0, 0, 0, 5),
        switch(1, 0, 0, 6),
        (0, 10, "syscall_entry_read", 3),
        (0, 30, "syscall_exit_read", 1),
    ]
    events += [
        (0, 100, "syscall_entry_read", 4),
        switch(0, 110, 5, 0),
        switch(1, 200, 6, 7, state=0),
    ]
    events += [switch(1, 700, 7, 6), (1, 800, "sched_wakeup", "t5", 5), switch(0, 850, 0, 5)]
    events += [(0, 900, "syscall_exit_read", 77), switch(0, 1000, 5, 0), switch(1, 1000, 6, 0)]
    return story(tmp_path_factory.mktemp("t"), CALLS, sorted(events, key=lambda event: event[1]))


def test_the_first_screen_leads_to_the_slowest_call_and_its_causes(view, waiting):
    page = view(waiting)
    expect(page.locator("#contents")).to_contain_text("3 threads, 2 CPUs")
    expect(page.locator("#contents")).to_contain_text("No loss is reported")
    assert rows(page, "The slowest system calls") == [["read", "2", "410 ns", "800 ns", "t5 5"]]
    assert rows(page, "The longest wait for a CPU")[0][3:] == ["500 ns", "t6 6"]
    page.get_by_label("The slowest system calls").locator("tbody tr").click()
    for name, value in [("rank", "the slowest of 2"), ("fd", "4"), ("ret", "77")]:
        expect(detail(page, name)).to_have_text(value)
    assert page.locator("#detail .cause").all_text_contents() == [
        'blocked in read, woken by "t6"690 ns',
        'waiting for a CPU that "t7" had500 ns',
        "running190 ns",
        "running in read60 ns",
        "waiting for an idle CPU to take it50 ns",
    ]
    # The path is on the waker while the reader sleeps, and never on the thread that only had its CPU.
    tops = {
        name: pixels(page, track(page, name).bounding_box()["y"], 1) for name in ("t5", "t6", "t7")
    }
    lit = {
        name: sum(red > 200 > green and opacity > 240 for red, green, _, opacity in top)
        for name, top in tops.items()
    }
    assert lit["t7"] == 0 and lit["t6"] / (lit["t5"] + lit["t6"]) == pytest.approx(
        690 / 800, abs=0.02
    )
    page.locator("#detail .cause", has_text="t7").click()
    assert times(page, "slice") == [200, 700]
    expect(detail(page, "thread")).to_have_text("t7 7")


def test_a_thread_has_its_states_and_cpus_in_the_range(view, waiting):
    page = view(waiting, range=[100, 900])
    track(page, "t6").locator(".name").click()
    for name, value in [
        ("CPU time", "300 ns, 37.5%"),
        ("Pre-empted", "500 ns, 62.5%"),
        ("CPU 1", "300 ns, 37.5%"),
    ]:
        expect(detail(page, name)).to_have_text(value)


def test_a_wake_up_is_an_arrow_from_its_waker(view, waiting):
    page = view(waiting, view=[780, 820], sort="id")
    top = track(page, "t6").bounding_box()["y"]
    between = pixels(page, top, 1)
    dark = [
        x / len(between)
        for x, (red, *_, opacity) in enumerate(between)
        if opacity > 80 and red < 150
    ]
    assert dark and dark == [pytest.approx(0.5, abs=0.01)] * len(dark)


def test_a_slice_knows_its_callers_and_its_rank(view, tmp_path):
    events = []
    for n, length in enumerate([100, 300, 200]):
        steps = [(0, "job_begin"), (10, "load_begin"), (10 + length, "load_end"), (400, "job_end")]
        events += [(1, 1000 * n + at, name, n) for at, name in steps]
    page = click_track(view(threaded(tmp_path, SPANS, events)), "thread", 0.88, 28)
    expect(page.locator("#detail h3")).to_have_text("load")
    expect(detail(page, "rank")).to_have_text(
        "number 2 from the slowest of 3; the median is 200 ns"
    )
    expect(page.locator("#detail .frame")).to_have_text(["job"])


def job(start, load, save):
    steps = [(0, "job_begin"), (0, "load_begin"), (load, "load_end"), (load, "save_begin")]
    steps += [(load + save, "save_end"), (load + save, "job_end")]
    return [(1, start + at, name, 0) for at, name in steps]


def test_flame_graphs_turn_over_search_and_compare(view, tmp_path):
    trace = threaded(tmp_path, SPANS, job(0, 100, 300) + job(1000, 500, 200))
    page = view(trace, tab="flame", range=[0, 999])
    assert boxes(page) == [
        "all (400 ns)",
        "thread (400 ns)",
        "job (400 ns)",
        "save (300 ns)",
        "load (100 ns)",
    ]
    page.fill("#highlight", "LOA")
    expect(page.locator("#flame-note")).to_contain_text("Matches take 100 ns, 25.0% of all")
    page.select_option("#direction", label="Bottom-up")
    assert boxes(page)[:5] == [
        "all (400 ns)",
        "save (300 ns)",
        "job (300 ns)",
        "thread (300 ns)",
        "load (100 ns)",
    ]
    page.select_option("#direction", label="Top-down")
    page.click("#keep")
    page.fill("#goto", "1000ns,2us")
    page.keyboard.press("Enter")
    expect(page.locator("#flame-body button", has_text="load")).to_have_text("load (+400 ns)")
    assert boxes(page)[-1] == "save (\N{MINUS SIGN}100 ns)"


def test_a_flame_graph_compares_two_traces(view, tmp_path):
    threaded(tmp_path / "before", SPANS, job(START, 100, 300))
    threaded(tmp_path / "after", SPANS, job(START + 10**11, 150, 300))
    page = view(tmp_path, tab="flame")
    options = page.locator("#run option").all_text_contents()
    [before, after] = [
        next(text for text in options if text.endswith(name)) for name in ("before", "after")
    ]
    page.select_option("#run", label=after)
    page.select_option("#against", label=f"Against {before}")
    assert boxes(page)[-2:] == ["save (+0 ns)", "load (+50 ns)"]


@pytest.mark.root
def test_samples_waits_and_interrupts_of_a_real_program(view, tmp_path):
    trace = record(tmp_path, "lock").trace
    page = view(trace, tab="flame", stacks="samples")
    profile = answer("profile", trace)
    label = page.locator("#flame-body button").first.get_attribute("aria-label")
    assert f"; {profile['total_ns'] // 10**6}" in label
    assert any(box.startswith("handle_request") for box in boxes(page))
    page.select_option("#stacks", "waits")
    assert any(box.startswith("pause_long") for box in boxes(page))
    assert any(name.startswith("Interrupts") for name in names(page))
    [main] = [
        own
        for own in page.server.ask("outline")["threads"]
        if own["tid"] == own["pid"] and own["name"] == "causes"
    ]
    begin, end = map(int, page.server.ask("outline")["extent"])
    drawn = page.server.runs((main["track"], 5, 0), begin, end)
    [counted] = [
        own
        for own in answer("profile", "--by=thread", trace)["threads"]
        if own["tid"] == main["tid"]
    ]
    assert sum(run[3] for run in drawn) == counted["samples"] > 0


def test_a_click_in_the_heat_map_leads_to_that_case(view, tmp_path):
    lengths = [9000 if n == 75 else 100 for n in range(100)]
    ends = [
        (n, at, name)
        for n, length in enumerate(lengths)
        for at, name in [(0, "job_begin"), (length, "job_end")]
    ]
    page = view(
        threaded(tmp_path, SPANS, [(1, 10_000 * n + at, name, n) for n, at, name in ends]),
        tab="latency",
    )
    heat = page.get_by_label("Heat map")
    width = heat.bounding_box()["width"]
    heat.click(position={"x": round(62 + (width - 62) * 0.755), "y": 2})
    assert times(page, "slice") == [750_000, 759_000]
    expect(detail(page, "n")).to_have_text("75")


def test_several_named_pairings_at_once(view, tmp_path):
    events = [(1, 0, "ask", 1), (2, 400, "heard", 1), (1, 1000, "get", 1)]
    page = view(
        threaded(tmp_path, dict.fromkeys(["ask", "heard", "get"], "k"), events),
        "--from",
        "ask",
        "--to",
        "get",
    )
    page.click("#pair-button")
    for field, text in [
        ("from", "ask"),
        ("to", "heard"),
        ("match", "k"),
        ("name", "the way there"),
    ]:
        page.fill(f"#pair-{field}", text)
    page.check("#pair-across")
    page.get_by_text("Draw", exact=True).click()
    expect(page.locator("#pair")).to_be_hidden()
    drawn = [hover_track(page, "1", 0.2, offset)[:2] for offset in (10, 28)]
    assert drawn == [["ask → get", "1 µs"], ["the way there", "400 ns"]]
    expect(detail(click_track(page, "1", 0.2, 28), "ended on")).to_have_text("thread 2")
    [arrow] = page.server.ask("arrows", pairs=in_url(page, "pairs")[0], begin=0, end=1000)["arrows"]
    assert arrow[:2] == [[page.server.track(1), page.server.track(2)], [0, 400]]
    page.click("#tab-latency")
    page.select_option("#measure", label="the way there")
    assert rows(page, "In the whole trace")[0][-1] == "400 ns"


def test_ros_2_has_its_nodes_callbacks_chains_and_messages(view):
    trace = public("tc-ros2")
    page, report = view(trace, tab="ros2"), answer("ros2", trace)
    assert names(page)[:2] == ["/parameter_events", "timer 5 ms"]
    assert rows(page, "Callbacks")[0][:3] == ["source", "timer 5 ms", "2,031"]
    assert rows(page, "Chains")[0][:2] == [
        "source → /topic_a → sync_one_to_one → /topic_b → sink",
        "1,986",
    ]
    page.get_by_label("Callbacks").locator("tbody tr").first.click()
    expect(page.locator("#detail h3")).to_have_text("source: timer 5 ms")
    assert hover_track(page, "timer 5 ms", 0.5, 10)[1] == "1.021\u202f076 ms"
    [topic] = [own for own in report["messages"] if own["topic"] == "/topic_a"]
    case = topic["subscribers"][0]["to_take"]["slowest"][0]
    arrows = page.server.ask("arrows", begin=case["begin_ns"], end=case["end_ns"])["arrows"]
    assert [
        [page.server.track(427930), page.server.track(case["tid"])],
        [0, case["duration_ns"]],
        "/topic_a",
    ] in arrows
    drag(page, "#overview", 0.5, 0.6)
    begin, end = times(page, "range")
    assert abs(int(rows(page, "Callbacks")[0][2]) - (end - begin) // 5_000_000) < 4


def test_tables_sort_and_are_saved_with_their_text_as_text(view, tmp_path):
    lengths = {"=1+1": 1_234_567, "b,'c'": 20, "a": 300}
    classes = {f"{name}_{end}": "" for name in lengths for end in ("begin", "end")}
    events = [
        (1, 10**7 * n + at, f"{name}_{end}")
        for n, (name, ns) in enumerate(lengths.items())
        for at, end in [(0, "begin"), (ns, "end")]
    ]
    trace = threaded(tmp_path, classes, events)
    page = view(trace, tab="latency")
    # The browser is given the file and the clipboard's text, and what it does with them is its own affair.
    page.evaluate("""() => {
        URL.createObjectURL = (blob) => { window.saved = blob.text(); return "#"; };
        HTMLAnchorElement.prototype.click = () => {};
        navigator.clipboard.writeText = async (text) => { window.saved = text; };
    }""")

    def saved(panel, button, delimiter=","):
        page.evaluate("window.saved = null")
        page.locator(panel).get_by_text(button).click()
        wait_until(lambda: page.evaluate("window.saved"))
        return list(csv.reader(io.StringIO(page.evaluate("window.saved")), delimiter=delimiter))

    for order in (["=1+1", "a", "b,'c'"], ["b,'c'", "a", "=1+1"]):
        page.locator("#latency-body th", has_text="max").get_by_role("button").click()
        assert [row[0] for row in rows(page, "In the whole trace")] == order
    table = saved("#latency-body", "Save as CSV")
    assert [[row[0], row[4]] for row in table] == [
        ["function", "max (ns)"],
        ["b,'c'", "20"],
        ["a", "300"],
        ["'=1+1", "1234567"],
    ]
    assert saved("#latency-body", "Copy", "\t") == table
    page.click("#tab-events")
    settled(page)
    assert [int(row[1]) for row in saved("#filter", "Save as CSV")[1:]] == [
        event[1] for event in events
    ]


def test_events_sort_by_the_values_of_their_fields(view, tmp_path):
    sizes = [100, -3, 20, 9, -40]
    events = [(7 - n % 2, 10 * n, "read", size) for n, size in enumerate(sizes)]
    page = view(threaded(tmp_path, {"read": "size"}, events), tab="events")

    def sorted_by(name):
        page.locator("#table th").get_by_role("button", name=name).click()
        return [int(text.removeprefix("size = ")) for text in column(page, "fields")]

    assert sorted_by("Fields") == [-40, -3, 9, 20, 100]
    assert sorted_by("Fields") == [100, 20, 9, -3, -40]
    page.locator("#rows tr").nth(2).click()
    expect(detail(page, "size")).to_have_text("9")
    assert column(page, "fields")[0] == "size = 100"
    assert sorted_by("Thread") == [-3, 9, 100, 20, -40]
    assert sorted_by("Time") == sizes
    assert sorted_by("Time") == sizes[::-1]


def test_too_many_events_to_sort_are_refused_until_they_are_filtered(view):
    page = view(public("tc-kernel-scp-src"), tab="events", order="-time")
    expect(page.locator("#filter-error")).to_contain_text("110,771 rows")
    page.fill("#filter-event", "sched_process_fork")
    page.keyboard.press("Enter")
    shown = column(page, "time")
    assert len(shown) > 3
    assert shown == sorted(shown, reverse=True)


def test_cpu_usage_is_that_of_the_range_and_leads_to_the_longest_wait(view, waiting):
    page = view(waiting, tab="sched")
    assert sorted(rows(page, "Threads")) == [
        ["t5 5", "260 ns", "50 ns", "50 ns"],
        ["t6 6", "500 ns", "500 ns", "500 ns"],
        ["t7 7", "500 ns", "0 ns", "0 ns"],
    ]
    assert [row[:3] for row in rows(page, "CPUs")] == [
        ["CPU 0", "260 ns", "740 ns"],
        ["CPU 1", "1 µs", "0 ns"],
    ]
    page.get_by_label("Threads", exact=True).get_by_text("t6 6").click()
    assert times(page, "slice") == [200, 700]
    page = view(waiting, tab="sched", range=[150, 750])
    assert sorted(row[:2] for row in rows(page, "Threads")) == [
        ["t6 6", "100 ns"],
        ["t7 7", "500 ns"],
    ]


def test_no_thread_is_wider_in_the_flame_graph_than_the_range(view, tmp_path):
    """Thread 5 exits, and thread 6 begins a pair that never ends, long before the selected 85 ms."""
    second = 10**9
    classes = CALLS | {"syscall_entry_exit": "code", "open": "", "close": ""}
    events = [switch(0, 0, 0, 5), (0, 10, "syscall_entry_exit", 0), switch(0, 20, 5, 6, state=64)]
    events += [(0, 30, "open"), (0, 5 * second, "syscall_entry_read", 3)]
    events += [(0, 9 * second, "syscall_exit_read", 1), switch(0, 9 * second + 10, 6, 7)]
    events += [(0, 9 * second + 20, "open"), (0, 9 * second + 70, "close")]
    trace = story(tmp_path, classes, [*events, switch(0, 500 * second, 7, 0)])
    selected = [6 * second, 6 * second + 85_000_000]
    page = view(trace, tab="flame", range=selected)
    assert [re.sub(r"^\S+ ", "", box) for box in boxes(page)] == ["(85 ms)"] * 3
    assert boxes(page)[-1] == "read (85 ms)"
    page = view(trace, "--from=open", "--to=close", tab="flame", stacks="pair:0")
    assert [box[-7:] for box in boxes(page)] == ["(50 ns)"] * 3
    expect(page.locator("#flame-note")).to_contain_text("left out, for having no end")
    page = view(trace, "--from=open", "--to=close", tab="flame", stacks="pair:0", range=selected)
    assert boxes(page) == []


def test_cpu_usage_in_a_part_of_a_real_trace_is_that_of_the_threads_panel(view):
    trace = public("tc-kernel-scp-src")
    page = view(trace, tab="sched")
    whole = answer("sched", trace)["threads"]
    busiest = next(thread for thread in whole if thread["tid"])
    cell = page.get_by_label("Threads", exact=True).locator("tbody td.number").first
    assert re.sub(r"\D", "", cell.get_attribute("title")) == str(busiest["cpu_ns"])
    drag(page, "#ruler", 0.3, 0.7)
    name = rows(page, "Threads")[0][0]
    exact = cell.get_attribute("title")
    page.fill("#find", name)
    track(settled(page), name.split()[-1]).locator(".name").click()
    expect(detail(page, "CPU time")).to_contain_text(exact)


def test_calls_without_a_name_stay_out_of_a_pairings_figures(view, tmp_path):
    function = "enum : u64 { named } function; u64 frame;"
    classes = {name: (f"ichno:{name}", function) for name in ["call", "return"]}
    classes |= {name: (name, "") for name in ["ask", "get"]}
    events = [
        (101, 0, "ask"),
        (101, 10, "get"),
        (101, 20, "call", 7, 1),
        (101, 900, "return", 7, 1),
    ]
    page = view(recording(tmp_path, events, classes), "--from", "ask", "--to", "get")
    [pairs] = page.server.ask("summary")["pairs"]
    assert (pairs["count"], pairs["duration_ns"]) == (1, "10")


def test_a_compared_flame_graph_tells_what_its_baseline_lacks(view, tmp_path):
    threaded(tmp_path / "before", SPANS, [*job(START, 100, 300), (1, START + 9000, "job_begin", 0)])
    threaded(tmp_path / "after", SPANS, job(START + 10**11, 150, 300))
    page = view(tmp_path, tab="flame")
    options = {
        text.rpartition("/")[2].split()[-1]: text
        for text in page.locator("#run option").all_text_contents()
    }
    page.select_option("#run", label=options["after"])
    page.select_option("#against", label=f"Against {options['before']}")
    expect(page.locator("#flame-note")).to_contain_text("In the baseline: 1 call left out")


def test_nodes_of_one_name_on_two_hosts_count_twice(view, tmp_path):
    for name in ["left", "right"]:
        host = Host(name=name)
        node = Node(host, 10, "driver")
        node.call(node.timer(MS), MS, 500)
        host.save(tmp_path / name)
    expect(view(tmp_path).locator("#contents")).to_contain_text("2 ROS 2 nodes")


def test_a_rough_time_is_rounded_alike_on_both_sides_of_zero(view, waiting):
    script = """async () => {
        const { rough } = await import("./format.js");
        return [123456n, -123456n].map(rough) }"""
    assert view(waiting).evaluate(script) == ["≈123.5 µs", "≈\u2212123.5 µs"]
