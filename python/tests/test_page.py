"""The page of `ichno view`: its timeline, its table and its gestures."""

import os
import re
import shutil
import struct
from decimal import Decimal

import pytest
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
from traces import (
    EXAMPLE,
    KERNEL,
    START,
    answer,
    command,
    one_class,
    public,
    story,
    switch,
    threaded,
)
from viewing import served

CALLBACKS = ["--from", "ros2:callback_start", "--to", "ros2:callback_end"]


def printed_times(*arguments):
    return re.findall(r"(?m)^\[(.*?)\]", command("print", *arguments).stdout)


def test_table_times_are_those_of_print_and_follow_the_timeline(view):
    page, expected = view(public("tc-ros2"), tab="events"), printed_times(public("tc-ros2"))
    shown = column(page, "time")
    assert len(shown) > 8 and shown == expected[: len(shown)]
    drag(page, "#overview", 0.5, 0.51)
    [row], (begin, end) = times(page, "row"), times(page, "view")
    assert row > 40_000 and column(page, "time") == expected[row : row + len(shown)]
    seconds = f"{begin // 10**9}.{begin % 10**9:09}"
    assert expected[row] == printed_times(public("tc-ros2"), "--begin", seconds)[0]

    page.locator("#table").press("End")
    assert column(page, "time") == expected[-len(shown) :]
    expect(page.locator("#detail")).to_contain_text(expected[-1])
    assert times(page, "view")[0] > end
    page.locator("#table").press("ArrowUp")
    expect(page.locator("#detail")).to_contain_text(expected[-2])


def test_wheel_drag_and_keys_go_from_hours_to_nanoseconds(view, tmp_path):
    hours = [(1, START + n * 3600 * 10**9, "e") for n in range(5)]
    page = view(threaded(tmp_path, {"e": ""}, hours))
    hover_track(page, "thread", 0.5, 10)
    for _ in range(20):
        page.mouse.wheel(0, -600)
    begin, end = times(page, "view")
    assert end - begin == 10
    drag(page, "#tracks", 0.8, 0.3)
    assert times(page, "view") in ([begin + n, end + n] for n in (5, 6))
    for key, holds in [
        ("s", lambda old, new: new[1] - new[0] > old[1] - old[0]),
        ("a", lambda old, new: new[0] < old[0] and new[1] - new[0] == old[1] - old[0]),
        ("d", lambda old, new: new[0] > old[0]),
        ("w", lambda old, new: new[1] - new[0] < old[1] - old[0]),
        ("0", lambda old, new: new == []),
    ]:
        old = times(page, "view")
        page.keyboard.press(key)
        assert holds(old, times(page, "view")), key


def test_a_click_leads_to_the_slowest_case_and_the_url_restores_it(view):
    page = view(public("tc-ros2"))
    assert names(page, "group")[3:] == ["sync_one_to_one", "sink", "source"]
    page.get_by_text("Pair events…").click()
    page.fill("#pair-from", "ros2:callback_star")
    page.fill("#pair-to", "ros2:callback_end")
    page.get_by_text("Draw", exact=True).click()
    expect(page.locator("#pair-error")).to_contain_text("`ros2:callback_start`")
    page.fill("#pair-from", "ros2:callback_start")
    page.get_by_text("Draw", exact=True).click()
    expect(page.locator("#pair")).to_be_hidden()
    page.click("#tab-latency")
    [group] = answer("latency", *CALLBACKS, public("tc-ros2"))["groups"]
    expect(page.locator("#latency-body td").first).to_have_text(f"{group['count']:,}")
    expect(page.locator("#latency-body td").last).to_have_attribute("title", "1.021\u202f076 ms")
    page.locator("#latency-body td").first.click()
    case = group["slowest"][0]
    assert times(page, "slice") == [case["begin_ns"], case["end_ns"]]
    expect(page.locator("#detail")).to_contain_text(str(case["begin_ns"]))
    assert hover_track(page, str(case["tid"]), 0.5, 10)[1] == "1.021\u202f076 ms"

    page.click("#theme")
    in_url(page, "theme")
    before = page.url, page.locator("#tracks").evaluate("canvas => canvas.toDataURL()")
    page.reload()
    in_url(page, "theme")
    assert (page.url, page.locator("#tracks").evaluate("canvas => canvas.toDataURL()")) == before
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 31)"
    page.locator(".bucket").first.click()
    begin, end = times(page, "slice")
    assert group["min_ns"] < end - begin <= group["histogram"][0]["to_ns"]
    page.evaluate("history.back()")
    assert times(page, "slice") == [case["begin_ns"], case["end_ns"]]


