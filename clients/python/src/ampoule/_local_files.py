"""Reads what is uploaded and writes what is downloaded, a part at a time."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ._transport import StrPath

CHUNK = 256 * 1024

Source = StrPath | bytes | BinaryIO
Destination = StrPath | BinaryIO


class Upload:
    """A source that is open, and can be sent again if it can seek."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.name = name
        self.can_repeat = stream.seekable()
        self.headers = {"Content-Type": "application/octet-stream"}
        self._stream = stream
        self._start = stream.tell() if self.can_repeat else 0
        if self.can_repeat:
            # With the length, the server refuses a file that will not fit before it is sent.
            self.headers["Content-Length"] = str(stream.seek(0, os.SEEK_END) - self._start)

    def chunks(self) -> Iterator[bytes]:
        if self.can_repeat:
            self._stream.seek(self._start)
        while chunk := self._stream.read(CHUNK):
            yield chunk


@contextmanager
def open_upload(source: Source, name: str | None) -> Iterator[Upload]:
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as stream:
            yield Upload(stream, name or Path(source).name)
    elif name:
        yield Upload(io.BytesIO(source) if isinstance(source, bytes) else source, name)
    else:
        raise TypeError("give a name for bytes or a stream, as in upload(data, name='data.csv')")


@contextmanager
def open_download(destination: Destination) -> Iterator[BinaryIO]:
    """Yield a stream to write to. A path gets its file only once that is whole."""
    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    path = Path(destination).resolve()
    if path.exists() and not path.is_file():
        # A device or a pipe must not be replaced, and a folder is an error.
        with path.open("wb") as stream:
            yield stream
        return
    partial = path.with_name(f".ampoule-{secrets.token_hex(8)}.download")
    try:
        with partial.open("xb") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
