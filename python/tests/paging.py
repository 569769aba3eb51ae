"""The page of `ichno view` in a browser, used as a person would use it."""

import contextlib
import urllib.parse

from needs import need_program
from playwright.sync_api import expect, sync_playwright
from viewing import served

expect.set_options(timeout=30_000)
BROWSERS = ["chromium", "firefox"]


@contextlib.contextmanager
def launched(name):
    with sync_playwright() as playwright:
        if name == "firefox":
            # This channel drives any Firefox, through WebDriver BiDi.
            path = need_program("firefox-esr")
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            path = need_program("chromium")
            yield playwright.chromium.launch(executable_path=path, chromium_sandbox=False)


@contextlib.contextmanager
def opener(browser):
    """Gives a function that opens a trace. No page may fail, or ask another server for anything."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(*arguments, **url):
            server = stack.enter_context(served(*arguments))
            size = {"width": 1280, "height": 900}
            page = stack.enter_context(browser.new_page(viewport=size))
            page.server = server
            page.on("pageerror", lambda error: faults.append(error))
            own = (server.url, f"blob:{server.url[: server.url.index('/', 8)]}")
            page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
            page.goto(server.url + (f"#{urllib.parse.urlencode(url, True)}" if url else ""))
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


def drag(page, selector, start, end):
    box = page.locator(selector).bounding_box()
    page.mouse.move(round(box["x"] + start * box["width"]), box["y"] + 20)
    page.mouse.down()
    page.mouse.move(round(box["x"] + end * box["width"]), box["y"] + 20, steps=3)
    page.mouse.up()


def track(page, name):
    return page.locator(".label.track", has_text=name).first


def hover_track(page, name, share, offset):
    """Returns the tooltip, `offset` pixels below the top of that track."""
    top = track(settled(page), name).bounding_box()["y"]
    box = page.locator("#tracks").bounding_box()
    page.mouse.move(round(box["x"] + share * box["width"]), top + offset)
    return page.locator("#tip > div").all_text_contents()


def click_track(page, name, share, offset):
    hover_track(page, name, share, offset)
    page.mouse.down()
    page.mouse.up()
    return settled(page)


def pixels(page, top, height):
    """The red, green, blue and opacity of each pixel in a band of the tracks, given in the window."""
    script = """(canvas, [top, height]) => [...canvas.getContext("2d")
        .getImageData(0, top - canvas.getBoundingClientRect().y, canvas.width, height).data]"""
    flat = settled(page).locator("#tracks").evaluate(script, [top, height])
    return list(zip(*[iter(flat)] * 4, strict=True))


def detail(page, name):
    """The value of that name in the panel of the selection."""
    field = page.locator("#detail .field", has=page.get_by_text(name, exact=True)).first
    return field.locator("> span").nth(1)


def names(page, kind="track"):
    return settled(page).locator(f".label.{kind} .name").all_text_contents()