def test_calls_nest_and_make_a_flame_graph(view):
    page = view(public("tc-cyg-profile"))
    assert [hover_track(page, "glxgears", 0.5, y)[0] for y in (10, 28)] == ["0x40472B", "0x4045C8"]
    assert "its end is not in the trace" in hover_track(page, "glxgears", 0.5, 10)[1]
    page.mouse.down(), page.mouse.up()
    expect(page.locator("#detail")).to_contain_text("0x40472B")
    page.click("#tab-flame")
    expect(page.locator("#flame-note")).to_contain_text("3 calls left out, for having no end")
    drag(page, "#ruler", 0.3, 0.4)
    begin, end = times(page, "range")
    # It never returns, so it has no time but that of the calls inside it.
    outer = page.locator("#flame-body button", has_text="0x40472B").get_attribute("aria-label")
    whole, fraction = re.search(r"; (\d+)\.(\d{9}) s", outer.replace("\u202f", "")).groups()
    assert 0 < int(whole + fraction) <= end - begin


def test_kernel_tracks_say_who_ran_and_who_waited(view):
    trace = public("tc-kernel-scp-dest")
    page = view(trace)
    [case] = answer("sched", trace)["wakeup"]["slowest"][:1]
    page.evaluate(f"location.hash = 'view={case['end_ns'] - 999}&view={case['end_ns'] + 999}'")
    page.fill("#find", str(case["tid"]))
    assert hover_track(settled(page), str(case["tid"]), 0.25, 6)[0] == "Waiting for a CPU"
    assert hover_track(page, str(case["tid"]), 0.75, 6)[0] == "Running"
    page.fill("#find", "")
    assert hover_track(settled(page), "CPU 0", 0.75, 8)[0].endswith(f" {case['tid']}")


def test_loss_is_hatched_and_counted(view):
    page = view(public("tc-hello-lost"))
    expect(page.locator("#lost")).to_have_text("967,700 events lost")
    findings = answer("check", public("tc-hello-lost"))["findings"]
    loss = next(f for f in findings[9:] if f["likely"][0] - f["possible"][0] > 20_000)
    (begin, _), (likely, _) = loss["possible"], loss["likely"]
    page.evaluate(f"location.hash = 'view={begin}&view={2 * likely - begin}'")
    for share, word in [(0.25, "possibly"), (0.52, "likely")]:
        lines = hover_track(settled(page), "all threads", share, 10)
        assert f"{loss['count']:,} events lost, {word} here" in lines
    start = answer("info", public("tc-hello-lost"))["begin_ns"]
    windows = [line.replace("\u202f", "") for line in lines if line.startswith("likely from")]
    told = [
        [
            Decimal(number) * {"s": 10**9, "ms": 10**6}[unit]
            for number, unit in re.findall(r"([\d.]+) (m?s)", line)
        ]
        for line in windows
    ]
    assert [time - start for time in loss["likely"]] in told
    redness = """(canvas, x) => canvas.getContext("2d").getImageData(x * canvas.width, 22, 16, 3).data
        .reduce((sum, value, n, all) => sum + (n % 4 ? 0 : (value - all[n + 2]) * all[n + 3]), 0)"""
    possible, likely = (page.locator("#tracks").evaluate(redness, x) for x in (0.25, 0.51))
    assert 0 < 2 * possible < likely


