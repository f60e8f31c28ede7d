"""Running a line of Paddle code, in Paddle or in opwire, for its values and its gradients.

Paddle has an environment of its own, where this file is a script: it reads a pickled list of
lines and dtypes from one file, and writes their outcomes to another. It needs only NumPy.
"""

import importlib
import pickle
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np

SHAPES = {"x": (2, 3, 4), "y": (2, 3, 4), "m": (3, 4), "n": (4, 3), "v": (4,), "w": (4,), "s": ()}
"""Inputs in the dtype under test. Floats among them are from -3 to 3, and need gradients."""
CHANCES = {"p": (3, 4), "q": (3, 4)}
"""Likewise, from above 0 to below 1."""
FIXED = {"i": [2, 0, 1, 2], "j": [1, 3, 0, 0], "b": [True, False, False, True]}


@cache
def _namespace(library):
    source = Path(__file__).with_name("user_code.py").read_text()
    names = {"np": np, "inf": np.inf, "nan": np.nan}
    exec(source.replace("opwire", library), names)
    return {**names, "T": importlib.import_module(library).to_tensor}


def data(name, dtype):
    """Distinct numbers that are not 0, and that every float dtype holds."""
    rng, shape = np.random.default_rng(ord(name)), {**SHAPES, **CHANCES}[name]
    pool = np.arange(1, 32) / 32 if name in CHANCES else np.arange(-47, 48, 2) / 16
    parts = [rng.permutation(pool)[: int(np.prod(shape))].reshape(shape) for _ in range(2)]
    if "complex" in dtype:
        return (parts[0] + 1j * parts[1]).astype(dtype)
    if dtype == "bool":
        return parts[0] > 0
    if "float" in dtype:
        return parts[0]
    return np.ceil(abs(parts[0]) * 3) * (1 if dtype == "uint8" else np.sign(parts[0]))


def _plain(result):
    """A result with each tensor as its dtype, its shape and its elements."""
    if isinstance(result, list | tuple):
        return [_plain(each) for each in result]
    if not hasattr(result, "stop_gradient"):
        return result
    dtype = str(result.dtype).rpartition(".")[2]
    held = result.astype("float32") if dtype == "bfloat16" else result
    return {"dtype": dtype, "shape": list(result.shape), "data": np.array(held.numpy())}


def _tensors(result):
    if isinstance(result, list | tuple):
        return [x for each in result for x in _tensors(each)]
    return [result] if hasattr(result, "stop_gradient") else []


def inputs_of(line):
    return sorted({*re.findall(r"\b\w\b", line)} & {*SHAPES, *CHANCES})


def run(library, line, inputs):
    """The value of the last of the line's statements."""
    names = _namespace(library) | inputs
    names |= {name: names["T"](values) for name, values in FIXED.items()}
    *statements, last = line.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)


def evaluate(library, line, dtype):
    """The line's value, and its gradients in the inputs."""
    paddle = importlib.import_module(library)
    inputs = {
        name: paddle.to_tensor(np.asarray(data(name, dtype))).astype(dtype).clone()
        for name in inputs_of(line)
    }
    for x in inputs.values():
        x.stop_gradient = not ("float" in dtype or "complex" in dtype)
    result = run(library, line, inputs)
    outcome = {"value": _plain(result)}

    ends = [x for x in _tensors(result) if not x.stop_gradient and 0 not in x.shape]
    ends = [x for x in ends if re.search("float|complex", str(x.dtype))]
    rng = np.random.default_rng(0)
    seeds = [
        paddle.to_tensor(np.asarray(rng.integers(1, 9, x.shape) / 4)).astype(x.dtype) for x in ends
    ]
    starts = {name: x for name, x in inputs.items() if not x.stop_gradient}
    found = [None] * len(starts)
    if ends and starts:
        found = paddle.grad(ends, list(starts.values()), seeds, allow_unused=True)
    for (name, x), gradient in zip(starts.items(), found, strict=True):
        # No gradient at all is as good as one of zeros.
        outcome[f"d{name}"] = _plain(paddle.zeros_like(x) if gradient is None else gradient)
    return outcome


def _outcome_in_paddle(line, dtype):
    try:
        return evaluate("paddle", line, dtype)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    outcomes = {job: _outcome_in_paddle(*job) for job in jobs}
    Path(sys.argv[2]).write_bytes(pickle.dumps(outcomes))
