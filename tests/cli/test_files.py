"""The files that `opwire run` reads and writes."""

import io
import json
import os
import pickle
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from opwire_cli import app

TABLE = [[1.5, -2], [0.25, 4000]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, input=None):
    return CliRunner().invoke(app, ["run", *words], input, catch_exceptions=False)


def result(*words, input=None):
    done = run(*words, "--json", input=input)
    assert done.exit_code == 0, done.stderr
    out = json.loads(done.stdout)["out"]
    return out["dtype"], np.reshape(out["data"], out["shape"]).tolist()


@pytest.mark.parametrize("suffix", [".npy", ".NPZ", ".safetensors", ".json", ".dat"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "int64", "bool", "complex64"])
def test_what_is_written_reads_back_whole_by_name_and_from_standard_input(suffix, dtype):
    np.save("x.npy", np.array([[1, 0, 2**62 + 1]]).astype(dtype))
    expected = run("detach", "x.npy", "--json").stdout
    assert run("detach", "x.npy", "-o", f"y{suffix}").exit_code == 0
    assert run("detach", f"y{suffix}", "--json").stdout == expected
    assert run("detach", "-", "--json", input=Path(f"y{suffix}").read_bytes()).stdout == expected


def test_a_column_major_result_keeps_its_values_in_safetensors():
    np.save("x.npy", np.asfortranarray(TABLE))
    run("detach", "x.npy", "-o", "y.safetensors")
    assert safetensors.numpy.load_file("y.safetensors")["out"].tolist() == TABLE


def test_the_extension_picks_the_format():
    for name in "y.csv", "y.tsv", "y.safetensors", "y.other":
        run("detach", str(TABLE), "-o", name)
    assert Path("y.csv").read_bytes() == b"1.5,-2.0\n0.25,4000.0\n"
    assert Path("y.tsv").read_bytes() == b"1.5\t-2.0\n0.25\t4000.0\n"
    assert safetensors.numpy.load_file("y.safetensors")["out"].tolist() == TABLE
    assert np.load("y.other").tolist() == TABLE
    assert np.load(io.BytesIO(run("detach", str(TABLE), "-o", "-").stdout_bytes)).tolist() == TABLE
    assert "two axes at most" in run("detach", "[[[1]]]", "-o", "y.csv").stderr


@pytest.mark.parametrize("literal", ["[0.1, nan, -inf]", "[9007199254740993, 1]", "[1-2j, 3j]"])
def test_a_written_csv_loses_nothing(literal):
    run("detach", literal, "-o", "y.csv")
    assert run("detach", "y.csv", "--json").stdout == run("detach", literal, "--json").stdout


@pytest.mark.parametrize("name", ["y.csv", "y.json", "y.safetensors"])
def test_npy_under_another_name_is_npy(name):
    with open(name, "wb") as file:
        np.save(file, np.float32(TABLE))
    assert result("detach", name) == ("float32", TABLE)


@pytest.mark.parametrize("name", ["g.npz", "g.safetensors", "a:b.json"])
def test_a_name_picks_among_several_arrays(name):
    run("divide", "[1.0]", "[2.0]", "--grad", "-o", name)
    assert result("divide", f"{name}:x", f"{name}:y") == ("float64", [-2])
    assert result("divide", "-:x", "f32:-:y", input=Path(name).read_bytes()) == ("float64", [-2])
    assert "FILE:NAME; expected one of 'x', 'y'" in run("sgn", name).stderr
    assert f"{name} holds no 'z'" in run("sgn", f"{name}:z").stderr


def test_a_pipe_is_read():
    os.mkfifo("pipe")
    printed = run("detach", "[3.0]", "--json").stdout.encode("utf-16")  # as PowerShell saves it
    threading.Thread(target=Path("pipe").write_bytes, args=(printed,), daemon=True).start()
    assert result("multiply", "pipe", "pipe:out") == ("float64", [9])
    assert result("detach", "-:out", input=printed) == ("float64", [3])


def test_a_prefix_converts_a_file_by_value():
    np.save("x.npy", np.uint16([40000]))
    assert result("detach", "int32:x.npy") == ("int32", [40000])
    assert "40000 does not fit int16" in run("detach", "int16:x.npy").stderr
    assert "name a dtype" in run("detach", "x.npy").stderr


