"""`opwire run` and `opwire bench`."""

import json
import os
import socket

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from opwire_cli import app


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def opwire(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def reply(*words):
    done = opwire(*words, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("literal", "dtype", "data"),
    [
        ("[1, -2.5]", "float64", [1, -2.5]),
        (" (1,-2.5,) ", "float64", [1, -2.5]),
        ("1,-2.5", "float64", [1, -2.5]),
        ("1 \N{MINUS SIGN}2.5", "float64", [1, -2.5]),
        ("[[ 1.  -2.5]\n [ .5  1e3]]", "float64", [1, -2.5, 0.5, 1000]),
        ("[9007199254740993, -1]", "int64", [2**53 + 1, -1]),
        ("-2", "float64", [-2]),
        ("-1e-3", "float64", [-0.001]),
        ("-inf", "float64", ["-Infinity"]),
        ("[nan, NaN, -Infinity]", "float64", ["NaN", "NaN", "-Infinity"]),
        ("[true, False]", "bool", [True, False]),
        ("[1. +2.j 3.+10.j 0. -0.5j]", "complex128", [[1, 2], [3, 10], [0, -0.5]]),
        ("3 + 4j", "complex128", [[3, 4]]),
        ("[3+4j, 1]", "complex128", [[3, 4], [1, 0]]),
        ('{"dtype": "f16", "data": [1, 2]}', "float16", [1, 2]),
        ("f16:[1, 2]", "float16", [1, 2]),
        ("BFloat16:257", "bfloat16", [256]),
        ("complex64:[1, 2j]", "complex64", [[1, 0], [0, 2]]),
        ("int8:-3", "int8", [-3]),
    ],
)
def test_a_literal_is_read_as_people_type_it(literal, dtype, data):
    out = reply("run", "detach", literal)["out"]
    assert (out["dtype"], out["data"]) == (dtype, data)


@pytest.mark.parametrize(
    ("words", "data"),
    [
        ("divide [7,-7] -2 --rounding-mode floor", [-4, 3]),
        ("divide --rounding_mode=trunc [7,-7] 2", [3, -3]),
        ("cumprod --exclusive [2,3,4] --dim -1", [1, 2, 6]),
        ("cumprod [2,3,4] --exclusive False --reverse true", [24, 12, 4]),
        ("roll [[1,2],[3,4]] --shifts 1,-1 --axis [0,1]", [4, 3, 2, 1]),
        ("roll [[1,2],[3,4]] --shifts 1 1 --axis 0 1", [4, 3, 2, 1]),
        ("cumprod [[1,2],[3,4]] --axis 0", [1, 2, 3, 8]),
        ("cast [1.9] --dtype int8", [1]),
    ],
)
def test_attributes_are_options(url, words, data):
    assert reply("run", *words.split(), "--url", url)["out"]["data"] == data


def test_gradients_are_printed_as_a_table():
    printed = opwire("run", "cumprod", "[3, 0, 5]", "--grad").stdout
    assert "gradient in x" in printed
    assert "[ 1., 18.,  0.]" in printed


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i2", ">c16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", "CF")
def test_a_file_loads_in_any_order_and_byte_order(dtype, order):
    x = np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order)
    np.save("my x.npy", x)
    assert opwire("run", "add", "my x.npy", "1", "-o", "my x.npy").exit_code == 0
    saved = np.load("my x.npy").view(x.dtype.newbyteorder("="))
    assert saved.tolist() == [[2, 3, 4], [5, 6, 7]]


