"""`ichno view` in Chromium: from the command to the first picture, and from a gesture to the next."""

import os
import random
import re
import shutil
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from .measure import ICHNO, Command, Report
from .traces import (
    KERNEL_METADATA,
    PACKET_HEADER,
    record_benchmark,
)

IN_PACKET = 50_000
UNTIL = "async () => { while (!(CONDITION)) await new Promise(requestAnimationFrame) }"
HAS_PICTURE = """document.querySelector(".label.track") &&
    performance.getEntriesByType("resource").some((entry) => /picture.*rows=[1-9]/.test(entry.name))"""
# Until the tracks, the plot and the table have their answers, and the frame after that.
GESTURE = """async ([offset, deltaX, deltaY]) => {
    const [canvas, start] = [document.getElementById("tracks"), performance.now()];
    const clientX = canvas.getBoundingClientRect().x + offset;
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaX, deltaY, clientX }));
    while (document.body.ariaBusy === "true") await new Promise((done) => setTimeout(done));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
SCROLL = """async (share) => {
    const [timeline, start] = [document.getElementById("timeline"), performance.now()];
    timeline.scrollTop = share * timeline.scrollHeight;
    timeline.dispatchEvent(new Event("scroll"));
    while (document.body.ariaBusy === "true") await new Promise((done) => setTimeout(done));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


# Until the page has drawn the answer, or the progress of one that has to read the whole trace.
ACT = """async ([selector, action]) => {
    const [element, start] = [document.querySelector(selector), performance.now()];
    if (typeof action === "string") {
        element.value = action;
        element.dispatchEvent(new Event(element.options ? "change" : "input"));
    } else if (action) {
        element.dispatchEvent(new KeyboardEvent("keydown", { ...action, bubbles: true }));
    } else {
        element.click();
    }
    const isWaiting = () => document.querySelector("#lower progress")?.checkVisibility();
    while (document.body.ariaBusy === "true" && !isWaiting()) await new Promise((done) => setTimeout(done));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
#: What is done to which element: a click, a key, or a new value.
ACTIONS: dict[str, tuple[str, str | dict[str, str] | None]] = {
    "select a row": ("#rows tr:nth-child(3)", None),
    "page down the table": ("#table", {"key": "PageDown"}),
    "select a thread": (".label.track button.name", None),
    "pin": (".label.track [aria-label^=Pin]", None),
    "unpin": (".label.track [aria-label^=Unpin]", None),
    "hide": (".label.track [aria-label^=Hide]", None),
    "show": ("#unhide", None),
    "fold": (".label.group .fold", None),
    "unfold": (".label.group .fold", None),
    "filter the tracks": ("#find", "1"),
    "clear that": ("#find", ""),
    "sort the tracks": ("#sort", "name"),
    "sort them back": ("#sort", ""),
    "point": ("#timeline", {"key": "ArrowRight"}),
    "select there": ("#timeline", {"key": "Enter"}),
    "select a range": ("#timeline", {"key": "r"}),
    "clear the range": ("#range-clear", None),
    "change the theme": ("#theme", None),
    "open the summary": ("#tab-summary", None),
}


def other_gestures(page: Page) -> dict[str, float]:
    times = {}
    for name, action in ACTIONS.items():
        page.evaluate(SCROLL, 0)
        times[name] = page.evaluate(ACT, action)
        page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
    return times


def gestures(page: Page) -> list[float]:
    """Dives to nanoseconds at random places, panning by most of a screen at each step, and scrolls."""
    chance, times = random.Random(1), []
    for _ in range(4):
        offset = chance.randrange(1200)
        for wheel in [(0, -400), (900, 0)] * 16 + [(0, 600)] * 12:
            times.append(page.evaluate(GESTURE, [offset, *wheel]))
    times += [page.evaluate(SCROLL, chance.random()) for _ in range(8)]
    return sorted(times)


@contextmanager
def opened(browser: Browser, trace: Path) -> Iterator[tuple[Page, int, float, float]]:
    """The page, the server's pid, and the seconds until the first picture and until all is read."""
    page = browser.new_page(viewport={"width": 1600, "height": 900})
    words: Command = [ICHNO, "view", "--no-open", trace]
    settings = os.environ | {"XDG_CACHE_HOME": str(trace.parent / "cache")}
    start = time.perf_counter()
    with (
        subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=settings
        ) as server,
        page,
    ):
        try:
            assert server.stdout
            page.goto(server.stdout.readline().decode(), wait_until="commit")
            page.evaluate(UNTIL.replace("CONDITION", HAS_PICTURE))
            first = time.perf_counter() - start
            page.evaluate(UNTIL.replace("CONDITION", 'document.getElementById("reading").hidden'))
            yield page, server.pid, first, time.perf_counter() - start
        finally:
            server.terminate()


