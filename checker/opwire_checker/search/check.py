"""`check` and `assert_correct`."""

import sys
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from opwire_checker.formats import Array, format_of
from opwire_checker.search import arguments, frameworks
from opwire_checker.search.attributes import Attributes
from opwire_checker.search.frameworks import Function
from opwire_checker.search.inputs import Inputs
from opwire_checker.search.judge import Judge
from opwire_checker.search.kernel import Kernel, Signature
from opwire_checker.search.references import Reference
from opwire_checker.search.report import Report
from opwire_checker.search.searching import Search, summarize
from opwire_checker.search.specs import Spec
from opwire_core.errors import InvalidArgumentError


def check(
    kernel: Function,
    spec: str | Function | None = None,
    *,
    reference: Function | None = None,
    inputs: Sequence[Any] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    overwrites: str | Iterable[str] | None = None,
    backward: Function | Literal[False] | None = None,
    arrays: str | None = None,
    device: Any = None,
    dtypes: str | Iterable[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    shapes: Sequence[Sequence[Sequence[int]]] | None = None,
    ulp: float | None = None,
    strict: bool = False,
    seed: int = 0,
) -> Report:
    """Search for inputs on which a kernel, or its gradient, is wrong.

    Args:
        kernel: Called as `kernel(*operands, **attrs)`, on writable copies.
        spec: What it should compute: an op's name, or a function of opwire tensors.
        reference: In place of `spec`, a function in the kernel's own framework.
        inputs: The arguments of one example call. They give the framework, the device, the dtypes
            and shapes, and which operands need a gradient. Their values are drawn anew.
        ranges: The least and the greatest value of an operand, by its name in the kernel.
        overwrites: The names of the operands that the kernel or its backward may write over.
        backward: `backward(grad_out, *operands, **attrs)` gives the gradient, or a tuple of them.
            By default the framework's autodiff, and none for NumPy. `False` checks no gradient.
        arrays: `"numpy"`, `"torch"`, `"jax"` or `"paddle"`. By default as `inputs`, or NumPy.
        device: One of that framework's.
        dtypes: Names. By default that of `inputs`, or the framework's floats.
        attrs: Fixed attributes. By default those that the kernel's signature names are varied.
        shapes: Cases, each with a shape for each operand. By default as `inputs`, or drawn.
        ulp: The error to allow. By default, what a plain implementation in the dtype would need.
        strict: Whether every finding fails, and not only the `wrong`.
        seed: The same one gives the same report.

    >>> import numpy as np
    >>> report = check(lambda x: x / np.abs(x), "sgn", dtypes=["float32"], shapes=[[(2,)]])
    >>> report.ok, report.findings[0]
    (False, wrong, float32 forward: out[0] is nan, expected 0.0)
    """
    op, function = arguments.oracle(spec, reference)
    arguments.check_options(**locals())
    functions = [kernel, *([function] if function else [])]
    own_arrays, own_device = (
        frameworks.of_example(inputs) if inputs is not None else ("numpy", None)
    )
    if inputs is not None and arrays not in (None, own_arrays):
        raise InvalidArgumentError(f"arrays: got {arrays!r}, but inputs are arrays of {own_arrays}")
    framework = frameworks.load(
        own_arrays if arrays is None else arrays, own_device if device is None else device
    )
    attributes, cases = Attributes(op, kernel, attrs), arguments.shapes(shapes)
    example: list[Array] = []
    if inputs is None:
        count = arguments.operand_count(op, functions, attributes.fixed, cases)
        signature = Signature(arguments.names_of(functions, count))
        tried = list(framework.floats)
    else:
        signature, example = arguments.example(inputs, functions, framework, bool(backward))
        tried, cases = [arguments.main_dtype(example)], cases or [[x.shape for x in example]]
    for case in cases or ():
        if len(case) != (count := len(signature.names)):
            raise InvalidArgumentError(
                f"shapes: the kernel takes {count} operands, and {case} has {len(case)}"
            )
    written = [overwrites] if isinstance(overwrites, str) else list(overwrites or ())
    arguments.check_names("overwrites", written, [*signature.names, "grad_out"])
    subject = Kernel(kernel, backward, framework, signature, written)

    searches = []
    for dtype in tried if dtypes is None else arguments.dtypes(dtypes):
        operands = arguments.operands(dtype, signature.names, example, ranges or {})
        rng = np.random.default_rng([seed, zlib.crc32(dtype.encode())])
        format, is_sparing = format_of(np.zeros((), dtype)), framework.compiles_each_shape
        expect: Any = Spec(function, signature, framework.conjugates_gradients)
        if reference:
            every = [*signature.names, "grad_out"]
            expect = Reference(Kernel(reference, None, framework, signature, every))
        drawn = Inputs(op, operands, format, attributes, rng, is_sparing)
        searches.append(Search(Judge(subject, expect, ulp), drawn))

    report = Report(
        f"{_name(kernel)} against {op or _name(function)} in {framework.module}", bool(strict)
    )
    if arguments.holds_arrays(signature.constants, framework):
        report.notes.append(
            "Arrays inside a list or a dict kept their values, and no gradient in them was checked."
        )
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
        _progress(report.title) as show,
    ):
        for search in searches:
            search.run(cases, show)
        show("shrinking")
        summarize(searches, cases, report)
    return report


def assert_correct(kernel: Function, spec: str | Function | None = None, **options: Any) -> None:
    """Run `check`, and raise `AssertionError` with the report's text unless it is `ok`.

    >>> import numpy as np
    >>> assert_correct(np.sign, "sgn", dtypes=["float32"], shapes=[[(2, 3)]])
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not ours
    report = check(kernel, spec, **options)
    if not report.ok:
        raise AssertionError(str(report))


def _name(function: object) -> str:
    if getattr(function, "__name__", "") == "apply":  # of a `torch.autograd.Function`
        function = getattr(function, "__self__", function)
    return str(getattr(function, "__name__", type(function).__name__))


@contextmanager
def _progress(title: str) -> Iterator[Callable[[str], None]]:
    if not (sys.stderr and sys.stderr.isatty()):  # a program with no console has no stream
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(title)) as status:
        yield lambda text: status.update(Text(f"{title}: {text}"))
