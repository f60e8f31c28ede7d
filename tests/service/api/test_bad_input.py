"""Each fault gets a problem document that names its cause, and the server goes on."""

import gzip
import json
import socket
import struct
import subprocess
import sys

import pytest

from opwire_core.wire import FRAME, PROBLEM
from tests.servers import clean_environment
from tests.service.api.test_routes import frame

STATUS = {"malformed_request": 400, "unknown_op": 404, "not_found": 404, "limit_exceeded": 413}


def assert_problem(reply, code, words):
    problem = reply.json()
    assert (problem["code"], reply.headers["content-type"]) == (code, PROBLEM), problem
    assert problem["status"] == reply.status_code == STATUS.get(code, 422)
    assert words in problem["detail"]
    assert len(problem["detail"]) < 600
    assert ("limit" in problem) == (code == "limit_exceeded")


def tensor(dtype, data, **more):
    return {"dtype": dtype, "data": data, **more}


def nested(depth):
    return "[" * depth + "1" + "]" * depth


@pytest.mark.parametrize(
    ("x", "code", "words"),
    [
        ([[1, 2], [3]], "invalid_shape", "x: the lists are ragged"),
        ([1, [2]], "invalid_shape", "x: the lists are ragged"),
        ([[1], 2], "invalid_shape", "x: the lists are ragged"),
        ([1, None], "invalid_argument", 'element 1: expected a number, "NaN"'),
        (None, "invalid_argument", 'send "NaN"'),
        ([True], "invalid_argument", '"dtype": "bool"'),
        (["1,5"], "invalid_argument", "got '1,5'"),
        ("x" * 9999, "invalid_argument", "x: expected a number"),
        ([2**53 + 1], "overflow", "int64"),
        ([float("nan"), 2**53 + 1], "overflow", "element 1"),
        ([10**400], "overflow", "element 0"),
        (2**53 + 1, "overflow", "'x' is a bare integer"),
        (tensor("int8", [1, 300]), "overflow", "x: element 1: 300 does not fit int8"),
        (tensor("uint8", [-1]), "overflow", "0 to 255"),
        (tensor("int64", [str(2**63)]), "overflow", "does not fit int64"),
        (tensor("bool", [2]), "overflow", "does not fit bool"),
        (tensor("float16", [70000]), "overflow", "too large for float16"),
        (tensor("int32", [1.5]), "invalid_argument", "x: element 0: expected an integer"),
        (tensor("int32", ["NaN"]), "invalid_argument", "expected an integer"),
        (tensor("int64", [1e18]), "invalid_argument", "lost digits"),
        (tensor("complex64", [1, 2, 3]), "invalid_shape", "[re, im]"),
        (tensor("float32", [1, 2, 3], shape=[2, 2]), "invalid_shape", "x: shape is [2, 2]"),
        (tensor("float32", [[1, 2, 3]] * 2, shape=[3, 2]), "invalid_shape", "shape [2, 3]"),
        (tensor("float32", [], shape=[3]), "invalid_shape", "x: shape is [3]"),
        (tensor("float32", [], shape=[-1]), "invalid_shape", "x: shape"),
        (tensor("float32", [], shape=[0, 2**62]), "limit_exceeded", "max_elements"),
        (tensor("float32", [1], shape=[1] * 33), "limit_exceeded", "max_rank"),
        (json.loads(nested(33)), "limit_exceeded", "max_rank"),
        (tensor("flaot32", [1]), "invalid_dtype", "did you mean 'float32'"),
        (tensor(["float32"], [1]), "invalid_dtype", "unknown dtype"),
        (tensor("float32", [1], shap=[1]), "invalid_argument", "did you mean 'shape'"),
        ({"data": [1]}, "invalid_argument", "x: dtype"),
        ({"dtype": "f32", "shape": [], "offset": 0}, "invalid_argument", "only a frame"),
        ({"ref": "a/b"}, "invalid_argument", "x: 'a/b' is no tensor ID"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_tensor(http, x, code, words):
    assert_problem(http.post("/v1/ops/abs", content=json.dumps({"x": x})), code, words)


@pytest.mark.parametrize(
    ("route", "body", "code", "words"),
    [
        ("ops/divide", '{"x": [4, 9], "y"', "malformed_request", "line 1 column 17"),
        ("ops/divide", "", "malformed_request", "JSON"),
        ("ops/divide", "[1]", "malformed_request", "object"),
        ("ops/divide", b'{"\xff": 1}', "malformed_request", "UTF-8"),
        ("ops/divide", '{"x": 1, "y": 2, "y": 3}', "malformed_request", "duplicate"),
        ("ops/divide", f'{{"x": {nested(5000)}}}', "limit_exceeded", "max_nesting"),
        ("ops/divied", {}, "unknown_op", "did you mean 'divide'"),
        ("op/divide", {}, "not_found", "/v1/op/divide"),
        ("ops/divide", {"x": [1]}, "invalid_argument", "y: this operand is required"),
        ("ops/divide", {"x": 1, "y": 1, "rounding": 1}, "invalid_argument", "'rounding_mode'?"),
        ("ops/divide", {"x": 1, "y": 1, "rounding_mode": []}, "invalid_argument", "'floor'"),
        ("ops/divide", {"x": [1, 2], "y": [1, 2, 3]}, "invalid_shape", "[2] and [3]"),
        ("ops/divide", {"x": 1, "y": 1, "device": "cuda:99"}, "device_unavailable", "cuda:99"),
        ("ops/divide", {"x": 1, "y": 1, "device": "tpu"}, "invalid_argument", "device: got"),
        ("ops/add", {"x": tensor("int8", [1]), "y": 300}, "overflow", "300 does not fit int8"),
        ("ops/add", {"x": [1], "y": 10**400}, "overflow", "too large"),
        ("ops/cumprod", {"x": [1], "dim": 1}, "invalid_argument", "dim: 1 is out of range"),
        ("ops/cumprod", {"x": [1], "dim": True}, "invalid_argument", "dim: expected an integer"),
        ("ops/cumprod", {"x": [1], "reverse": "no"}, "invalid_argument", "reverse: expected"),
        ("ops/roll", {"x": [1]}, "invalid_argument", "shifts: this attribute is required"),
        ("ops/roll", {"x": [1], "shifts": 1, "axis": -2}, "invalid_argument", "axis: -2"),
        ("ops/roll", {"x": [1], "shifts": [1] * 999}, "limit_exceeded", "shifts: 999"),
        ("ops/reshape", {"x": [], "shape": [0, 2**60]}, "limit_exceeded", "max_elements"),
        ("ops/reshape", {"x": [1], "shape": [1] * 99}, "limit_exceeded", "max_rank"),
        ("ops/sgn/backward", {"x": [1], "wrt": ["y"]}, "invalid_argument", "wrt: 'y'"),
        ("ops/sgn/backward", {"x": [1], "grad_out": [1, 2]}, "invalid_shape", "'grad_out'"),
        ("ops/pow/backward", {"x": [1], "y": 2, "wrt": ["y"]}, "invalid_dtype", "bare number"),
        ("ops/abs/backward", {"x": tensor("int8", [1])}, "invalid_dtype", "x is int8"),
        ("programs", {"steps": []}, "invalid_argument", "fetch: expected a list"),
        ("programs", {"fetch": ["a"]}, "invalid_argument", "'a' is neither"),
        ("programs", {"inputs": [1], "fetch": []}, "invalid_argument", "inputs: expected"),
        ("programs", {"inputs": {"a\n": [None]}}, "invalid_argument", r"'inputs.a\n'"),
        ("programs", {"steps": [0] * 20_000, "fetch": []}, "limit_exceeded", "max_steps"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request(http, route, body, code, words):
    content = json.dumps(body) if isinstance(body, dict) else body
    assert_problem(http.post(f"/v1/{route}", content=content), code, words)


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ({"op": "exp", "args": ["b"], "out": "b"}, "invalid_argument", "steps[0] (exp): 'b'"),
        ({"op": "exp", "args": ["x"], "out": "x"}, "invalid_argument", "assigned twice"),
        ({"op": "exp", "args": ["x", "x"], "out": "b"}, "invalid_argument", "args: got 2"),
        ({"op": "exp", "args": [2], "out": "b"}, "invalid_argument", "args: expected a name"),
        ({"op": "exp", "args": ["x"]}, "invalid_argument", "out: expected a name"),
        ({"op": "expp", "args": ["x"], "out": "b"}, "unknown_op", "steps[0]: unknown op"),
        ({"op": "grad", "args": ["x"], "out": "b"}, "invalid_argument", "args: got 1"),
        ({"op": "sum", "args": ["x"], "attrs": {"axes": 0}}, "invalid_argument", "'axis'?"),
        ("exp", "invalid_argument", "steps[0]: expected an object"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_step(http, step, code, words):
    program = {"inputs": {"x": [1]}, "steps": [step], "fetch": ["x"]}
    assert_problem(http.post("/v1/programs", json=program), code, words)


def placed(offset, count=2, dtype="uint8"):
    return {"dtype": dtype, "shape": [count], "offset": offset}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\x01\x02",
        struct.pack("<Q", 99) + b"{}",
        b'{"x": [1], "y": 2}',
        frame({"x": placed(0), "y": 2}, bytes(1)),
        frame({"x": placed(0), "y": 2}, bytes(3)),
        frame({"x": placed(1), "y": 2}, bytes(3)),
        frame({"x": placed(0), "y": placed(1)}, bytes(3)),
        frame({"x": placed(0), "y": placed(0)}, bytes(4)),
        frame({"x": placed(-2), "y": 2}, bytes(2)),
        frame({"x": placed(10**4300 - 1), "y": 2}, bytes(2)),
        frame({"x": placed("0"), "y": 2}, bytes(2)),
        frame({"x": placed(0, dtype="bool"), "y": 2}, b"\x01\x02"),
    ],
    ids=range(13),
)
def test_a_frame_that_breaks_its_layout(http, body, chunked):
    content = iter([body]) if chunked else body
    reply = http.post("/v1/ops/add", content=content, headers={"Content-Type": FRAME})
    assert_problem(reply, "malformed_request", "")


def test_a_vast_broadcast_is_refused_before_its_data_is_even_sent(server):
    x, y = (
        {"dtype": "float32", "shape": [10**6, 1], "offset": 0},
        {"dtype": "float32", "shape": [1, 10**6], "offset": 4 * 10**6},
    )
    header = frame({"x": x, "y": y})
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(
            f"POST /v1/ops/divide HTTP/1.1\r\nHost: localhost\r\nContent-Type: {FRAME}\r\n"
            f"Content-Length: {len(header) + 8 * 10**6}\r\n\r\n".encode()
            + header
        )
        reply = b""
        while not reply.endswith(b"}"):
            reply += connection.recv(4096) or pytest.fail("the connection was closed")
    assert reply.startswith(b"HTTP/1.1 413")
    assert b"max_memory" in reply


def test_the_server_goes_on_after_a_caller_leaves_in_mid_body(server, http):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            b"POST /v1/ops/sgn HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
        )
    assert http.post("/v1/ops/sgn", json={"x": -3}).json()["out"]["data"] == [-1]
    assert "Traceback" not in server.log


def test_a_wrong_method_names_the_right_one(http):
    reply = http.get("/v1/ops/divide")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    assert reply.json()["code"] == "method_not_allowed"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--max-body", "lots"], "--max-body"),
        (["--store-size", "1,5GiB"], "--store-size"),
        (["--threads", "0"], "--threads"),
        ([], "in use"),
    ],
)
def test_a_server_that_cannot_start_says_why_in_one_line(server, flags, words):
    command = [sys.executable, "-m", "opwire_cli", "serve", "--port", str(server.port), *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert done.returncode != 0
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_compressed_body_is_told_that_only_v2_takes_one(http):
    body, headers = gzip.compress(b'{"x": 1}'), {"Content-Encoding": "gzip"}
    reply = http.post("/v1/ops/sgn", content=body, headers=headers)
    assert_problem(reply, "malformed_request", "send this without gzip")
