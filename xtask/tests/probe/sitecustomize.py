"""The probe's commands for WebAssembly. CPython runs this as it starts, in place of any script."""

import os
import sys
import time


def write(descriptor, data):
    while data:
        data = data[os.write(descriptor, data) :]


def copy(source):
    while data := os.read(source, 1 << 16):
        write(1, data)


def flood(descriptor):
    line = b"x" * 65535 + b"\n"
    while True:
        write(descriptor, line)


def create(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT)


def run(words):
    match words:
        case ["cat"]:
            copy(0)
        case ["cat", path]:
            copy(os.open(path, os.O_RDONLY))
        case ["say" | "complain" as stream, text]:
            write(1 if stream == "say" else 2, text.encode())
        case ["write", *paths]:
            for path in paths:
                write(create(path), path.encode())
        case ["flood", stream]:
            flood(1 if stream == "stdout" else 2)
        case ["fill", path]:
            flood(create(path))
        case ["many-outputs"]:
            for number in range(2000):
                os.close(create(f"/output/{number}"))
        case ["sparse-output"]:
            os.ftruncate(create("/output/sparse"), 1 << 40)
        case ["spin"]:
            while True:
                pass
        case ["wait"]:
            write(1, b"waiting\n")
            time.sleep(3600)
        case ["eat-memory"]:
            held = []
            while True:
                held.append(b"x" * (1 << 20))
        case _:
            raise OSError("unknown command")


try:
    run(sys.orig_argv[1:])
except OSError as error:
    write(2, f"{error}\n".encode())
    os._exit(1)
os._exit(0)
