import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from conftest import command

import ampoule


def test_a_call_returns_bytes_and_a_failed_tool_raises_only_when_checked(server):
    with server.client() as client:
        assert [tool.name for tool in client.tools()] == ["jq-wasm", "probe"]
        assert client.call("jq-wasm", ["add"], stdin="[1, 2]").check().text == "3\n"
        assert client.call("probe", ["cat", "é/b"], files={"é/b": b"\0\xff"}).stdout == b"\0\xff"

        failed = client.call("jq-wasm", ["-n", '"why" | error'])
        assert (failed.ok, failed.status) == (False, 5)
        with pytest.raises(ampoule.ToolFailed, match=r"status 5\n.*why") as caught:
            failed.check()
        assert caught.value.result is failed
        slow = client.call("jq-wasm", ["-n", "until(false; .)"], timeout=0.05)
        assert slow.ending == {"kind": "limit", "limit": "time"}


def test_each_mistake_has_its_own_exception(server):
    with server.client("bob") as bob:
        with pytest.raises(ampoule.NotFound, match="not among your tools") as caught:
            bob.call("probe")
        assert caught.value.call_id.startswith("call-") and not caught.value.may_have_run
        with pytest.raises(ampoule.InvalidRequest, match="is not a tool's name"):
            bob.call("../files")
        with pytest.raises(ampoule.QuotaExceeded):
            bob.upload(bytes(2000), "large")
        for mistake in [{"args": "-n 1"}, {"files": {"a": "a.txt"}}, {"stdn": ""}]:
            with pytest.raises(TypeError):
                bob.call("jq-wasm", **mistake)
    for token in ["x" * 32, "secret\nline"]:
        with pytest.raises(ampoule.AuthenticationError) as caught:
            ampoule.Client(server.url, token=token).tools()
        assert "secret" not in str(caught.value)


def test_a_model_is_given_definitions_and_can_ask_for_no_more(server):
    with server.client() as client:
        jq = client.function_definitions("anthropic")[0]
        openai = client.function_definitions()[0]["function"]
        assert (jq["name"], jq["input_schema"]) == ("jq-wasm", openai["parameters"])
        assert client.function_definitions("openai-responses")[0]["name"] == "jq-wasm"
        arguments = {"args": [". + 1"], "stdin": "41"}
        jsonschema.validate(arguments, jq["input_schema"])
        assert client.call_function("jq-wasm", json.dumps(arguments)).for_model() == "42\n"

        wrote = client.call_function("probe", {"args": ["write", "/output/a"]})
        name = re.search(r"saved: (\S+)", wrote.for_model())[1]
        read = client.call_function("probe", {"args": ["cat", name], "files": [name]})
        assert read.for_model(7) == "/output\n[ampoule]\nstdout is cut after 7 of 9 characters"
        for name, arguments in [
            ("jq-wasm", "{oops"),
            ("jq-wasm", {"timeout": "1s"}),
            ("jq-wasm", {"args": ["\ud83d"]}),
            ("jq-wasm@1.8.2", {}),
        ]:
            with pytest.raises(ampoule.InvalidRequest):
                client.call_function(name, arguments)


def test_the_async_client_calls_at_once_moves_files_and_cancels(server):
    async def main():
        async with server.client(kind=ampoule.AsyncClient) as client:
            data = await client.upload(b"[1, 2]", "data.json")
            calls = [client.call("jq-wasm", [f"add + {n}"], stdin=data) for n in range(8)]
            assert [int(result.text) for result in await asyncio.gather(*calls)] == [*range(3, 11)]
            assert await client.read(data) == b"[1, 2]"
            await client.delete(data)
            assert await client.files() == []
            assert len(await client.tools()) == len(await client.function_definitions()) == 2
            assert (await client.call_function("jq-wasm", {"args": ["-n", "1"]})).text == "1\n"

            endless = asyncio.create_task(client.call("jq-wasm", ["-n", "until(false; .)"]))
            while not server.calls("--running"):
                await asyncio.sleep(0.02)
            endless.cancel()
            while not server.calls("--outcome", "cancelled"):
                await asyncio.sleep(0.02)

    asyncio.run(asyncio.wait_for(main(), 120))


def test_a_unix_socket_and_a_token_file_that_is_rotated(start, tmp_path):
    server = start(listen=tmp_path / "api.sock")
    token = tmp_path / "token"
    with ampoule.Client(server.url, token_file=token) as client:
        for caller, count in [("alice", 2), ("bob", 1)]:
            token.write_text(f"\ufeff{server.tokens[caller]}\r\n", "utf-8")
            assert len(client.tools()) == count


def test_a_private_authority_is_trusted_only_when_it_is_named(start):
    folder = Path(os.environ["AMPOULE_CERTIFICATES"])
    server = start("--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key")
    assert len(server.client(ca_file=folder / "root.pem").tools()) == 2
    with pytest.raises(ampoule.ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
        server.client(retries=0).tools()


def test_the_manuals_example_runs_and_its_receipt_replays(server, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/python.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace('"jq"', '"jq-wasm"')
    (tmp_path / "orders.json").write_text('[{"total": 40}, {"total": 2}]')
    variables = os.environ | {"AMPOULE_URL": server.url, "AMPOULE_TOKEN": server.tokens["alice"]}
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, env=variables)
    assert printed.split() == [b"42"]
    assert json.loads((tmp_path / "largest.json").read_text()) == {"total": 40}
    replay = command("replay", "receipt.json", "--input", "orders.json")
    assert b"the outputs agree" in subprocess.check_output(replay, cwd=tmp_path)
