"""`ichno view` in Chromium: from the command to the first picture, and from a gesture to the next."""

import random
import re
import shutil
import subprocess
import time
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from .measure import ICHNO, Report
from .traces import record_benchmark

HAS_PICTURE = """() => [...document.querySelectorAll(".label.track")].length > 0 &&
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


def gestures(page: Page) -> list[float]:
    """Dives to nanoseconds at random places, panning by most of a screen at each step."""
    chance, times = random.Random(1), []
    for _ in range(4):
        offset = chance.randrange(1200)
        for wheel in [(0, -400), (900, 0)] * 16 + [(0, 600)] * 12:
            times.append(page.evaluate(GESTURE, [offset, *wheel]))
    return sorted(times)


def measure(browser: Browser, trace: Path, size: str, report: Report) -> None:
    page, start = browser.new_page(viewport={"width": 1600, "height": 900}), time.perf_counter()
    with subprocess.Popen(
        [ICHNO, "view", "--no-open", trace], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline().decode(), wait_until="commit")
            page.evaluate(
                f"async () => {{ while (!({HAS_PICTURE})()) await new Promise(requestAnimationFrame) }}"
            )
            first = time.perf_counter() - start
            page.locator("#reading").wait_for(state="hidden")
            whole = f"all is read after {time.perf_counter() - start:.2f} s"
            report.at_most(f"first picture{size}", first, 1, " s", whole)
            page.locator("#rows tr", has_text="bench:").first.click()
            page.get_by_role("button", name="Plot").first.click()
            page.wait_for_selector("body[aria-busy=false]")
            times = gestures(page)
            detail = f"of {len(times)}; the median is {times[len(times) // 2]:.0f} ms"
            report.at_most(f"slowest zoom or pan{size}", times[-1], 100, " ms", detail)
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            report.at_most(f"peak memory{size}", int(peak[0]) * 1024 / 1e6, 512, " MB")
        finally:
            server.terminate()
            page.close()


def run(folder: Path, report: Report) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for times, size in [(1, ""), (10, ", ten times")]:
            trace = record_benchmark(folder, times=times)
            measure(browser, trace, size, report)
            shutil.rmtree(trace)
