from types import SimpleNamespace

import pytest

from opwire_kernels.engine import Engine
from opwire_kernels.store import ENTRY_BYTES, FREE_OVERHEAD
from opwire_service.serving.pipeline import Pipeline
from opwire_service.settings import Settings
from opwire_service.telemetry.metrics import Metrics
from tests.callers import metric, samples

NAMES = """
    requests_total request_duration_seconds_bucket request_duration_seconds_count
    request_duration_seconds_sum received_bytes_total sent_bytes_total requests_in_flight
    requests_queued memory_reserved_bytes memory_limit_bytes store_tensors store_bytes
    store_limit_bytes connections connection_bytes log_lines_dropped_total
"""


def test_the_names_are_the_documented_ones(http):
    http.get("/healthz")
    names = {each.name for each in samples(http)}
    standard = {name for name in names if name.startswith("process_")}
    assert {"process_resident_memory_bytes", "process_cpu_seconds_total"} < standard
    own = {name for name in names - standard if not name.startswith("opwire_device_")}
    assert own == {f"opwire_{name}" for name in (*NAMES.split(), *standard)}


def test_a_request_to_a_model_is_labelled_with_its_op(http):
    labels = {"route": "/v2/models/{name}/infer", "op": "cumprod", "status": "200"}
    before = metric(http, "requests_total", **labels)
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}
    for model in "cumprod", "cumprod_backward":
        http.post(f"/v2/models/{model}/infer", json={"inputs": [x]})
    assert metric(http, "requests_total", **labels) == before + 2


def test_a_request_is_counted_timed_and_weighed(http):
    def read():
        return [
            metric(http, "requests_total", route="/v1/ops/{op}", op="pow", status="200"),
            metric(http, "request_duration_seconds_count", route="/v1/ops/{op}"),
            metric(http, "received_bytes_total"),
        ]

    body = b'{"x": [1, 2], "y": 2}'
    before = read()
    http.post("/v1/ops/pow", content=body).raise_for_status()
    assert [now - then for now, then in zip(read(), before, strict=True)] == [1, 1, len(body)]


def test_the_bytes_of_replies_are_counted(http):
    before = metric(http, "sent_bytes_total")
    reply = http.post("/v1/ops/add", json={"x": [[1]] * 500, "y": [1] * 500})
    assert metric(http, "sent_bytes_total") - before == pytest.approx(len(reply.content), rel=0.1)


def test_the_store_is_measured(http):
    tensors, size = metric(http, "store_tensors"), metric(http, "store_bytes")
    http.put("/v1/tensors/measured", json={"tensor": [0] * 1000}).raise_for_status()
    assert metric(http, "store_tensors") == tensors + 1
    assert 8000 <= metric(http, "store_bytes") - size <= 8000 + ENTRY_BYTES * 2 + FREE_OVERHEAD


def test_a_gpus_memory_is_measured():
    backends = [
        SimpleNamespace(device="cuda:1", memory_in_use=123),
        SimpleNamespace(device="cpu", memory_in_use=None),
    ]
    *_, devices = Metrics(Pipeline(Engine(backends), Settings())).collect()
    assert [each[:3] for each in devices.samples] == [
        ("opwire_device_memory_bytes", {"device": "cuda:1"}, 123)
    ]


def test_callers_cannot_multiply_the_series(http):
    def series_after(word, method):
        ops = "/v1/ops/{}", "/v1/ops/{}/backward", "/v2/models/{}/infer"
        for path in (*ops, "/v1/tensors/{}", "/{}", "/docs/{}"):
            http.get(path.format(word))
            http.post(path.format(word), json={"x": word})
            http.request(method, path.format(word), headers={"X-Request-ID": word})
        samples(http)
        return {(each.name, *each.labels.values()) for each in samples(http)}

    assert series_after("first", "PATCH") == series_after("second", "PURGE")
