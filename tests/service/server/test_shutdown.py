import signal

import httpx
import numpy as np

from tests.callers import Caller, MiB, eventually, frame, log_of, metric, refusal
from tests.servers import Server


def test_sigterm_turns_new_work_away_finishes_the_rest_and_exits_0():
    x = np.arange(2 * MiB, dtype=np.float64)
    body = frame(x=x, y=2)
    with (
        Server() as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
        Caller(server, "/v1/ops/divide", len(body), body[:1000]) as caller,
    ):
        eventually(lambda: metric(http, "requests_in_flight") == 1)
        server.process.terminate()
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").status_code == 200
        assert refusal(http.post("/v1/ops/sgn", json={"x": 1})) == (503, "overloaded")

        caller.socket.sendall(body[1000:])
        assert caller.reply().content == frame(out=x / 2)
        assert server.process.wait(60) == 0  # though both connections are still open
        assert log_of(server)[-1]["event"] == "stopped"
        assert ("/v1/ops/divide", 200) in [(x.get("path"), x.get("status")) for x in log_of(server)]


def test_a_second_ctrl_c_does_not_wait():
    with (
        Server() as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
        Caller(server, "/v1/ops/divide", 100),
    ):
        eventually(lambda: metric(http, "requests_in_flight") == 1)
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: http.get("/readyz").status_code == 503)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 130
        assert "Traceback" not in server.log
