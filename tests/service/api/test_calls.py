"""Templates, donations and hashed uploads, as a plain HTTP caller uses them."""

import hashlib
import math

import numpy as np
import pytest
from fastapi.testclient import TestClient

from opwire_core import calls
from opwire_core.symbolic import ShapeEnv
from opwire_kernels import plan_cache
from opwire_service.api.app import create_app
from opwire_service.serving import pipeline
from opwire_service.settings import Settings

GROW = {
    "inputs": {"cache": {"ref": "{last}-c"}},
    "steps": [
        {"op": "concat", "args": ["cache", "new"], "out": "grown"},
        {"op": "slice", "args": ["grown"], "out": "tail",
         "attrs": {"axes": 0, "starts": ["{from}"], "stops": 100}},
    ],
    "fetch": ["tail"],
    "keep": {"grown": "{next}-c"},
    "donate": ["cache"],
}  # fmt: skip
ROLL = {
    "steps": [{"op": "roll", "args": ["x"], "attrs": {"shifts": "{n}"}, "out": "y"}],
    "fetch": ["y"],
}


def serving(**settings):
    app = create_app(Settings(device="cpu", threads=1, api_keys=("first", "second"), **settings))
    return TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer first"})


@pytest.fixture(scope="module")
def http():
    return serving()


def roll(http, template=ROLL, n=1, **options):
    body = {"template": template, "inputs": {"x": [1, 2, 3]}, "parameters": {"n": n}}
    return http.post("/v1/calls", json=body, **options).json()


def test_a_loop_names_its_template_and_gives_up_its_cache(http):
    http.put("/v1/tensors/t0-c", json={"tensor": [0]})
    template = GROW
    for turn in range(1, 5):
        parameters = {"last": f"t{turn - 1}", "next": f"t{turn}", "from": turn - 1}
        body = {"template": template, "inputs": {"new": [turn]}, "parameters": parameters}
        reply = http.post("/v1/calls", json=body).json()
        assert reply["outputs"]["tail"]["data"] == [turn - 1, turn]
        template = reply["template"]
    assert http.get("/v1/tensors/t4-c").json()["tensor"]["data"] == [0, 1, 2, 3, 4]
    assert http.post("/v1/calls", json=body).json()["missing"] == ["t3-c"]


def test_a_server_plans_a_growing_loops_next_lengths_between_its_calls(monkeypatch):
    replayed, replay = [], ShapeEnv.replay
    monkeypatch.setattr(plan_cache, "QUICK_SECONDS", math.inf)
    monkeypatch.setattr(ShapeEnv, "replay", lambda env, ns: replayed.append(ns) or replay(env, ns))
    with serving() as http:
        for length in range(3, 10):
            body = {"template": ROLL, "inputs": {"x": [*range(length)]}, "parameters": {"n": 1}}
            rolled = http.post("/v1/calls", json=body).json()["outputs"]["y"]["data"]
            assert rolled == [length - 1, *range(length - 1)]
        http.get("/healthz")
        assert replayed == [(length,) for length in range(5, 11)]


def test_a_name_follows_from_the_content_and_means_nothing_to_another_key(http):
    name = roll(http)["template"]
    assert roll(http, n=2)["template"] == name != roll(http, ROLL | {"fetch": ["x"]})["template"]
    assert roll(http, name, 2)["outputs"]["y"]["data"] == [2, 3, 1]
    other = {"Authorization": "Bearer second"}
    assert roll(http, name, headers=other)["code"] == "template_not_found"


def test_templates_count_against_a_bound_for_each_key(monkeypatch):
    monkeypatch.setattr(pipeline, "TABLE_BYTES", calls.TABLE_BYTES >> 11)
    http = serving()
    other = {"Authorization": "Bearer second"}
    theirs = roll(http, headers=other)["template"]
    names = [roll(http, ROLL | {"keep": {"y": f"y{n}"}})["template"] for n in range(20)]
    assert roll(http, names[0])["code"] == "template_not_found"
    assert "outputs" in roll(http, names[-1])
    assert "outputs" in roll(http, theirs, headers=other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"template": None}, "template: expected an object or a name"),
        ({"parameters": {}}, "parameters.n: expected an integer, got null"),
        ({"parameters": {"n": "1"}}, "parameters.n: expected an integer"),
        ({"parameters": {"n": 1, "m": 2}}, "unknown parameter 'm'"),
        ({"template": ROLL | {"inputs": {"x": [1]}}}, "give data and numbers with each call"),
        ({"template": ROLL | {"keep": {"y": "{n}"}}}, "parameters.n: expected 1 to 64 of"),
        ({"template": ROLL | {"keep": {"y": "a{n}"}}}, "is no tensor ID"),
        ({"template": ROLL | {"donate": ["x"]}}, "donate: 'x' is no input from the store"),
        ({"template": ROLL | {"release": []}}, "template: unknown field 'release'"),
        (
            {"template": {"steps": [{"op": "sum", "args": ["x"], "attrs": {"axis": "{n}"}}]}},
            "steps[0] (sum)",
        ),
    ],
)
def test_a_bad_call_is_refused_by_name(http, change, message):
    body = {"template": ROLL, "inputs": {"x": [1, 2, 3]}, "parameters": {"n": 1}} | change
    reply = http.post("/v1/calls", json=body)
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True), reply.text


def test_a_call_that_could_never_fit_is_refused_for_its_lengths(http):
    template = {"steps": [{"op": "arange", "attrs": {"length": "{n}"}, "out": "y"}]}
    template["keep"] = {"y": "counts"}
    name = http.post("/v1/calls", json={"template": template, "parameters": {"n": 4}}).json()
    body = {"template": name["template"], "parameters": {"n": 1 << 44}}
    assert http.post("/v1/calls", json=body).json()["limit"] == "max_memory"


def hashed(values):
    data = f"float64[{len(values)}]".encode() + np.float64(values).tobytes()
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def test_the_server_checks_a_hash_and_never_writes_over_its_tensor(http):
    id = hashed([1, 2])
    assert "the hash of" in http.put(f"/v1/tensors/{id}", json={"tensor": [1, 3]}).json()["detail"]
    assert http.put(f"/v1/tensors/{id}", json={"tensor": [1, 2]}).status_code == 204
    steps = [{"op": "add", "args": ["x", "x"], "out": "y"}]
    program = {"inputs": {"x": {"ref": id}}, "steps": steps}
    for change in {"keep": {"y": hashed([2, 4])}}, {"fetch": ["y"], "donate": ["x"]}:
        assert http.post("/v1/programs", json=program | change).status_code == 422
    assert http.get(f"/v1/tensors/{id}").json()["tensor"]["data"] == [1, 2]
    theirs = http.get(f"/v1/tensors/{id}", headers={"Authorization": "Bearer second"})
    assert theirs.status_code == 404


def test_a_released_hashed_upload_stays_but_is_the_first_to_be_evicted():
    values = list(range(1000))
    http = serving(store_size=20_000)
    for id in "older", hashed(values):
        http.put(f"/v1/tensors/{id}", json={"tensor": values})
    for _ in range(2):
        assert http.get(f"/v1/tensors/{hashed(values)}").status_code == 200
        http.delete(f"/v1/tensors/{hashed(values)}")
    http.put("/v1/tensors/newer", json={"tensor": values})
    found = [http.get(f"/v1/tensors/{id}").status_code for id in ("older", hashed(values))]
    assert found == [200, 404]
