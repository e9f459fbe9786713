"""Sends every TCP connection of this Python process to Ampoule's gateway, the guest's only way out.

aiohttp, urllib3 and http.client ignore `https_proxy`, and the gateway finds the origin in the request.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from typing import Any

# The builder fills in the names in capitals.
_GATEWAY_HOST, _, _GATEWAY_PORT = "PROXY_ADDRESS".partition(":")
_CERTIFICATE = "GATEWAY_CERTIFICATE"
# The guest has no DNS, so every name gets this address, to which nothing is ever sent. It is a public
# one, since some servers refuse private ones. The gateway checks the real address.
_ANY_NAME = "192.0.0.9"

_getaddrinfo = socket.getaddrinfo
_load_verify_locations = ssl.SSLContext.load_verify_locations


def _to_gateway(connect: Callable[[socket.socket, Any], Any]) -> Callable[[socket.socket, Any], Any]:
    def redirected(self: socket.socket, address: Any) -> Any:
        is_tcp = self.family == socket.AF_INET and self.type == socket.SOCK_STREAM
        return connect(self, (_GATEWAY_HOST, int(_GATEWAY_PORT)) if is_tcp else address)

    return redirected


def _look_up(host: Any, *rest: Any, **named: Any) -> Any:
    try:
        return _getaddrinfo(host, *rest, **named)
    except socket.gaierror:
        return _getaddrinfo(_ANY_NAME, *rest, **named)


def _trust_gateway_too(self: ssl.SSLContext, *given: Any, **named: Any) -> None:
    """Adds the gateway's certificate for a client that names its own list, such as certifi's."""
    _load_verify_locations(self, *given, **named)
    _load_verify_locations(self, _CERTIFICATE)


for _owner, _name, _replacement in [
    (socket, "getaddrinfo", _look_up),
    (socket.socket, "connect", _to_gateway(socket.socket.connect)),
    (socket.socket, "connect_ex", _to_gateway(socket.socket.connect_ex)),
    (ssl.SSLContext, "load_verify_locations", _trust_gateway_too),
]:
    setattr(_owner, _name, _replacement)
