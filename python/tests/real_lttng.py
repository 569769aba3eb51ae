"""A private LTTng: its daemons run without privilege, and listen only on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from needs import IS_ROOT, need_program
from running import Server, wait_until

# Root's session daemon would be the whole machine's.
NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if IS_ROOT else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class RealLttng:
    def __init__(self, world):
        self.world = world
        self.folder = Path(tempfile.mkdtemp())
        world.stack.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o777)
        self.environment = os.environ | {
            "LTTNG_HOME": str(self.folder),
            "LTTNG_UST_REGISTER_TIMEOUT": "-1",
        }
        self.program = self.share(world.servers["lttng"])
        self.daemon("lttng-sessiond", "--no-kernel", "--quiet")
        wait_until(lambda: self.run("lttng", "--no-sessiond", "list").returncode == 0)

    def share(self, path):
        return shutil.copy(path, self.folder)

    def daemon(self, name, *options):
        words = [*NOBODY, need_program(name), *options]
        process = self.world.start(*words, env=self.environment, cwd=self.folder)
        # It ends its own children only if it is asked.
        self.world.stack.callback(lambda: process.terminate() or process.wait())
        return process

    def run(self, *words):
        options = {"env": self.environment, "cwd": self.folder, "timeout": 60, "text": True}
        return subprocess.run([*NOBODY, *words], capture_output=True, check=False, **options)

    def control(self, line):
        run = self.run("lttng", "--no-sessiond", *line.split())
        assert run.returncode == 0, run.stderr

    def serve(self):
        return Server(self.world.start(*NOBODY, self.program, env=self.environment))

    def relay(self):
        """Returns the ports for control, data and viewers."""
        ports = [free_port() for _ in range(3)]
        names = ["control", "data", "live"]
        options = [
            f"--{name}-port=tcp://127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)
        ]
        self.daemon("lttng-relayd", *options, f"--output={self.folder}/relayed")
        wait_until(lambda: listens(ports[2]))
        return ports