def test_nothing_is_unpickled():
    class Loud:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.savez("x.npz", x=np.array([Loud()]))
    Path("x.pt").write_bytes(pickle.dumps(Loud()))
    assert [run("sgn", name).exit_code for name in ("x.npz", "x.pt")] == [1, 1]
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    "saved",
    [
        b"1.5,-2\n0.25,4000",
        b"\xef\xbb\xbfa,b\r\n1.5,-2\r\n\r\n0.25,4000\r\n\r\n",
        b"H\xf6he;\xc4ra\r1,5;-2\r0,25;4000\r",
        "a\tb\n1.5\t\N{MINUS SIGN}2\n0.25\t4E+03\n".encode("utf-16"),
        b'sep=,\nMy table,,\n"a; b",c,\n"1,5", -2,\n"0,25",4000,\n',
        b"col1,col2\n1.5,-2\n0.25,4000\n",
        b"'a, b','c'\n1.5,-2\n0.25,4000\n",
        b"Sales in 2024\nSensor 1,Sensor 2\n1.5,-2\n0.25,4000\n",
        b"# 2024 5\n# run\n1.5 -2\n0.25 4000\n# the end, 2 rows\n# 7 8\n",
        b"# a b\n 1.5e+00  -2.0e+00\n 2.5e-01   4.0e+03\n",
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it_reads_as_a_clean_one(saved):
    Path("x.csv").write_bytes(saved)
    assert result("detach", "x.csv") == result("detach", "-", input=saved) == ("float64", TABLE)


@pytest.mark.parametrize(
    ("saved", "words", "expected"),
    [
        ('rate\n2.0\n""\n3.0', ["x.csv"], [2, np.nan, 3]),
        ('""\n2.0\n\n \n""\n', ["x.csv"], [np.nan, 2, np.nan]),
        ("a,b\n,2\n3,\n", ["x.csv"], [[np.nan, 2], [3, np.nan]]),
        ("a,b\n1.0,2.0\n,\n3.0,4.0\n", ["x.csv"], [[1, 2], [np.nan] * 2, [3, 4]]),
        ("1\t\n\t\n3\t4\n", ["x.csv"], [[1, np.nan], [np.nan] * 2, [3, 4]]),
        ("Title;\n;\na;b\n1;2\n;\n3;4\n", ["x.csv:b"], [2, np.nan, 4]),
        ("a\tb\n1\t2\n3\t\n", ["x.csv:b"], [2, np.nan]),
        ("Report 7\nrate\n3\n4", ["x.csv"], [3, 4]),
        ("Report\n\nSensor 1\n3\n4", ["x.csv"], [3, 4]),
        ("Report\nSensor 1\n3\n4", ["x.csv", "--header"], [3, 4]),
        ("0,1\n1.5,2.5\n", ["x.csv", "--header"], [1.5, 2.5]),
        ("0,1\n1.5,2.5\n", ["x.csv", "--no-header"], [[0, 1], [1.5, 2.5]]),
        (",0,1\n0,1.5,2.5\n", ["x.csv:0,1"], [1.5, 2.5]),
        ("0,1\n2,3.5\n", ["x.csv"], [[0, 1], [2, 3.5]]),
        ("'a','b c'\n1,2\n", ["x.csv:b c"], 2),
        ("# a,b\n1,2\n# end\n", ["x.csv:b"], 2),
    ],
)
def test_no_number_is_dropped_or_invented(saved, words, expected):
    Path("x.csv").write_text(saved)
    assert run("detach", *words, "-o", "y.npy").stderr == ""
    np.testing.assert_array_equal(np.load("y.npy"), np.float64(expected), strict=True)


@pytest.mark.parametrize("words", [["detach", "int32:x.csv"], ["gather", "[1,2,3]", "x.csv"]])
def test_an_empty_cell_is_no_integer(words):
    Path("x.csv").write_text('n\n1\n""\n0\n')
    assert "line 3, column 'n': an integer can't be empty" in run(*words).stderr


def test_headings_pick_columns():
    Path("x.csv").write_text(",name,a,b\n0,Ann,1.5,-2\n1,Bo,0.25,4000\n")
    assert result("detach", "x.csv:a,b") == ("float64", TABLE)
    assert result("detach", "int16:x.csv:b") == ("int16", [-2, 4000])


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("1,2\n3\n", "line 2: ['3'] has too few cells"),
        ("a,b\n,\n3,4\n", "line 2: this may be an empty line or a row of NaN"),
        (",\n3,4\n", "line 1: this may be an empty line or a row of NaN"),
        ("a,b\n3,4\n,\n,\n", "line 3: this may be an empty line or a row of NaN"),
        ("rate\nabout 2\n3\n4", "line 2, column 'rate': 'about 2' is not"),
        ("about 2\n3\n4", "line 1, column 1: 'about 2' is not"),
        ("rate\nunknown\n3\n4", "line 2, column 'rate': 'unknown' is not"),
        ("rate\nn.a.\n3\n4", "line 2, column 'rate': 'n.a.' is not"),
        ("rate\nNot measured\n3\n4", "line 2, column 'rate': 'Not measured' is not"),
        ("rate\nmaybe 2\n3\n4", "line 2: 'maybe 2' may be a value"),
        ("a,b\nsay 1,or 2\n3,4", "line 2: 'say 1, or 2' may be a value"),
        ("0,1,2\n1.5,,1e-05\n", "line 1: these may be pandas's names"),
        ("0\n1.5\n2.5\n", "line 1: these may be pandas's names"),
        (",0,1\n0,1.5,2.5\n", "line 1: these may be pandas's names"),
        ("N/A\n1\n", "line 1, column 1: 'N/A' is not a plain number"),
        ("1\n(2)\n", "line 2, column 1: '(2)' is not"),
        ("$5\n1\n", "line 1, column 1: '$5' is not"),
        ("a,b\n1,2\nTotal,2\n", "line 3, column 'a': 'Total' is not"),
        ("a\n1,5\n2,5\n", "line 2: it has more cells than the heading"),
        (",a\n0,1.5\n", "may be an index"),
        ('"1,234",5\n', "'1,234' is not a plain number; save it with a decimal point"),
        ("1.234;5\n", "'1.234' may have a thousands separator"),
        ("1 234\n5 678\n", "'1 234' may have a thousands separator"),
        ("a,b\n", "has no rows of numbers"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused_with_the_cause(saved, cause):
    Path("x.csv").write_text(saved)
    assert cause in run("detach", "x.csv").stderr