def test_filters_plots_and_curves(view):
    page = view(EXAMPLE, tab="events")
    page.focus("#filter-where")
    page.keyboard.type('path == "/health"\n')
    assert column(page, "time") == printed_times(EXAMPLE, "--where", 'path == "/health"')
    for text, selector, said in [
        (
            "pat > 1",
            "#filter-error",
            "no selected event has a field `pat`; the nearest names are `path`",
        ),
        ("0", "#rows", "No event"),
    ]:
        page.fill("#filter-where", text)
        page.keyboard.press("Enter")
        expect(page.locator(selector)).to_contain_text(said)
    page.fill("#filter-where", "")
    page.click("#tab-summary")
    page.locator("#census tr", has_text="bench:request").click()
    assert set(column(page, "name")) == {"bench:request"}
    page.locator("#rows tr").first.click()
    page.get_by_label("Plot status").click()
    expect(page.locator(".label.plot")).to_contain_text("status")
    settled(page).locator("#tracks").hover(position={"x": 3, "y": 40})
    expect(page.locator("#tip")).to_have_text("200")


def test_text_stays_text_and_floats_make_a_curve(view, tmp_path):
    text = "<img src=x onerror=alert(1)>"
    payload = text.encode() + b"\0" + struct.pack("<3d", 0.1, float("nan"), 2.5)
    page = view(
        one_class(tmp_path / "<b>t", "string s; f64 a[3];", [payload] * 2, name=text), tab="events"
    )
    page.locator("#rows tr").first.click()
    expect(page.locator("#detail h3")).to_have_text(text)
    assert column(page, "fields")[0] == f's = "{text}", a = [0.1, NaN, 2.5]'
    page.get_by_label("Curve of 3 values").hover(position={"x": 2, "y": 40})
    expect(page.locator("#tip > div")).to_have_text(["0.1", "at index 0"])
    page.click("#tab-latency")
    assert settled(page).locator("img").count() == 1


def test_thousands_of_threads_make_few_elements(view, tmp_path):
    page = view(
        threaded(tmp_path, {"e": ""}, [(1 + n, START + n, "e") for n in range(5000)]), tab="events"
    )
    assert page.locator(".label").count() < 60
    page.locator("#table").press("End")
    expect(page.locator(".label.track", has_text="5000")).to_be_in_viewport()
    page.fill("#find", "4321")
    expect(page.locator(".label.track")).to_have_count(1)


def test_empty_damaged_and_stopped(view, tmp_path):
    expect(view(EXAMPLE, "--where", "0").locator("#blank")).to_contain_text("There is no event")
    shutil.copytree(EXAMPLE, tmp_path / "t")
    os.truncate(tmp_path / "t/ch_1", 300)
    page = view(tmp_path / "t")
    page.click("#lost")
    expect(page.locator("#contents")).to_contain_text("ch_1")
    page.server.process.terminate()
    page.server.process.wait()
    page.keyboard.press("w")
    expect(page.locator("#failure")).to_contain_text("ichno does not answer")


def test_a_pixel_shows_the_true_shares(view, tmp_path):
    # In each microsecond, thread 5 runs for 310 ns and thread 6 for 220 ns. They take several segments.
    cycle = [(0, 0, 5), (310, 5, 6), (530, 6, 0)]
    events = [
        switch(0, START + 1000 * n + at, old, new) for n in range(40_000) for at, old, new in cycle
    ]
    page = view(story(tmp_path, KERNEL, events), view=[START + 10**6, START + 39 * 10**6])

    def covered(name, height):
        band = pixels(page, track(page, name).bounding_box()["y"] + 2, height)
        return (
            sum(opacity for *colour, opacity in band if max(colour) - min(colour) > 40)
            / 255
            / len(band)
        )

    assert covered("t5", 11) == pytest.approx(0.31, abs=0.02)
    assert covered("CPU 0", 19) == pytest.approx(0.53, abs=0.02)
    assert re.fullmatch(r"Running: 3[01]\.\d%", hover_track(page, "t5", 0.5, 6)[1])


