"""The Open Inference Protocol, through Triton's own client and by hand."""

import gzip
import json
import zlib

import httpx
import ml_dtypes
import numpy as np
import pytest

import opwire
from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.examples import usual_dtypes
from opwire_core.ops import OPS
from opwire_core.wire import json_tensors
from opwire_service.api.v2.models import DATATYPES, MODELS
from tests.callers import Caller, eventually, metric
from tests.servers import Server

triton = pytest.importorskip("tritonclient.http", reason="tritonclient[http] is not installed")


@pytest.fixture
def remote(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def infer(client, model, binary=True, outputs=None, parameters=None, options=None, **arrays):
    inputs = [
        triton.InferInput(name, x.shape, triton.np_to_triton_dtype(x.dtype)).set_data_from_numpy(
            x, binary or x.dtype == ml_dtypes.bfloat16
        )
        for name, x in arrays.items()
    ]
    asked = outputs and [triton.InferRequestedOutput(name, binary) for name in outputs]
    result = client.infer(model, inputs, outputs=asked, parameters=parameters, **options or {})
    return {out["name"]: result.as_numpy(out["name"]) for out in result.get_response()["outputs"]}


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape)
        np.testing.assert_array_equal(got[name].astype("f8"), array.astype("f8"))


def test_health_and_metadata(remote):
    assert remote.is_server_live()
    assert remote.is_server_ready()
    assert "binary_tensor_data" in remote.get_server_metadata()["extensions"]
    assert remote.is_model_ready("pow_backward", "1")
    assert not remote.is_model_ready("pow", "2")
    assert not remote.is_model_ready("nothing")
    metadata = remote.get_model_metadata("pow_backward")
    assert [each["name"] for each in metadata["inputs"]] == ["x", "y", "grad_out"]
    assert [each["name"] for each in metadata["outputs"]] == ["grad_x", "grad_y"]


def is_real(name):
    """Triton's client has no complex dtypes."""
    return set(usual_dtypes(MODELS[name].op).values()) <= set(dtypes.REAL)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("name", list(filter(is_real, MODELS)))
def test_every_model_agrees_with_the_client(server, remote, name, binary):
    model = MODELS[name]
    example = json_tensors.decode(json.dumps(model.op.example).encode(), model.op)
    usual = usual_dtypes(model.op)
    operands = {
        operand: convert(np.asarray(example.pop(operand)), dtype)
        for operand, dtype in usual.items()
        if operand != "out"
    }
    attrs = example
    parameters = {
        key: ",".join(map(str, value)) if isinstance(value, list) else value
        for key, value in attrs.items()
    }
    with opwire.Client(server.url) as client:
        if model.backward:
            grads = client.backward(model.op.name, *operands.values(), **attrs)
            expected = {f"grad_{operand}": grad for operand, grad in grads.items()}
        else:
            expected = {"out": client.run(name, *operands.values(), **attrs)}
    described = {each["name"]: each for each in remote.get_model_metadata(name)["outputs"]}
    assert_same(infer(remote, name, binary, list(described), parameters, **operands), expected)
    assert {output: each["datatype"] for output, each in described.items()} == {
        output: DATATYPES[dtypes.from_numpy(array.dtype)] for output, array in expected.items()
    }
    assert set(OPS) <= set(MODELS)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", dtypes.REAL, ids=str)
def test_every_dtype_and_shape_that_the_client_can_send_comes_back(remote, dtype, shape, binary):
    x = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype.numpy).reshape(shape)
    got = infer(remote, "roll", binary, ["out"], {"shifts": 1}, x=x)
    assert_same(got, {"out": np.roll(x, 1)})
    assert DATATYPES[dtype] == triton.np_to_triton_dtype(dtype.numpy)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_non_finite_values_cross_in_json(remote, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 0.1], dtype)
    assert_same(infer(remote, "detach", False, ["out"], x=x), {"out": x})


@pytest.mark.parametrize("text", ["1,2", "1, 2", "[1, 2]", "(1,2)", " 1 2 "])
def test_a_list_attribute_is_text(remote, text):
    x = np.arange(12).reshape(3, 4)
    got = infer(remote, "roll", parameters={"shifts": text, "axis": "0,-1"}, x=x)
    assert_same(got, {"out": np.roll(x, (1, 2), (0, 1))})


