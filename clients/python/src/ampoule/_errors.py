"""What can go wrong, by what the caller can do about it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._models import Result


class AmpouleError(Exception):
    """A request failed.

    `code` is the server's stable name for the cause, and `call_id` names the call in its log.
    `may_have_run` is false only if it is certain that no tool started.
    """

    def __init__(
        self,
        message: str,
        code: str = "",
        *,
        call_id: str | None = None,
        may_have_run: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.call_id = call_id
        self.may_have_run = may_have_run
        self.retry_after = retry_after


class ConnectionFailed(AmpouleError):
    """The server could not be reached, or its answer did not arrive whole."""


class AuthenticationError(AmpouleError):
    """The token is missing, unknown, expired or revoked."""


class Forbidden(AmpouleError):
    """The caller lacks the right, or the server's policy refuses the tool's image."""


class NotFound(AmpouleError):
    """The caller has no such tool or file."""


class InvalidRequest(AmpouleError):
    """The request cannot be served as it is."""


class QuotaExceeded(AmpouleError):
    """The caller may store no more. Deleting files makes room."""


class Busy(AmpouleError):
    """The queue is full, or the caller is over their rate."""


class Unavailable(AmpouleError):
    """The server cannot serve calls until its operator mends something."""


class ServerError(AmpouleError):
    """The server or the sandbox failed."""


class ToolFailed(AmpouleError):
    """The tool ran, and did not succeed. Only `Result.check` raises this."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        call_id = result.id if result else None
        super().__init__(message, "tool-failed", call_id=call_id, may_have_run=True)
        self.result = result