def measure(browser: Browser, trace: Path, shape: str, report: Report) -> None:
    # The index of a trace that has only just been written is not kept.
    time.sleep(2)
    with opened(browser, trace) as (page, pid, first, whole):
        report.at_most(
            f"first picture, {shape}", first, 0.5, " s", f"all is read after {whole:.2f} s"
        )
        page.click("#tab-events")
        page.select_option("#counter", index=1)
        page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
        times = gestures(page)
        detail = f"of {len(times)}; the median is {times[len(times) // 2]:.0f} ms"
        report.at_most(f"slowest zoom, pan or scroll, {shape}", times[-1], 100, " ms", detail)
        others = sorted(other_gestures(page).items(), key=lambda item: -item[1])
        detail = ", ".join(f"{name} {ms:.0f}" for name, ms in others[:5])
        report.at_most(f"slowest other gesture, {shape}", others[0][1], 100, " ms", detail)
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        report.at_most(f"peak memory, {shape}", int(peak[0]) * 1024 / 1e6, 512, " MB")
    with opened(browser, trace) as (_, _, _, whole):
        report.at_most(f"second opening, {shape}", whole, 1, " s")
    shutil.rmtree(trace)


def write_threads(trace: Path, at_once: int) -> None:
    """A hundred million events of spans on 10,000 threads, of which `at_once` take turns."""
    text = KERNEL_METADATA.replace(
        "event.header :=", "event.context := struct { u32 _tid; }; event.header :="
    )
    for number, name in enumerate(["job_begin", "job_end"]):
        text += f'event {{ name = "{name}"; id = {number}; stream_id = 0; fields := struct {{ u32 _n; }}; }};\n'
    trace.mkdir()
    (trace / "metadata").write_text(text)
    # A round lasts one wrap of the short timestamp, so its events can be used again in the next.
    wrap = 1 << 32
    rng = random.Random(1)
    spans = (1 + (n // 50 + rng.randrange(at_once)) % 10_000 for n in range(500_000))
    tids = [tid for tid in spans for _ in range(2)]
    step = wrap // len(tids)
    events = [struct.pack("<HIII", n % 2, n * step, tid, n) for n, tid in enumerate(tids)]
    bodies = [
        b"".join(events[first : first + IN_PACKET]) for first in range(0, len(tids), IN_PACKET)
    ]
    with (trace / "channel0_0").open("wb") as file:
        for number in range(100 * len(bodies)):
            rounds, place = divmod(number, len(bodies))
            begin = rounds * wrap + place * IN_PACKET * step
            bits = 8 * (PACKET_HEADER.size + len(bodies[place]))
            context = (begin, begin + IN_PACKET * step, bits, bits, number, 0, 0)
            file.write(PACKET_HEADER.pack(0xC1FC1FC1, 0, 0, *context) + bodies[place])


def run(folder: Path, report: Report) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # A browser's first page starts its helper processes, which is no part of ichno's time.
        browser.new_page().set_content("<canvas></canvas>ready")
        measure(browser, record_benchmark(folder), "10 million", report)
        measure(browser, record_benchmark(folder, times=10), "100 million", report)
        for at_once in (64, 10_000):
            write_threads(folder / "threads", at_once)
            measure(browser, folder / "threads", f"{at_once:,} of 10,000 threads", report)