def test_the_outputs_asked_for_choose_the_gradients_and_their_order(remote):
    x, y = np.float32([2]), np.float32([3])
    got = infer(remote, "pow_backward", outputs=["out", "grad_x"], x=x, y=y, grad_out=x)
    assert_same(got, {"out": np.float32([8]), "grad_x": np.float32([24])})
    assert list(infer(remote, "pow_backward", x=x, y=y.astype(np.int32))) == ["grad_x"]


def test_tritons_own_parameters_are_ignored_and_the_id_comes_back(remote):
    x = triton.InferInput("x", [2], "INT32").set_data_from_numpy(np.int32([2, 3]))
    options = {"request_id": "é\n", "sequence_id": 7, "priority": 1, "timeout": 5}
    result = remote.infer("cumprod", [x], "1", parameters={"reverse": True}, **options)
    assert (result.get_response()["id"], result.as_numpy("out").tolist()) == ("é\n", [6, 3])


def test_the_callers_own_parameters_are_ignored(remote):
    parameters = {"my_custom_parameter": 42, "team": "a", "trace": True, "dim": 0}
    assert infer(remote, "cumprod", parameters=parameters, x=np.int32([2, 3]))["out"][1] == 6


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_compressed_request_is_inflated(remote, rng, algorithm, binary):
    options = {f"{side}_compression_algorithm": algorithm for side in ("request", "response")}
    for x in np.ones(1), np.zeros(100_000), rng.random(100_000):
        assert_same(infer(remote, "detach", binary, options=options, x=x), {"out": x})


TEXT = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]})
ZIPPED = gzip.compress(TEXT.encode(), mtime=0)  # The bytes go into the IDs of tests.


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        (
            "GZIP",
            gzip.compress(TEXT[:9].encode(), mtime=0) + gzip.compress(TEXT[9:].encode(), mtime=0),
            200,
        ),
        ("gzip", ZIPPED[:-1], 400),
        ("gzip", ZIPPED[:-8] + bytes(8), 400),
        ("gzip", ZIPPED + b"more", 400),
        ("gzip", b"", 400),
        ("deflate", TEXT.encode(), 400),
        ("br", TEXT.encode(), 400),
    ],
)
def test_a_compressed_stream_must_be_whole(http, encoding, body, status):
    reply = http.post("/v2/models/sgn/infer", content=body, headers={"Content-Encoding": encoding})
    assert reply.status_code == status


def test_a_body_is_refused_as_it_inflates_past_a_limit_before_its_end_is_sent():
    start = zlib.compress(b" " * (32 << 20))[:-100]
    with (
        Server("--max-body=2MiB") as server,
        Caller(
            server, "/v2/models/sgn/infer", 1 << 20, start, Content_Encoding="deflate"
        ) as caller,
    ):
        assert caller.reply().status_code == 413


def test_not_ready_is_a_4xx():
    with (
        Server() as server,
        Caller(server, "/v1/ops/sgn", 100),
        httpx.Client(base_url=server.url) as http,
    ):
        eventually(lambda: metric(http, "requests_in_flight") == 1)
        server.process.terminate()
        eventually(lambda: http.get("/readyz").status_code == 503)
        for path in "/v2/health/ready", "/v2/models/sgn/ready":
            reply = http.get(path)
            assert (reply.status_code, reply.json()["ready"]) == (400, False)
        assert http.get("/v2/health/live").status_code == 200


def test_json_and_binary_inputs_mix(remote):
    x = triton.InferInput("x", [2], "FP64").set_data_from_numpy(np.float64([4, 9]), False)
    y = triton.InferInput("y", [], "FP16").set_data_from_numpy(np.array(2, np.float16))
    assert remote.infer("divide", [y, x]).as_numpy("out").tolist() == [2, 4.5]


