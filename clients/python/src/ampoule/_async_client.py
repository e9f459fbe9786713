"""The client for asyncio and Trio."""

import io
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self, Unpack

import anyio
import httpx

from . import _requests as requests
from ._errors import AmpouleError
from ._local_files import CHUNK, Destination, Source, Upload, open_download, open_upload
from ._models import File, Json, Result, Tool
from ._transport import Settings, StrPath, answer, encode


async def _chunks(upload: Upload) -> AsyncIterator[bytes]:
    chunks = upload.chunks()
    while chunk := await anyio.to_thread.run_sync(lambda: next(chunks, b"")):
        yield chunk


class AsyncClient:
    """The same as `Client`, with coroutines. Cancelling a call destroys its sandbox."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        ca_file: StrPath | None = None,
        retries: int = 3,
        timeout: float | None = 600,
    ) -> None:
        self._settings = settings = Settings(url, token, token_file, ca_file, retries, timeout)
        transport = httpx.AsyncHTTPTransport(uds=settings.socket) if settings.socket else None
        self._http = httpx.AsyncClient(transport=transport, **settings.httpx_options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    async def tools(self) -> list[Tool]:
        """List the tools that this caller may run."""
        return [Tool._from_json(tool) for tool in (await self._ask("GET", "/v1/tools"))["tools"]]

    async def call(
        self, tool: str, args: Sequence[str] = (), **options: Unpack[requests.CallOptions]
    ) -> Result:
        """Run a tool once. A tool that fails gives a result too; `Result.check` raises for it."""
        body = requests.call_body(args, options)
        return Result._from_json(await self._ask("POST", requests.tool_path(tool), encode(body)))

    async def function_definitions(self, style: requests.Style = "openai") -> list[Json]:
        """Describe this caller's tools as the `tools` parameter of a model's API."""
        return requests.function_definitions(await self._ask("GET", "/v1/tools"), style)

    async def call_function(self, name: str, arguments: str | Mapping[str, Any]) -> Result:
        """Make a call that a model asked for. Its output files are stored for later calls."""
        body = requests.function_body(name, arguments)
        return Result._from_json(await self._ask("POST", requests.tool_path(name), encode(body)))

    async def upload(self, source: Source, name: str | None = None) -> File:
        """Store a local file, bytes or a binary stream on the server, for calls to use."""
        with open_upload(source, name) as upload:
            return File._from_json(await self._ask("POST", requests.file_path(upload.name), upload))

    async def download(self, file: File | str, destination: Destination) -> None:
        """Write a file to a path or a binary stream, without holding it in memory."""
        with open_download(destination) as stream, self._settings.translating_errors():
            if isinstance(file, File) and file.content is not None:
                await anyio.to_thread.run_sync(stream.write, file.content)
                return
            response = await self._send("GET", requests.file_path(file), stream=True)
            try:
                async for chunk in response.aiter_bytes(CHUNK):
                    await anyio.to_thread.run_sync(stream.write, chunk)
            finally:
                await response.aclose()

    async def read(self, file: File | str) -> bytes:
        """Return all of a file."""
        buffer = io.BytesIO()
        await self.download(file, buffer)
        return buffer.getvalue()

    async def files(self) -> list[File]:
        """List the files that the server stores for this caller."""
        return [File._from_json(file) for file in (await self._ask("GET", "/v1/files"))["files"]]

    async def delete(self, file: File | str) -> None:
        """Delete a stored file, or all the files of the call whose id this is."""
        await self._ask("DELETE", requests.file_path(file))

    async def _ask(self, method: str, path: str, body: bytes | Upload | None = None) -> Json:
        return answer(await self._send(method, path, body))

    async def _send(
        self, method: str, path: str, body: bytes | Upload | None = None, stream: bool = False
    ) -> httpx.Response:
        """Return a successful response, after as many tries as are safe and allowed."""
        attempts = itertools.count()
        while True:
            headers = self._settings.headers() | (body.headers if isinstance(body, Upload) else {})
            content = _chunks(body) if isinstance(body, Upload) else body
            request = self._http.build_request(method, path, content=content, headers=headers)
            try:
                with self._settings.translating_errors():
                    response = await self._http.send(request, stream=stream)
                    if not response.is_success:
                        await response.aread()
                        answer(response)
                    return response
            except AmpouleError as error:
                if isinstance(body, Upload) and not body.can_repeat:
                    raise
                await anyio.sleep(self._settings.wait_before_retry(error, next(attempts)))