def test_two_gradients_are_saved_together():
    assert opwire("run", "divide", "[1.0]", "[2.0]", "--grad", "-o", "g.npz").exit_code == 0
    assert {name: grad.tolist() for name, grad in np.load("g.npz").items()} == {
        "x": [0.5],
        "y": [-0.25],
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sgn missing.npy", "missing.npy: No such file"),
        ("sgn missing", "neither a file nor a number"),
        ("sgn .", "Is a directory"),
        ("sgn pickled.npy", "pickled.npy is not a .npy file of numbers"),
        ("sgn text.npy", "text.npy is not a .npy file"),
        ("sgn cut.npy", "cut.npy is not a .npy file"),
        ("sgn [1,2", "neither a file nor a literal"),
        ("sgn __import__('os')", "neither a file nor a literal"),
        ("sgn 1,234.5", "ambiguous"),
        ("sgn 1,5", "ambiguous"),
        ("sgn 1,000,000", "ambiguous"),
        ("sgn [[1],[2,3]]", "ragged"),
        ("sgn int8:[300]", "300 does not fit int8"),
        ("sgn int8:[1.5]", "expected an integer for int8"),
        ("sgn f32:[1j]", "float32 can't hold a complex"),
        ("divide [1] 0 --rounding-mode floor", "division by zero"),
        ("sgn [1.0] --url {dead}", "no reply from http://127.0.0.1"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_output_as_it_was(folder, words, cause):
    np.save("pickled.npy", np.array([{}]))
    np.save("cut.npy", np.ones(9))
    (folder / "cut.npy").write_bytes((folder / "cut.npy").read_bytes()[:-8])
    (folder / "text.npy").write_text("1, 2, 3, 4, 5\n")
    (folder / "out.npy").write_text("precious")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        words = words.format(dead=f"127.0.0.1:{dead.getsockname()[1]}")
        done = opwire("run", *words.split(), "-o", "out.npy")
    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert cause in done.stderr
    assert (folder / "out.npy").read_text() == "precious"
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run sgn [1.0] [2.0]", "the form is: sgn X"),
        ("run sgn", "the form is: sgn X"),
        ("run sgnn [1.0]", "did you mean 'sgn'"),
        ("run cumprod [1] --dims 0", "did you mean '--dim'"),
        ("run cumprod [1] --dim", "--dim needs a value"),
        ("run cumprod [1] --dim 0 --axis 0", "another name for dim"),
        ("run roll [1]", "shifts: this attribute is required"),
        ("run divide 1 2 --rounding-mode up", "expected 'trunc' or 'floor'"),
        ("run divide [1.0] [2.0] --grad -o out.npy", "name a .npz file"),
        ("run divide [1.0] [2.0] --wrt z", "'z' is no operand"),
        ("info --url ftp://127.0.0.1", "expected one like http://"),
        ("ops sgnn", "did you mean 'sgn'"),
        ("check sgnn", "did you mean 'sgn'"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(folder, words, cause):
    done = opwire(*words.split())
    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr
    assert not list(folder.iterdir())


@pytest.mark.parametrize("command", ["", "run", "run sgn", "serve", "ops", "info"])
def test_h_is_help(command):
    done = opwire(*command.split(), "-h")
    assert (done.exit_code, "Usage" in done.stdout) == (0, True)


def test_info_and_ops_say_what_the_server_does(url, http):
    assert reply("info", "--url", url)["limits"]["max_rank"] == 32
    assert "max_rank" in opwire("info", "--url", url).stdout
    assert reply("ops", "--url", url) == http.get("/v1/ops").json()
    assert "roll X --shifts --axis" in opwire("ops", "--url", url).stdout
    assert "Leave out each" in opwire("ops", "cumprod", "--url", url).stdout


def test_bench_measures_each_size(url):
    sizes = "--size", "16", "--size", "1 KiB"
    report = reply("bench", *sizes, "--seconds", "0", "--callers", "3", "--url", url)
    assert [(each["bytes"], each["requests"]) for each in report["results"]] == [(16, 3), (1024, 3)]
    assert all(0 < each["median_ms"] <= each["p99_ms"] for each in report["results"])
    assert "requests/s" in opwire("bench", *sizes, "--seconds", "0", "--url", url).stdout


@pytest.mark.parametrize("size", ["big", "1PiB", "1,5MiB"])
def test_bench_refuses_a_bad_size_by_name(size):
    done = opwire("bench", "--size", size)
    assert done.exit_code != 0
    assert done.stderr.startswith("opwire: --size")


def test_only_a_regular_file_is_replaced(folder):
    os.mkfifo("pipe")
    assert "not a regular file" in opwire("run", "sgn", "1", "-o", "pipe").stderr
    assert (folder / "pipe").is_fifo()