def test_back_undoes_each_gesture(view):
    page = view(public("tc-ros2"))
    hover_track(page, "427932", 0.5, 10)
    page.mouse.wheel(0, -300)
    zoomed = times(page, "view")
    drag(page, "#ruler", 0.2, 0.4)
    assert zoomed and times(page, "range")
    page.evaluate("history.back()")
    assert (times(page, "view"), times(page, "range")) == (zoomed, [])
    page.evaluate("history.back()")
    assert times(page, "view") == [] and page.url.startswith(page.server.url)


def test_a_case_leads_to_its_own_hosts_thread(view, tmp_path):
    for host, length in [("near", 10), ("far", 900)]:
        events = [(7, START + 50, "job_begin"), (7, START + 50 + length, "job_end")]
        metadata = threaded(tmp_path / host, {"job_begin": "", "job_end": ""}, events) / "metadata"
        metadata.write_text(metadata.read_text().replace("env {", f'env {{ hostname = "{host}";'))
    page = view(tmp_path, tab="latency")
    assert sorted(names(page, "host")) == ["far", "near"]
    for place, host, length in [(0, "far", "900 ns"), (1, "near", "10 ns")]:
        page.locator("#cases .case").nth(place).click()
        expect(detail(page, "thread")).to_have_text(f"thread 7 on {host}")
        expect(detail(page, "duration")).to_have_text(length)
    page.get_by_label("Fold far").click()
    assert names(page) == ["thread"]


def test_states_stop_at_their_own_traces_end(view):
    traces = [public("tc-kernel-scp-src"), public("tc-kernel-scp-dest")]
    end = answer("info", traces[1])["end_ns"]
    page = view(*traces, view=[end - 10**8, end + 10**8], find="VM3 lttng-sessiond")
    assert names(page)
    assert [hover_track(page, "lttng-sessiond", 0.75, y) for y in (6, 20)] == [[], []]


def test_a_thread_has_its_name_of_the_time_and_exit_ends_with_it(view, tmp_path):
    classes = KERNEL | {"sched_process_exec": "tid old_tid", "sched_process_exit": "comm tid"}
    classes |= {"syscall_entry_exit": "", "syscall_exit_exit": ""}
    events = [
        (0, 0, "sched_switch", "idle", 0, 0, "bash", 5),
        (0, 100, "sched_switch", "bash", 5, 1, "idle", 0),
    ]
    events += [
        (0, 400, "sched_switch", "idle", 0, 0, "bash", 5),
        (0, 410, "sched_process_exec", 5, 5),
    ]
    events += [
        (0, 420, "sched_switch", "ls", 5, 0, "idle", 0),
        (0, 430, "sched_switch", "idle", 0, 0, "ls", 5),
    ]
    events += [(0, 590, "syscall_entry_exit"), (0, 595, "sched_process_exit", "ls", 5)]
    events += [(0, 600, "sched_switch", "ls", 5, 0x10, "idle", 0), switch(0, 1000, 0, 6)]
    page = view(story(tmp_path, classes, events), tab="events")
    assert [hover_track(page, "CPU 0", share, 8)[0] for share in (0.05, 0.5)] == ["bash 5", "ls 5"]
    assert {"bash 5", "ls 5"} <= set(column(page, "thread"))
    assert "ls" in names(page)
    assert [hover_track(page, "ls", 0.8, y) for y in (6, 22)] == [[], []]
    page.evaluate("location.hash = 'view=0&view=200'")
    expect(track(page, "bash")).to_be_visible()


def test_each_of_several_events_with_one_time_can_be_selected(view, tmp_path):
    events = [
        (1, 0, "e", 0),
        (1, 50, "e", 1),
        (2, 50, "e", 2),
        (2, 50, "e", 3),
        (1, 50, "job_begin", 4),
    ]
    events += [(1, 80, "job_end", 5), (1, 100, "e", 6)]
    page = view(threaded(tmp_path, dict.fromkeys(["e", "job_begin", "job_end"], "n"), events))
    for thread, share, offset, n in [
        ("2", 0.5, 10, 2),
        ("2", 0.5, 10, 3),
        ("1", 0.5, 28, 1),
        ("1", 0.6, 10, 4),
    ]:
        expect(detail(click_track(page, thread, share, offset), "n")).to_have_text(str(n))


