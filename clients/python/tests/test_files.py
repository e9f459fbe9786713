import filecmp
import io
import os
import tracemalloc

import pytest

import ampoule


def test_a_file_goes_up_once_serves_several_calls_and_is_only_its_owners(server):
    with server.client() as client:
        data = client.upload(b'{"a": 1}', "my data?#%.json")
        assert data.name.endswith("/my data?#%.json") and data.size == 8 and data.expires
        for args, options in [
            ([".a", data.name], {"files": [data]}),
            ([".a", "d"], {"files": {"d": data}}),
            ([".a"], {"stdin": data}),
        ]:
            assert client.call("jq-wasm", args, **options).text == "1\n"
        with pytest.raises(ampoule.NotFound):
            server.client("bob").read(data)

        wrote = client.call("probe", ["write", "/output/x/y"], keep=True, receipt=True)
        [file] = wrote.files
        assert file.content is None and client.read(file) == b"/output/x/y"
        assert wrote.receipt.statement["subject"][2]["name"] == "output/x/y"
        client.delete(wrote.id)
        assert client.files() == [data]


def test_a_large_file_is_never_in_memory(server, tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.writelines(os.urandom(1 << 20) for _ in range(64))
    with server.client() as client:
        tracemalloc.start()
        client.download(client.upload(tmp_path / "large"), tmp_path / "copy")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert filecmp.cmp(tmp_path / "large", tmp_path / "copy", shallow=False) and peak < 16 << 20


def test_a_pipe_is_uploaded_and_a_failed_download_changes_nothing(server, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, b"piped")
    os.close(writer)
    with server.client() as client, open(reader, "rb") as pipe:
        sink = io.BytesIO()
        client.download(client.upload(pipe, "piped"), sink)
        assert sink.getvalue() == b"piped"

        kept = tmp_path / "downloads/kept"
        kept.parent.mkdir()
        kept.write_text("old")
        with pytest.raises(ampoule.NotFound):
            client.download("file-0123456789abcdef/gone", kept)
        assert list(kept.parent.iterdir()) == [kept] and kept.read_text() == "old"