@pytest.mark.parametrize(
    ("model", "more", "status", "words"),
    [
        ("cumprodd", {}, "404", "did you mean 'cumprod'"),
        ("sgn", {"x": np.int32([1])}, "400", "int32"),
        ("sgn", {"x": np.uint32([1])}, "400", "x: unknown dtype 'UINT32'"),
        ("divide", {}, "400", "y: this operand is required"),
        ("sgn", {"input": np.ones(1)}, "400", "unknown name 'input'"),
        ("sgn", {"outputs": ["output"]}, "400", "did you mean 'out'"),
        ("cumprod", {"parameters": {"dims": 0}}, "400", "did you mean 'dim'"),
        ("roll", {"parameters": {"shifts": "1;2"}}, "400", "shifts: expected an integer"),
        ("sum", {"parameters": {"dim": 0}}, "400", "unknown field 'dim'"),
    ],
)
def test_an_error_reaches_the_client_with_its_cause(remote, model, more, status, words):
    with pytest.raises(triton.InferenceServerException) as caught:
        infer(remote, model, **{"x": np.ones(1), **more})
    assert (caught.value.status(), words in caught.value.message()) == (status, True)
    assert infer(remote, "sgn", x=np.float32([-3]))["out"] == -1


BINARY = {"name": "x", "datatype": "FP32", "shape": [1], "parameters": {"binary_data_size": 4}}


@pytest.mark.parametrize(
    ("document", "data", "length"),
    [
        ({"inputs": [BINARY]}, bytes(3), None),
        ({"inputs": [BINARY]}, bytes(5), None),
        ({"inputs": [BINARY]}, bytes(4), "9999"),
        ({"inputs": [BINARY]}, bytes(4), "-1"),
        ({"inputs": [{**BINARY, "shape": [2]}]}, bytes(4), None),
        ({"inputs": [BINARY, BINARY]}, bytes(8), None),
        ({"inputs": [{"name": ["x"]}]}, b"", None),
        ({"inputs": {}}, b"", None),
        ({"inputs": [], "parameters": {"x": {"ref": "w"}}}, b"", None),
        ({"inputs": [], "parameters": 1}, b"", None),
        ({"inputs": [], "id": 1}, b"", None),
    ],
)
def test_a_broken_request_gets_the_protocols_error(http, document, data, length):
    text = json.dumps(document).encode()
    headers = {"Inference-Header-Content-Length": length or str(len(text))}
    reply = http.post("/v2/models/sgn/infer", content=text + data, headers=headers)
    assert (reply.status_code, list(reply.json())) == (400, ["error"])


def test_keys_and_limits_apply():
    key = {"headers": {"Authorization": "Bearer sesame"}}
    with (
        Server("--api-key", "sesame", "--max-body", "1MiB") as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
    ):
        assert client.is_server_ready()
        assert infer(client, "sgn", options=key, x=np.float32([-3]))["out"] == -1
        with pytest.raises(triton.InferenceServerException, match=r"401.*needs a key"):
            infer(client, "sgn", x=np.ones(1))
        with pytest.raises(triton.InferenceServerException, match=r"413.*max_body"):
            infer(client, "sgn", options=key, x=np.ones(1 << 20))
        for binary in True, False:
            fresh = {"Authorization": "Bearer sesame"}  # Triton's client adds to the dict
            zipped = {"headers": fresh, "request_compression_algorithm": "gzip"}
            with pytest.raises(triton.InferenceServerException, match=r"413.*max_body"):
                infer(client, "sgn", binary, options=zipped, x=np.ones(1 << 19))


def test_a_models_configuration_agrees_with_its_metadata(remote):
    config = remote.get_model_config("pow_backward", "1")
    assert config["max_batch_size"] == 0
    assert config["input"][2] == {
        "name": "grad_out",
        "data_type": "TYPE_FP32",
        "dims": [-1],
        "optional": True,
    }
    for name in MODELS:
        config, metadata = remote.get_model_config(name), remote.get_model_metadata(name)
        for side in "input", "output":
            assert [x["name"] for x in config[side]] == [x["name"] for x in metadata[f"{side}s"]]


def test_an_empty_binary_tensor_as_kserves_client_sends_it(http):
    x = {"name": "x", "shape": [0, 3], "datatype": "FP32", "data": None}
    request = {"inputs": [{**x, "parameters": {"binary_data_size": 0}}]}
    (out,) = http.post("/v2/models/sgn/infer", json=request).json()["outputs"]
    assert (out["shape"], out["data"]) == ([0, 3], [])