def test_typing_outlasts_a_refresh(view):
    page = view(EXAMPLE, tab="latency")
    page.fill("#by", "pa")
    page.evaluate("document.getElementById('measure').selectedIndex = 1")
    page.locator("#measure").dispatch_event("change")
    expect(settled(page).locator("#by")).to_have_value("pa")


def test_plots_have_exact_labels_and_show_what_is_not_finite(view, tmp_path):
    values = [(2**64 - 1, float("nan")), (3, 0.1), (2**53 + 1, 0.7)]
    payloads = [struct.pack("<Qf", *value) for value in values]
    single = "floating_point { exp_dig = 8; mant_dig = 24; align = 8; }"
    page = view(one_class(tmp_path, f"u64 big; {single} ratio;", payloads))
    for field, labels in [
        ("big", [f"{value:,}" for value, _ in values]),
        ("ratio", ["1 not finite", "0.1", "0.7"]),
    ]:
        page.select_option("#counter", label=f"{field} of e")
        begin, end = map(int, page.server.ask("outline")["extent"])
        width = settled(page).locator("#tracks").bounding_box()["width"]
        for at, label in enumerate(labels):
            x = width * (5 + (end - begin) * at / 2) / (end - begin + 10)
            page.locator("#tracks").hover(position={"x": round(x), "y": 40})
            expect(page.locator("#tip")).to_have_text(label)
    top = page.locator("#tracks").bounding_box()["y"]
    assert (237, 165, 58, 255) in pixels(page, top + 3, 1)


def test_columns_are_whole_and_text_can_be_selected(view):
    page = view(public("tc-ros2"), tab="events")
    page.locator("#rows td").first.click()
    is_cut = "cells => cells.some((cell) => cell.scrollWidth > cell.clientWidth)"
    assert not settled(page).locator("#rows td").evaluate_all(is_cut)
    selected = in_url(page, "selected")
    box = page.locator("#rows td.time").nth(2).bounding_box()
    page.mouse.move(box["x"] + 4, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 4, box["y"] + 10, steps=4)
    page.mouse.up()
    assert in_url(page, "selected") == selected
    assert page.evaluate("getSelection().toString()").strip() == column(page, "time")[2]
    page.click("#tab-latency")
    assert not settled(page).locator("#latency-body, #latency-body td").evaluate_all(is_cut)


def test_the_keyboard_points_zooms_and_selects(view, tmp_path):
    events = [(1, 0, "e"), (2, 1000, "job_begin"), (2, 2000, "job_end"), (1, 100_000, "e")]
    page = view(
        threaded(tmp_path, dict.fromkeys(["e", "job_begin", "job_end"], ""), events), sort="id"
    )
    for key in ["ArrowDown", "ArrowDown", ",", "Enter"]:
        settled(page).keyboard.press(key)
    assert times(page, "slice") == [1000, 2000]
    for _ in range(6):
        settled(page).keyboard.press("w")
    begin, end = times(page, "view")
    assert begin <= 1500 <= end < 20_000
    page.keyboard.press("Shift+ArrowRight")
    first, last = times(page, "range")
    assert first == 1500 < last < end


def test_the_overviews_box_can_be_dragged_and_resized(view, tmp_path):
    page = view(
        threaded(tmp_path, {"e": ""}, [(1, 0, "e"), (1, 10**6, "e")]), view=[200_000, 400_000]
    )
    drag(page, "#overview", 0.3, 0.6)
    begin, end = times(page, "view")
    assert (begin, end - begin, times(page, "range")) == (
        pytest.approx(506_000, abs=2000),
        200_000,
        [],
    )
    drag(page, "#overview", (end + 10_000) / 1_020_000, 0.9)
    assert times(page, "view") == [begin, pytest.approx(908_000, abs=2000)]


