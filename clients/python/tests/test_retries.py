import http.server
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ampoule


def test_a_call_over_the_rate_is_made_again_after_the_wait(server):
    server.callers.write_text(server.callers.read_text().replace("1/s", "1/h"))
    with server.client("bob") as bob:
        bob.call("jq-wasm", ["-n", "1"])
        with pytest.raises(ampoule.Busy) as caught:
            bob.call("jq-wasm", ["-n", "1"])
        # That wait is too long to make unasked.
        assert caught.value.retry_after > 3000 and len(server.calls()) == 2

        server.callers.write_text(server.callers.read_text().replace("1/h", "1/2s"))
        assert bob.call("jq-wasm", ["-n", "2"]).text == "2\n"
    assert (
        len(server.calls("--outcome", "ok")) == 2 and len(server.calls("--outcome", "failed")) > 1
    )


def test_a_call_whose_server_dies_is_not_made_again(server):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(server.client().call, "jq-wasm", ["-n", "until(false; .)"])
        while not server.calls("--running") and not call.done():
            time.sleep(0.02)
        server.process.kill()
        # A second try would be refused a connection, and so would say that no tool had run.
        assert isinstance(call.exception(), ampoule.ConnectionFailed)
        assert call.exception().may_have_run
    server.process.wait()
    with pytest.raises(ampoule.ConnectionFailed) as caught:
        server.client(retries=1).call("jq-wasm")
    assert not caught.value.may_have_run


def test_a_proxys_error_is_not_retried():
    paths = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        with pytest.raises(ampoule.ServerError, match="not Ampoule's: 503") as caught:
            ampoule.Client(f"http://127.0.0.1:{proxy.server_port}/below").call("jq")
        proxy.shutdown()
    assert caught.value.may_have_run and paths == ["/below/v1/tools/jq"]
