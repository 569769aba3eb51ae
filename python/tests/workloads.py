"""Private copies of real programs, each with a load whose results do not vary."""

import hashlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from debian import libraries_of, unpacked
from needs import need_program
from probing import PROGRAMS, compiled

PATIENCE_SECONDS = 600
LOOPBACK = "127.0.0.1"


class Workload:
    """`size` is the number of requests or rounds."""

    # The private files whose functions are probed.
    files = ()
    # A function that runs once for each request.
    per_request = None
    # Sizes for a patch, which costs nanoseconds, and for the kernel's probe, which costs microseconds.
    large = 5000
    small = 100

    def __init__(self, folder):
        self.folder = folder
        with socket.create_server((LOOPBACK, 0)) as listener:
            self.port = listener.getsockname()[1]

    def command(self, size):
        raise NotImplementedError

    def drive(self, size, started):
        """Puts the load on the running program, makes it end, and returns its replies."""
        return []

    def await_port(self, started):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with socket.socket() as client:
                if client.connect_ex((LOOPBACK, self.port)) == 0:
                    return
            assert started.process.poll() is None, f"the server ended early: {started.stderr()}"
            assert time.monotonic() < deadline, "the server does not listen"
            time.sleep(0.05)


def output_of(*words):
    return subprocess.check_output(list(map(str, words)), text=True, timeout=PATIENCE_SECONDS)


class Redis(Workload):
    per_request = "incrCommand"
    # Lua leaves its C functions by `longjmp` when a script fails.
    SCRIPT = "local ok, cause = pcall(error, 'no') return {cause, redis.call('llen', 'mylist')}"

    def __init__(self, folder):
        super().__init__(folder)
        # The tools' package has no service, and this file is the server under another name.
        self.files = [shutil.copy(need_program("redis-check-rdb"), folder / "redis-server")]

    def command(self, size):
        settings = ["--bind", LOOPBACK, "--port", self.port, "--logfile", "redis.log"]
        return [self.files[0], *settings, "--enable-debug-command", "local", "--dbfilename", "dump"]

    def ask(self, *words):
        return output_of(need_program("redis-cli"), "-h", LOOPBACK, "-p", self.port, *words)

    def drive(self, size, started):
        self.await_port(started)
        load = ["-c", 4, "-n", size, "-t", "set,get,incr,lpush,sadd,hset,zadd,mset"]
        output_of(need_program("redis-benchmark"), "-h", LOOPBACK, "-p", self.port, *load)
        assert self.ask("get", "counter:__rand_int__") == f"{size}\n"
        replies = [
            self.ask("eval", self.SCRIPT, 0),
            self.ask("debug", "digest"),
            self.ask("bgsave"),
        ]
        while "rdb_bgsave_in_progress:1" in self.ask("info", "persistence"):
            time.sleep(0.05)
        assert "rdb_last_bgsave_status:ok" in self.ask("info", "persistence")
        replies += [self.ask("debug", "reload", "nosave"), self.ask("debug", "digest")]
        self.ask("shutdown", "nosave")
        (self.folder / "dump").unlink()
        return replies


class Nginx(Workload):
    per_request = "ngx_http_handler"
    CONFIGURATION = """daemon off; worker_processes 2; user root; pid nginx.pid; events {{ }}
        http {{
            access_log off; gzip on; gzip_types *;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            server {{
                listen {address}; root .;
                location /proxied/ {{ proxy_pass http://{address}/; }}
                location ~ ^/echo/(.*) {{ return 200 "$1 $request_method"; }}
            }}
        }}"""
    REQUESTS = (
        ("/page", {}),
        ("/page", {"Accept-Encoding": "gzip"}),
        ("/page", {"Range": "bytes=100-199"}),
        ("/proxied/page", {}),
        ("/echo/word", {}),
        ("/absent", {}),
    )

    def __init__(self, folder):
        super().__init__(folder)
        self.files = [shutil.copy(unpacked("nginx") / "usr/sbin/nginx", folder)]
        configuration = self.CONFIGURATION.format(address=f"{LOOPBACK}:{self.port}")
        (folder / "nginx.conf").write_text(configuration)
        (folder / "page").write_text(" ".join(map(str, range(3000))))

    def command(self, size):
        return [self.files[0], "-p", self.folder, "-c", "nginx.conf", "-e", "nginx.log"]

    def fetch(self, path, headers):
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS)
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        digest = hashlib.sha256(reply.read()).hexdigest()
        connection.close()
        return reply.status, digest

    def drive(self, size, started):
        self.await_port(started)
        replies = [self.fetch(path, headers) for path, headers in self.REQUESTS]
        assert [status for status, _ in replies] == [200, 200, 206, 200, 200, 404]
        url = f"http://{LOOPBACK}:{self.port}/page"
        report = output_of(need_program("ab"), "-q", "-s", 300, "-c", 4, "-n", size, url)
        assert re.search(rf"Complete requests: +{size}\nFailed requests: +0\n", report)
        replies += re.findall(r"HTML transferred: .*", report)
        os.kill(int((self.folder / "nginx.pid").read_text()), signal.SIGQUIT)
        started.process.wait(PATIENCE_SECONDS)
        # The master hides a worker's crash by starting another.
        assert "exited on signal" not in (self.folder / "nginx.log").read_text()
        return replies


class Go(Workload):
    per_request = "main.answer"
    large = 100

    def __init__(self, folder):
        super().__init__(folder)
        self.files = [compiled(folder, "server.go")]
        self.generator = shutil.copy(self.files[0], folder / "generator")

    def command(self, size):
        return [self.files[0], "serve", self.port]

    def drive(self, size, started):
        self.await_port(started)
        return [output_of(self.generator, "load", self.port, size)]


class Node(Workload):
    large = 20_000

    def __init__(self, folder):
        super().__init__(folder)
        node = need_program("node")
        libraries = [path for path in libraries_of(node) if path.name.startswith("libnode")]
        self.files = [shutil.copy(path, folder) for path in [node, *libraries]]

    def command(self, size):
        setting = f"LD_LIBRARY_PATH={self.folder}"
        return ["env", setting, self.files[0], "--expose-gc", PROGRAMS / "busy.js", size]


class Java(Workload):
    large = 200_000
    small = 500

    def __init__(self, folder):
        super().__init__(folder)
        javac = Path(need_program("javac")).resolve()
        output_of(javac, "-d", folder, PROGRAMS / "Busy.java")
        # The JVM finds its other files from the real paths of these, so links would not do.
        private = ["bin/java", "lib/libjli.so", "lib/server/libjvm.so"]
        home = javac.parents[1]
        output_of("cp", "--recursive", "--symbolic-link", home, folder / "jdk")
        self.files = [folder / "jdk" / name for name in private]
        for name, file in zip(private, self.files, strict=True):
            file.unlink()
            shutil.copy(home / name, file)

    def command(self, size):
        return [self.files[0], "-XX:-UsePerfData", "-Xmx64m", "-cp", self.folder, "Busy", size]


WORKLOADS = {"redis": Redis, "nginx": Nginx, "go": Go, "node": Node, "java": Java}