def test_tracks_are_sorted_pinned_and_hidden(view, tmp_path):
    events = [(tid, 100 * tid + n, "e") for tid in range(1, 61) for n in range(tid)]
    page = view(threaded(tmp_path, {"e": ""}, events))

    def ids():
        script = "all => all.sort((a, b) => a.offsetTop - b.offsetTop).map((one) => one.querySelector('.note').textContent)"
        return settled(page).locator(".label.track").evaluate_all(script)

    assert ids()[:2] == ["60", "59"]
    page.select_option("#sort", "id")
    assert ids()[:4] == ["1", "2", "3", "4"]
    track(page, "2").get_by_label("Hide").click()
    track(page, "4").get_by_label("Pin").click()
    assert ids()[:4] == ["4", "1", "3", "5"]
    page.locator("#timeline").evaluate("element => { element.scrollTop = 700 }")
    assert hover_track(page, "4", 0.06, 10)[0].startswith(("e", "2 events", "4 events"))
    assert (
        page.locator(".label.pinned").bounding_box()["y"]
        == page.locator("#tracks").bounding_box()["y"]
    )
    page.locator("#timeline").evaluate("element => { element.scrollTop = 0 }")
    page.get_by_text("Show 1 hidden").click()
    assert ids()[:4] == ["4", "1", "2", "3"]


def test_search_counts_and_steps_through_its_matches(view):
    page = view(EXAMPLE)
    expected = printed_times(EXAMPLE, "--where", 'path == "/health"')
    page.keyboard.press("/")
    page.keyboard.type("HEALTH")
    for key, number in [
        ("Enter", 1),
        ("Enter", 2),
        ("Shift+Enter", 1),
        ("Shift+Enter", len(expected)),
    ]:
        settled(page).keyboard.press(key)
        expect(page.locator("#search-count")).to_have_text(f"{number} of {len(expected)}")
        expect(detail(page, "time")).to_have_text(expected[number - 1])
    page.fill("#search", "nowhere")
    page.click("#search-next")
    expect(page.locator("#search-count")).to_have_text("No match")


def test_a_typed_range_and_marks_with_notes(view):
    trace = public("tc-ros2")
    page, start = view(trace), answer("info", trace)["begin_ns"]
    for typed, expected in [
        ("1.5s,+20ms", [start + 1500 * 10**6, start + 1520 * 10**6]),
        (f"{printed_times(trace, '-e', 'ros2:rcl_init')[0]}..2s", [None, start + 2 * 10**9]),
    ]:
        page.fill("#goto", typed)
        page.keyboard.press("Enter")
        begin, end = times(page, "range")
        assert [expected[0] and begin, end] == expected and start <= begin
    page.fill("#goto", "soon")
    page.keyboard.press("Enter")
    expect(page.locator("#goto-error")).to_contain_text("`soon` is no time")
    page.fill("#goto", "3s")
    page.keyboard.press("Enter")
    settled(page).keyboard.press("m")
    page.keyboard.type("a stall & <b>more")
    assert in_url(page, "marks") == [f"{start + 3 * 10**9} a stall & <b>more"]
    page.reload()
    expect(page.get_by_label("Note")).to_have_value("a stall & <b>more")


def test_the_theme_is_the_systems(browser):
    if browser.browser_type.name == "firefox":
        options = {"firefox_user_prefs": {"ui.systemUsesDarkTheme": 1}, "channel": "moz-firefox"}
        dark = browser.browser_type.launch(executable_path=shutil.which("firefox-esr"), **options)
        page = dark.new_page(color_scheme="null")
    else:
        page = browser.new_page(color_scheme="dark")
    with served(EXAMPLE) as server, page:
        page.goto(server.url)
        assert (
            settled(page).evaluate("getComputedStyle(document.body).backgroundColor")
            == "rgb(20, 24, 31)"
        )
