"""Drives the official MCP client. Each line of stdin is a request, and each of stdout its result.

usage: client.py MODE (URL TOKEN | COMMAND...)
"""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError


def server(target, *rest):
    if target.startswith("http://"):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {rest[0]}"}, timeout=180, trust_env=False)
        return streamable_http_client(target, http_client=http)
    return StdioServerParameters(command=target, args=list(rest), env=dict(os.environ))


async def next_line():
    return await anyio.to_thread.run_sync(sys.stdin.readline)


async def answer(client, request):
    if request.get("cancel"):
        # The call runs until the next line comes.
        async with anyio.create_task_group() as calls:
            calls.start_soon(answer, client, request | {"cancel": False})
            await next_line()
            calls.cancel_scope.cancel()
        return {}
    try:
        if "tool" in request:
            result = await client.call_tool(request["tool"], request["arguments"], meta=request.get("meta"))
        elif "uri" in request:
            result = await client.read_resource(request["uri"])
        elif "resources" in request:
            result = await client.list_resources()
        else:
            result = await client.list_tools()
    except MCPError as error:
        return {"error": str(error)}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode, *target):
    async with Client(server(*target), mode=mode) as client:
        while line := await next_line():
            print(json.dumps(await answer(client, json.loads(line))), flush=True)


anyio.run(main, *sys.argv[1:])
