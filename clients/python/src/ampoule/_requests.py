"""Builds the bodies and paths of requests, and the descriptions of tools for a model."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict
from urllib.parse import quote

from ._errors import InvalidRequest
from ._models import File, Json

Style = Literal["openai", "openai-responses", "anthropic"]

_FUNCTION_ARGUMENTS = frozenset({"args", "env", "files", "shares", "stdin"})


class CallOptions(TypedDict, total=False):
    """The keyword arguments of a call."""

    stdin: str | bytes | File
    """The tool's standard input. A stored file is streamed."""
    files: Sequence[File | str] | Mapping[str, File | bytes]
    """The tool's files: stored ones under their own names, or any under the mapping's names."""
    env: Mapping[str, str]
    """Variables, of those that the tool's manifest lists."""
    shares: Sequence[str]
    """Large folders that the server offers."""
    timeout: float
    """The tool's time limit in seconds, which can be no more than the server allows."""
    keep: bool
    """Whether to store the output files for download, in place of returning their contents."""
    stdout_file: str
    """A name under which to store stdout for download, in place of returning it."""
    receipt: bool
    """Whether to return a signed receipt."""


def tool_path(tool: str) -> str:
    return "/v1/tools/" + _segment(tool)


def file_path(file: File | str) -> str:
    return "/v1/files/" + _segment(_name_of(file))


def _segment(name: str) -> str:
    """Encode a name so that no library or proxy takes any of it for a step in the path."""
    if name in ("", ".", ".."):
        raise InvalidRequest(f"{name!r} is not a name", "request")
    return quote(name, safe="", errors="replace")


def _name_of(file: File | str) -> str:
    return file.name if isinstance(file, File) else file


def _content(value: str | bytes | File) -> str | Json:
    if isinstance(value, File):
        # A server that keeps no output has sent the contents, and cannot be asked for the file.
        if value.expires or value.content is None:
            return {"file": value.name}
        value = value.content
    return value if isinstance(value, str) else {"base64": base64.b64encode(value).decode()}


def _list(name: str, items: Sequence[Any]) -> list[Any]:
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} is a list with one item for each; there is no shell to split it")
    return list(items)


def call_body(args: Sequence[str], options: CallOptions) -> Json:
    if unknown := options.keys() - CallOptions.__optional_keys__:
        raise TypeError(f"call() got an unexpected keyword argument {min(unknown)!r}")
    body: Json = {name: value for name, value in options.items() if value is not None}
    body["args"] = _list("args", args)
    body["env"] = dict(body.get("env", {}))
    body["shares"] = _list("shares", body.get("shares", []))
    if "stdin" in body:
        body["stdin"] = _content(body["stdin"])
    if "timeout" in body:
        body["timeout"] = f"{math.ceil(body['timeout'] * 1000)}ms"
    files = body.pop("files", [])
    if not isinstance(files, Mapping):
        listed = _list("files", files)
        body["files"] = [name for name in listed if isinstance(name, str)]
        files = {file.name: file for file in listed if not isinstance(file, str)}
    if not all(isinstance(value, File | bytes | bytearray) for value in files.values()):
        raise TypeError("a file is bytes or a File; upload() makes a File of a local one")
    body["uploads"] = {name: _content(value) for name, value in files.items()}
    return body


def function_body(name: str, arguments: str | Mapping[str, Any]) -> Json:
    """Return the call that a model asks for. It can ask only for what the definitions offer."""
    try:
        given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise InvalidRequest(f"the arguments are not JSON: {error}", "request") from error
    if not isinstance(given, Mapping) or not given.keys() <= _FUNCTION_ARGUMENTS:
        known = ", ".join(sorted(_FUNCTION_ARGUMENTS))
        raise InvalidRequest(f"the arguments are an object with some of: {known}", "request")
    if "@" in name:
        raise InvalidRequest("name a tool as it is listed", "request")
    return {key: value for key, value in given.items() if value is not None} | {"keep": True}


def function_definitions(listing: Json, style: Style) -> list[Json]:
    def define(function: Json) -> Json:
        match style:
            case "openai":
                return {"type": "function", "function": function}
            case "openai-responses":
                return {"type": "function", "strict": False, **function}
            case "anthropic":
                schema = function["parameters"]
                return {key: function[key] for key in ("name", "description")} | {
                    "input_schema": schema
                }
        raise ValueError(f"{style!r} is not openai, openai-responses or anthropic")

    return [define(tool["function"]) for tool in listing["tools"]]
