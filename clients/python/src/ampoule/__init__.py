"""Calls sandboxed tools on an Ampoule server."""

from ._async_client import AsyncClient
from ._client import Client
from ._errors import (
    AmpouleError,
    AuthenticationError,
    Busy,
    ConnectionFailed,
    Forbidden,
    InvalidRequest,
    NotFound,
    QuotaExceeded,
    ServerError,
    ToolFailed,
    Unavailable,
)
from ._models import File, Receipt, Result, Tool

__all__ = [
    "AmpouleError",
    "AsyncClient",
    "AuthenticationError",
    "Busy",
    "Client",
    "ConnectionFailed",
    "File",
    "Forbidden",
    "InvalidRequest",
    "NotFound",
    "QuotaExceeded",
    "Receipt",
    "Result",
    "ServerError",
    "Tool",
    "ToolFailed",
    "Unavailable",
]
