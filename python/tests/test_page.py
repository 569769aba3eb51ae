"""The page of `ichno view`, in Chromium."""

import contextlib
import os
import re
import shutil
import struct
import urllib.parse

import pytest
from needs import need_program
from playwright.sync_api import expect, sync_playwright
from traces import EXAMPLE, START, answer, command, one_class, public, threaded
from viewing import served

CALLBACKS = ["--from", "ros2:callback_start", "--to", "ros2:callback_end"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = need_program("chromium")
        yield playwright.chromium.launch(executable_path=path, chromium_sandbox=False)


@pytest.fixture
def view(browser):
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(*arguments):
            server = stack.enter_context(served(*arguments))
            page = stack.enter_context(browser.new_page(viewport={"width": 1400, "height": 900}))
            page.server = server
            page.on("pageerror", faults.append)
            page.on("request", lambda r: r.url.startswith(server.url) or faults.append(r.url))
            page.goto(server.url)
            return settled(page)

        yield open_page
    assert faults == []


def settled(page):
    page.evaluate("""async () => {
        for (let calm = 0; calm < 3; calm = document.body.ariaBusy === "false" ? calm + 1 : 0)
            await new Promise(requestAnimationFrame);
    }""")
    return page


def in_url(page, key):
    # The URL follows a little later.
    settled(page).wait_for_timeout(300)
    return urllib.parse.parse_qs(page.evaluate("location.hash")[1:]).get(key, [])


def times(page, key):
    return [int(text) for text in in_url(page, key)]


def column(page, name):
    return settled(page).locator(f"#rows td.{name}").all_text_contents()


def printed_times(*arguments):
    return re.findall(r"(?m)^\[(.*?)\]", command("print", *arguments).stdout)


def drag(page, selector, start, end):
    box = page.locator(selector).bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()


def hover_track(page, name, share, offset):
    """Returns the tooltip, `offset` pixels below the top of that track."""
    top = page.locator(".label.track", has_text=name).first.bounding_box()["y"]
    box = page.locator("#tracks").bounding_box()
    page.mouse.move(box["x"] + share * box["width"], top + offset)
    return page.locator("#tip > div").all_text_contents()


def test_table_times_are_those_of_print_and_follow_the_timeline(view):
    page, expected = view(public("tc-ros2")), printed_times(public("tc-ros2"))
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
    assert page.locator(".label.group .name").all_text_contents() == [
        "sync_one_to_one",
        "sink",
        "source",
    ]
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
    figures = [
        f"{group[key]:,}" for key in ("count", "min_ns", "mean_ns", "p50_ns", "p99_ns", "max_ns")
    ]
    expect(page.locator("#latency-body td")).to_have_text(figures)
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
    page.go_back()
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
    redness = """(canvas, x) => canvas.getContext("2d").getImageData(x * canvas.width, 22, 16, 3).data
        .reduce((sum, value, n, all) => sum + (n % 4 ? 0 : (value - all[n + 2]) * all[n + 3]), 0)"""
    possible, likely = (page.locator("#tracks").evaluate(redness, x) for x in (0.25, 0.51))
    assert 0 < 2 * possible < likely


def test_filters_plots_and_curves(view):
    page = view(EXAMPLE)
    page.keyboard.press("/")
    page.keyboard.type('path == "/health"\n')
    assert column(page, "time") == printed_times(EXAMPLE, "--where", 'path == "/health"')
    for text, selector, said in [
        ("pat > 1", "#filter-error", "`path`"),
        ("0", "#rows", "No event"),
    ]:
        page.fill("#filter-where", text)
        page.keyboard.press("Enter")
        expect(page.locator(selector)).to_contain_text(said)
    page.fill("#filter-where", "")
    page.locator(".census", has_text="bench:request").click()
    assert set(column(page, "name")) == {"bench:request"}
    page.locator("#rows tr").first.click()
    page.get_by_label("Plot status").click()
    expect(page.locator(".label.plot")).to_contain_text("status")
    settled(page).locator("#tracks").hover(position={"x": 3, "y": 40})
    expect(page.locator("#tip")).to_have_text("200")


def test_text_stays_text_and_floats_make_a_curve(view, tmp_path):
    text = "<img src=x onerror=alert(1)>"
    payload = text.encode() + b"\0" + struct.pack("<3d", 0.1, float("nan"), 2.5)
    page = view(one_class(tmp_path / "<b>t", "string s; f64 a[3];", [payload] * 2, name=text))
    page.locator("#rows tr").first.click()
    expect(page.locator("#detail h3")).to_have_text(text)
    assert column(page, "fields")[0] == f's = "{text}", a = [0.1, NaN, 2.5]'
    page.get_by_label("Curve of 3 values").hover(position={"x": 2, "y": 40})
    expect(page.locator("#tip > div")).to_have_text(["0.1", "at index 0"])
    page.click("#tab-latency")
    assert settled(page).locator("img").count() == 1


def test_thousands_of_threads_make_few_elements(view, tmp_path):
    page = view(threaded(tmp_path, {"e": ""}, [(1 + n, START + n, "e") for n in range(5000)]))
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
    expect(page.locator("#notes")).to_contain_text("ch_1")
    page.server.process.terminate()
    page.server.process.wait()
    page.keyboard.press("w")
    expect(page.locator("#failure")).to_contain_text("ichno does not answer")
