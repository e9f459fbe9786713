"""What the two clients share: where the server is, what its errors mean, and when to try again."""

import json
import os
import random
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from . import _errors as errors
from ._models import Json

StrPath = str | os.PathLike[str]

DEFAULT_URL = "http://127.0.0.1:8437"
_LONGEST_WAIT = 30.0
_BY_STATUS: dict[int, type[errors.AmpouleError]] = {
    400: errors.InvalidRequest,
    401: errors.AuthenticationError,
    403: errors.Forbidden,
    404: errors.NotFound,
    405: errors.InvalidRequest,
    408: errors.InvalidRequest,
    413: errors.InvalidRequest,
    429: errors.Busy,
    503: errors.Unavailable,
}


class Settings:
    """How to reach one server."""

    def __init__(
        self,
        url: str | None,
        token: str | None,
        token_file: StrPath | None,
        ca_file: StrPath | None,
        retries: int,
        timeout: float | None,
    ) -> None:
        self.url = (url or os.environ.get("AMPOULE_URL") or DEFAULT_URL).strip()
        self.socket = None if "://" in self.url else self.url
        if self.socket and "/" not in self.socket:
            raise ValueError(
                f"{self.url!r} is neither a URL like {DEFAULT_URL} nor a socket's path"
            )
        self.retries = retries
        self._token = token or os.environ.get("AMPOULE_TOKEN")
        self._token_file = token_file
        self._ca_file = ca_file
        self._timeout = timeout

    def httpx_options(self) -> dict[str, Any]:
        return {
            "base_url": "http://localhost" if self.socket else self.url,
            "timeout": httpx.Timeout(self._timeout, connect=10),
            "verify": ssl.create_default_context(cafile=self._ca_file) if self._ca_file else True,
        }

    def headers(self) -> dict[str, str]:
        """Return a request's headers. A token's file is read each time, since it may be rotated."""
        token = Path(self._token_file).read_text("utf-8-sig") if self._token_file else self._token
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            # The HTTP library's own error would quote the token.
            raise errors.AuthenticationError("the token is not one line of ASCII", "unauthorized")
        return {"Authorization": f"Bearer {token}"} if token else {}

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            not_sent = httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout
            raise errors.ConnectionFailed(
                f"no answer from {self.url}: {str(error) or type(error).__name__}",
                "connection",
                may_have_run=not isinstance(error, not_sent),
            ) from error

    def wait_before_retry(self, error: errors.AmpouleError, attempt: int) -> float:
        """Return the seconds to wait after the try `attempt`, counted from 0, or raise `error`."""
        passing = errors.ConnectionFailed | errors.Busy | errors.Unavailable
        may_pass = isinstance(error, passing) or error.code == "boot"
        least = error.retry_after or 0.0
        if error.may_have_run or not may_pass or attempt >= self.retries or least > _LONGEST_WAIT:
            raise error
        return least + random.uniform(0.5, 1) * min(_LONGEST_WAIT, 0.5 * 2.0 ** min(attempt, 10))


def encode(body: Json) -> bytes:
    """Encode a body as ASCII, so that the server and not this library judges a model's bad text."""
    return json.dumps(body).encode()


def answer(response: httpx.Response) -> Json:
    """Return the JSON of a response that has been read, or raise the error that it reports."""
    if response.status_code == httpx.codes.NO_CONTENT:
        return {}
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict) or "format" not in body:
        # A proxy wrote this, and it cannot know whether a tool ran.
        message = f"the answer is not Ampoule's: {response.status_code} {response.reason_phrase}"
        raise errors.ServerError(message, "not-ampoule", may_have_run=True)
    if response.is_success:
        return body
    kind = _BY_STATUS.get(response.status_code, errors.ServerError)
    wait = response.headers.get("Retry-After", "")
    raise (errors.QuotaExceeded if body["code"] == "quota" else kind)(
        body["message"],
        body["code"],
        call_id=body["id"],
        may_have_run=body.get("tool_started", True),
        retry_after=float(wait) if wait.isdecimal() else None,
    )
