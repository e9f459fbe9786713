"""What the server returns."""

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from ._errors import ToolFailed

Json = dict[str, Any]

_STDERR_SHOWN = 2000
_FILES_LISTED = 20


def _decode(content: str | Json) -> bytes:
    return content.encode() if isinstance(content, str) else base64.b64decode(content["base64"])


@dataclass(frozen=True)
class Tool:
    """A tool that the caller may run, as its signed manifest describes it."""

    name: str
    version: str
    description: str
    measurement: str
    signers: tuple[str, ...]
    manifest: Mapping[str, Any] = field(repr=False)

    @classmethod
    def _from_json(cls, tool: Json) -> Self:
        facts = (tool[name] for name in ("name", "version", "description", "measurement"))
        name, version, description, measurement = facts
        return cls(
            name, version, description, measurement, tuple(tool["signers"]), tool["manifest"]
        )


@dataclass(frozen=True)
class File:
    """An upload, or a file that a tool wrote.

    `name` is what a call or a download asks for. A tool chose part of it, so do not use it as a
    local path. `content` is None if the file has to be downloaded, and `expires` is None unless the
    server stores the file for this caller.
    """

    name: str
    size: int
    expires: datetime | None = None
    content: bytes | None = field(default=None, repr=False)

    @classmethod
    def _from_json(cls, file: Json) -> Self:
        content = _decode(file["content"]) if "content" in file else None
        expires = datetime.fromisoformat(file["expires"]) if "expires" in file else None
        return cls(file["name"], file.get("bytes", len(content or b"")), expires, content)


@dataclass(frozen=True)
class Receipt:
    """The server's signed word on one call, as a Sigstore bundle.

    Nothing here checks the signature. `ampoule replay` and cosign do.
    """

    bundle: Mapping[str, Any] = field(repr=False)

    @property
    def statement(self) -> Json:
        """The in-toto statement that the bundle claims."""
        statement: Json = json.loads(base64.b64decode(self.bundle["dsseEnvelope"]["payload"]))
        return statement

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle to a file."""
        Path(path).write_text(json.dumps(self.bundle, indent=2) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Result:
    """A call whose tool ran, whether or not it succeeded. All that it wrote is untrusted data."""

    id: str
    status: int
    ending: Mapping[str, Any]
    explanation: str | None
    complete: bool
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)
    files: tuple[File, ...]
    stdout_file: File | None
    not_stored: str | None
    requests: tuple[Mapping[str, Any], ...]
    measurement: str
    backend: str
    receipt: Receipt | None

    @classmethod
    def _from_json(cls, call: Json) -> Self:
        return cls(
            id=call["id"],
            status=call["status"],
            ending=call["ending"],
            explanation=call["explanation"],
            complete=call["complete"],
            stdout=_decode(call["stdout"]),
            stderr=_decode(call["stderr"]),
            files=tuple(map(File._from_json, call["files"])),
            stdout_file=File._from_json(call["stdout_file"]) if "stdout_file" in call else None,
            not_stored=call.get("not_stored"),
            requests=tuple(call["requests"]),
            measurement=call["measurement"],
            backend=call["backend"],
            receipt=Receipt(call["receipt"]) if "receipt" in call else None,
        )

    @property
    def ok(self) -> bool:
        """Whether the tool exited with 0, and all that it wrote arrived."""
        return self.status == 0 and self.complete

    @property
    def text(self) -> str:
        """Stdout as text, with invalid UTF-8 replaced."""
        return self.stdout.decode(errors="replace")

    def check(self) -> Self:
        """Return this result, or raise `ToolFailed` unless it is `ok`."""
        if not self.ok:
            raise ToolFailed(f"{self._failure()}\n{self._end_of_stderr()}".strip(), self)
        return self

    def for_model(self, limit: int = 32_000) -> str:
        """Describe the call to a model: up to `limit` characters of stdout, and then notes."""
        text = "" if b"\0" in self.stdout else self.text
        notes = [] if self.ok else [self._failure()]
        if self.stdout and not text:
            notes.append(f"stdout is {len(self.stdout)} bytes of binary data")
        if len(text) > limit:
            notes.append(f"stdout is cut after {limit} of {len(text)} characters")
        verb = "not saved" if self.not_stored else "saved"
        notes += [f"{verb}: {file.name} ({file.size} bytes)" for file in self.files[:_FILES_LISTED]]
        if len(self.files) > _FILES_LISTED:
            notes.append(f"and {len(self.files) - _FILES_LISTED} more files")
        if self.stderr:
            notes.append(f"stderr:\n{self._end_of_stderr()}")
        if not text and not notes:
            notes.append("the tool succeeded, and printed nothing")
        return "\n".join([text[:limit], "[ampoule]", *notes]).lstrip("\n") if notes else text

    def _failure(self) -> str:
        if self.status == 0:
            return "the tool left a process running or /output full, so its output may be cut"
        return self.explanation or f"the tool exited with status {self.status}"

    def _end_of_stderr(self) -> str:
        return self.stderr[-_STDERR_SHOWN:].decode(errors="replace")
