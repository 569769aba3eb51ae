"""A running `ichno view`, and its answers."""

import contextlib
import json
import subprocess
import urllib.parse
import urllib.request

from traces import COMMAND

MARKS, STATE, PAIRS, CALLS = range(4)
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Served:
    def __init__(self, process):
        self.process, self.url = process, process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.url

    def ask(self, route, **question):
        while True:
            with DIRECT.open(f"{self.url}{route}?{urllib.parse.urlencode(question)}") as response:
                answer = json.load(response)
            if "pending" not in answer and answer.get("progress") is None:
                return answer

    def track(self, tid, **question):
        [found] = [t for t in self.ask("outline", **question)["threads"] if t["tid"] == tid]
        return found["track"]

    def runs(self, row, begin, end, width=8192, **question):
        """Each is (beginning, end, label, count, flags)."""
        rows = ".".join(map(str, row))
        [flat] = self.ask("picture", rows=rows, begin=begin, end=end, width=width, **question)[
            "rows"
        ]
        return [
            (begin + flat[n], begin + flat[n + 1], *flat[n + 2 : n + 5])
            for n in range(0, len(flat), 5)
        ]


@contextlib.contextmanager
def served(*arguments, before=("view", "--no-open"), **options):
    words = [COMMAND, *before, *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield Served(process)
        finally:
            process.terminate()
