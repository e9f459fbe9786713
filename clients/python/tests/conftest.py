"""Starts real servers. `cargo xtask test` gives these tests a home with jq-wasm and the probe."""

import os
import subprocess
import threading

import pytest

import ampoule

CALLERS = """
format = 1

[caller.alice]
tools = ["jq-wasm", "probe"]
storage = "200MiB"

[caller.bob]
tools = ["jq-wasm"]
storage = "1KiB"
rate = "1/s"
"""


def command(*words):
    return [os.environ["AMPOULE_PROGRAM"], *map(str, words)]


class Server:
    def __init__(self, folder, *flags, listen="127.0.0.1:0"):
        self.folder = folder
        self.callers = folder / "callers.toml"
        self.callers.write_text(CALLERS)
        files = ["--token-file", folder / "tokens"]
        self.tokens = {
            name: subprocess.check_output(command("token", "create", name, *files), text=True)
            for name in ["alice", "bob"]
        }
        files += [
            "--callers",
            self.callers,
            "--call-log",
            folder / "log",
            "--output-dir",
            folder / "out",
        ]
        words = command("serve", "--accel", "tcg", "--listen", listen, *files, *flags)
        self.process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        for line in self.process.stderr:
            if line.startswith("listening on "):
                self.url = line.split()[-1]
            if line.startswith("offering"):
                threading.Thread(target=self.process.stderr.read, daemon=True).start()
                return
        pytest.fail(f"the server did not start: {line}")

    def client(self, caller="alice", kind=ampoule.Client, **options):
        return kind(self.url, token=self.tokens[caller], **options)

    def calls(self, *flags):
        return subprocess.check_output(command("calls", self.folder / "log", *flags)).splitlines()


@pytest.fixture
def start(tmp_path):
    servers = []

    def start_one(*flags, **options):
        servers.append(Server(tmp_path, *flags, **options))
        return servers[-1]

    yield start_one
    for server in servers:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def server(start):
    return start()
