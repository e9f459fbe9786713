"""Drives the official MCP client. Each line of stdin is a request, and each of stdout its result.

usage: client.py MODE (URL TOKEN | COMMAND...)

With ANSWERS_SERVERS set, it offers sampling, elicitation and roots.
"""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError


def server(target, *rest):
    if target.startswith("http://"):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {rest[0]}"}, timeout=180, trust_env=False)
        return streamable_http_client(target, http_client=http)
    return StdioServerParameters(command=target, args=list(rest), env=dict(os.environ))


async def next_line():
    return await anyio.to_thread.run_sync(sys.stdin.readline)


async def sample(_, params):
    seen = f"context: {params.include_context}"
    return types.CreateMessageResult(role="assistant", model="none", content=types.TextContent(type="text", text=seen))


async def elicit(_, params):
    return types.ElicitResult(action="accept", content={"answer": params.message})


async def list_roots(_):
    return types.ListRootsResult(roots=[types.Root(uri="file:///project")])


async def answer(client, request):
    if request.get("cancel"):
        # The call runs until the next line comes.
        async with anyio.create_task_group() as calls:
            calls.start_soon(answer, client, request | {"cancel": False})
            await next_line()
            calls.cancel_scope.cancel()
        return {}

    async def print_progress(progress, total, _):
        print(json.dumps({"progress": progress, "total": total}), flush=True)

    try:
        if "tool" in request:
            on_progress = print_progress if request.get("progress") else None
            result = await client.call_tool(
                request["tool"], request["arguments"], progress_callback=on_progress, meta=request.get("meta")
            )
        elif "prompt" in request:
            result = await client.get_prompt(request["prompt"], request["arguments"])
        elif "uri" in request:
            result = await client.read_resource(request["uri"])
        elif "prompts" in request:
            result = await client.list_prompts()
        elif "resources" in request:
            result = await client.list_resources()
        elif "greeting" in request:
            return {"name": client.server_info.name, "version": client.server_info.version, "advice": client.instructions}
        else:
            result = await client.list_tools()
            while result.next_cursor:
                page = await client.list_tools(cursor=result.next_cursor)
                result = page.model_copy(update={"tools": result.tools + page.tools})
    except MCPError as error:
        return {"error": str(error)}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode, *target):
    offers = {"sampling_callback": sample, "elicitation_callback": elicit, "list_roots_callback": list_roots}
    async with Client(server(*target), mode=mode, **(offers if "ANSWERS_SERVERS" in os.environ else {})) as client:
        while line := await next_line():
            print(json.dumps(await answer(client, json.loads(line))), flush=True)


anyio.run(main, *sys.argv[1:])
