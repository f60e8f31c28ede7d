"""An op needs only its line in the table, whatever its operands, to work by every way in."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

import opwire
from opwire_cli import app
from opwire_core.limits import MAX_STEPS
from opwire_core.ops import OPS
from opwire_core.wire import FRAME, JSON
from tests.callers import frame
from tests.servers import Server
from tests.service.added_ops import ADDED

ROOT = Path(__file__).parents[2]
COMMAND = sys.executable, "-m", "tests.service.added_ops"
TERMS = {f"term{index}": np.float64([index, 1]) for index in range(12)}
CALLS = {
    "mix": ({"mask": np.int64([1, 0]), "on": np.float64([1, 2]), "off": np.float64([3, 4])}, {}),
    "total": (TERMS, {"skip": [1, 10]}),
    "count": ({}, {"text": "a, b->c", "shape": [2]}),
}
RESULTS = {"mix": [1, 4], "total": [55, 10], "count": [7, 7]}
GRADIENTS = {
    "mix": {"on": [1, 0], "off": [0, 1]},
    "total": {name: [int(name not in ("term1", "term10"))] * 2 for name in TERMS},
}


@pytest.fixture(autouse=True)
def table(monkeypatch):
    for name, op in ADDED.items():
        monkeypatch.setitem(OPS, name, op)


@pytest.fixture(scope="module")
def extended():
    with Server(command=COMMAND, cwd=ROOT) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def web(extended):
    with httpx.Client(base_url=extended.url, timeout=60, headers={"Accept": JSON}) as client:
        yield client


def in_json(op):
    operands, attrs = CALLS[op]
    return {
        name: {"dtype": x.dtype.name, "data": x.tolist()} for name, x in operands.items()
    } | attrs


def data(tensors):
    return {name: tensor["data"] for name, tensor in tensors.items()}


def by_json(web, op, route):
    return web.post(route, json=in_json(op)).raise_for_status().json()


def by_frame(web, op, route):
    operands, attrs = CALLS[op]
    body = frame(**attrs, **dict(reversed(operands.items())))
    return web.post(route, content=body, headers={"Content-Type": FRAME}).raise_for_status().json()


def by_command(web, op, route):
    operands, attrs = CALLS[op]
    words = [str(x.astype(int).tolist()) for x in operands.values()]
    for name, value in attrs.items():
        words += [f"--{name}", *(map(str, value) if isinstance(value, list) else [value])]
    words += ["--grad"] if route.endswith("backward") else []
    done = CliRunner().invoke(app, ["run", op, *words, "--json", "--url", str(web.base_url)])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


@pytest.mark.parametrize("send", [by_json, by_frame, by_command])
@pytest.mark.parametrize("op", CALLS)
def test_it_runs_forward_and_backward(web, op, send):
    assert data(send(web, op, f"/v1/ops/{op}")) == {"out": RESULTS[op]}
    if op in GRADIENTS:
        assert data(send(web, op, f"/v1/ops/{op}/backward")["grads"]) == GRADIENTS[op]


@pytest.mark.parametrize("remote", [False, True], ids=["embedded", "remote"])
@pytest.mark.parametrize("op", CALLS)
def test_the_client_runs_it_alone_and_in_a_program(extended, op, remote):
    operands, attrs = CALLS[op]
    gradients = GRADIENTS.get(op, {})
    steps = [{"op": op, "args": list(operands), "attrs": attrs, "out": "result"}]
    steps += [{"op": "grad", "args": ["result", name], "out": f"d_{name}"} for name in gradients]
    with opwire.Client(extended.url if remote else "") as client:
        outputs = client.execute(steps, operands, [step["out"] for step in steps])
        assert [x.tolist() for x in outputs.values()] == [RESULTS[op], *gradients.values()]
        assert client.run(op, *operands.values(), **attrs).tolist() == RESULTS[op]
        if gradients:
            found = client.backward(op, *map(client.put, operands.values()), **attrs)
            assert {name: x.tolist() for name, x in found.items()} == gradients


@pytest.mark.parametrize("op", CALLS)
def test_it_is_a_model_of_v2(web, op):
    operands, attrs = CALLS[op]
    request = {
        "inputs": [
            {"name": name, "datatype": x.dtype.name, "shape": x.shape, "data": x.tolist()}
            for name, x in operands.items()
        ],
        "parameters": {name: str(value).strip("[]") for name, value in attrs.items()},
    }

    def infer(model, **more):
        reply = web.post(f"/v2/models/{model}/infer", json=request | more).raise_for_status()
        return {each["name"]: each["data"] for each in reply.json()["outputs"]}

    assert infer(op) == {"out": RESULTS[op]}
    if op in GRADIENTS:
        expected = {f"grad_{name}": x for name, x in GRADIENTS[op].items()}
        assert infer(f"{op}_backward") == expected
        last, gradient = expected.popitem()
        assert infer(f"{op}_backward", outputs=[{"name": last}]) == {last: gradient}


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        ("mix", "mask INT64, on FP32, off FP32", "out FP32"),
        (
            "mix_backward",
            "mask INT64, on FP32, off FP32, grad_out FP32",
            "grad_on FP32, grad_off FP32",
        ),
        ("total", "term0 FP32, term1 FP32", "out FP32"),
        ("count", "", "out INT64"),
    ],
)
def test_its_metadata_follows_its_example(web, model, inputs, outputs):
    metadata = web.get(f"/v2/models/{model}").json()
    assert [
        ", ".join(f"{each['name']} {each['datatype']}" for each in metadata[side])
        for side in ("inputs", "outputs")
    ] == [inputs, outputs]


@pytest.mark.parametrize("op", CALLS)
def test_openapi_describes_it(web, op):
    document = web.get("/openapi.json").json()

    def fits(path, body):
        schema = document["paths"][path]["post"]["requestBody"]["content"][JSON]["schema"]
        return Draft202012Validator({**schema, "components": document["components"]}).is_valid(body)

    operands, attrs = CALLS[op]
    assert fits(f"/v1/ops/{op}", in_json(op))
    assert not fits(f"/v1/ops/{op}", in_json(op) | {"term01": 1})
    assert fits(f"/v1/ops/{op}", attrs) == (not operands)
    step = {"op": op, "attrs": attrs, "out": "result"}
    assert fits("/v1/programs", {"steps": [step | {"args": list(operands)}]})
    assert fits("/v1/programs", {"steps": [step]}) == (not operands)
    if op in GRADIENTS:
        assert fits(f"/v1/ops/{op}/backward", in_json(op) | {"wrt": list(GRADIENTS[op])})
        assert not fits(f"/v1/ops/{op}/backward", in_json(op) | {"wrt": "x"})
    else:
        assert f"/v1/ops/{op}/backward" not in document["paths"]


def test_the_list_of_ops_and_the_command_show_its_operands(web):
    listed = {op["name"]: op for op in web.get("/v1/ops").json()["ops"]}
    assert [(listed[op]["operands"], listed[op]["variadic"]) for op in CALLS] == [
        (["mask", "on", "off"], False),
        (["term"], True),
        ([], False),
    ]
    printed = subprocess.check_output([*COMMAND, "ops", *CALLS], cwd=ROOT, text=True)
    for usage in "mix MASK ON OFF", "total TERM... --skip", "count --text --shape --off":
        assert usage in printed


def test_an_op_of_no_operands_needs_no_words_and_no_args(web):
    assert json.loads(CliRunner().invoke(app, ["run", "count", "--json"]).stdout)["out"][
        "data"
    ] == [0]
    program = {"steps": [{"op": "count", "out": "n"}], "fetch": ["n"]}
    assert data(web.post("/v1/programs", json=program).json()["outputs"]) == {"n": [0]}


def test_an_attribute_may_have_the_name_of_another_ops_operand(web):
    attrs = {"text": "seven!!", "off": [1, 2]}
    for options in {"json": attrs}, {"content": frame(**attrs), "headers": {"Content-Type": FRAME}}:
        assert data(web.post("/v1/ops/count", **options).json()) == {"out": [4]}


def program(op, *args):
    return {"inputs": {"a": [1]}, "steps": [{"op": op, "args": args, "out": "b"}], "fetch": ["b"]}


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("ops/mix", {"mask": 1, "on": 1}, "off: this operand is required"),
        ("ops/mix", {"mask": 1, "on": [None], "off": 1}, "on: element 0"),
        ("ops/total", {}, "term0: this operand is required"),
        ("ops/total", {"term0": 1, "term2": 1}, "term1: this operand is required"),
        ("ops/total", {"term0": 1, "term01": 1}, "unknown field 'term01'"),
        ("ops/total", {"term": 1}, "did you mean 'term0'"),
        ("ops/total", {f"term{n}": 1 for n in range(MAX_STEPS + 1)}, "(max_steps)"),
        ("ops/total/backward", {"term0": [1], "wrt": "term1"}, "'term1' is no operand"),
        ("ops/count", {"x": [1]}, "unknown field 'x'"),
        ("ops/count/backward", {}, "no operands"),
        ("programs", program("mix", "a", "a"), "got 2, expected mask, on and off"),
        ("programs", program("total"), "got 0, expected term0, term1 and so on"),
        ("programs", program("count", "a"), "got 1, expected none"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_operands_are_named(web, route, body, words):
    reply = web.post(f"/v1/{route}", json=body)
    assert reply.is_client_error
    assert words in reply.json()["detail"]
