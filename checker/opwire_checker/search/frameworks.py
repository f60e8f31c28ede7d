"""The array libraries that a kernel may be written in. Each is imported when it is asked for."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opwire_checker.formats import BY_NUMPY, Array
from opwire_checker.search.expectation import Noise, jittered
from opwire_checker.search.ties import shuffled_in_numpy, shuffled_in_paddle
from opwire_core.errors import InvalidArgumentError, show, suggest

Function = Callable[..., Any]
Pullback = Callable[[Sequence[Any], Sequence[Any]], tuple[Sequence[Any], Sequence[Any]]]
"""From operands and seeds, the outputs and the gradients. None is a gradient that was not given."""
_MANY_SAVED = 32
"""A JAX function that saves so many arrays, as an unrolled loop does, takes seconds to compile."""


def _is_narrow(dtype: object) -> bool:
    """Whether it is bfloat16 or a float8, which NumPy has only from `ml_dtypes`."""
    return hasattr(ml_dtypes, dtype_name(dtype))


def dtype_name(dtype: Any) -> str:
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]


class NumPy:
    module, array_class = "numpy", "ndarray"
    imports = "import numpy as np"
    floats: tuple[str, ...] = ("float32", "float64", "float16")
    has_autodiff = False
    compiles_each_shape = False
    shrunk_shapes = math.inf
    """How many smaller shapes a function's findings may be tried in."""
    conjugates_gradients = True
    longest_cumprod = math.inf
    """The longest whose gradient its autodiff finds in reasonable time."""

    def __init__(self, device: Any) -> None:
        self.library: Any = importlib.import_module(self.module)
        self.device = device

    def loosely(self, noise: Noise, eps: float) -> AbstractContextManager[Any]:
        """A context in which a function takes the liberties that another implementation may.

        Unstable sorts put ties in any order. What autodiff saves for a backward pass is off by up
        to `eps` of itself, as flash attention's saved output is.
        """
        return shuffled_in_numpy(noise)

    def holding(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        """A context in which the library has the dtypes of these arrays."""
        return nullcontext()

    def from_numpy(self, array: Array) -> Any:
        if self.device not in (None, "cpu"):
            raise ValueError("NumPy has only 'cpu'")
        return np.array(array, order="C")  # of a subclass, within `loosely`

    def is_array(self, value: object) -> bool:
        scalars = (np.generic,) if self.library is np else ()
        return isinstance(value, (getattr(self.library, self.array_class), *scalars))

    def is_operand(self, value: Any) -> bool:
        """Whether the search varies this argument. A NumPy scalar and a JAX random key stay."""
        is_array = self.is_array(value) and not isinstance(value, np.generic)
        return is_array and not str(value.dtype).startswith("key<")

    def to_numpy(self, value: Any) -> Array:
        return np.array(value).view(np.ndarray)

    def needs_gradient(self, example: Any) -> bool:
        return not dtype_name(example.dtype).startswith("float8")

    def pullback(self, function: Function, varying: Sequence[int]) -> Pullback:
        """By autodiff. `function` gives a list of outputs, and each float one has a seed."""
        raise NotImplementedError

    def spell(self, values: str, dtype: str) -> str:
        """Code that makes an array."""
        return f"np.array({values}, {'ml_dtypes' if _is_narrow(dtype) else 'np'}.{dtype})"

    def spell_gradients(self, call: str, names: str) -> list[str]:
        raise NotImplementedError


class Torch(NumPy):
    module, array_class = "torch", "Tensor"
    imports = "import torch"
    floats = (*NumPy.floats, "bfloat16")
    has_autodiff = True

    def loosely(self, noise: Noise, eps: float) -> AbstractContextManager[Any]:
        return nullcontext()  # `torch_ops` takes those liberties op by op.

    def from_numpy(self, array: Array) -> Any:
        if name := _NARROW.get(array.dtype):
            return self.from_numpy(array.astype(np.float32)).to(getattr(self.library, name))
        return self.library.from_numpy(array.copy()).to(self.device)

    def to_numpy(self, value: Any) -> Array:
        if _is_narrow(value.dtype):
            return self.to_numpy(value.detach().float()).astype(dtype_name(value.dtype))
        return np.array(value.numpy(force=True))

    def needs_gradient(self, example: Any) -> bool:
        return bool(example.requires_grad)

    def pullback(self, function: Function, varying: Sequence[int]) -> Pullback:
        def run(operands: Sequence[Any], seeds: Sequence[Any]) -> Any:
            leaves = [self._track(operands[at]) for at in varying]
            with self.library.enable_grad():
                outputs = function(*operands)
            floats = [x for x in outputs if x.is_floating_point() or x.is_complex()]
            pairs = [
                pair for pair in zip(floats, seeds, strict=True) if self.needs_gradient(pair[0])
            ]
            if not pairs:
                return outputs, [None] * len(leaves)
            return outputs, self._gradients(*map(list, zip(*pairs, strict=True)), leaves=leaves)

        return run

    def _track(self, x: Any) -> Any:
        return x.requires_grad_()

    def _gradients(self, outputs: list[Any], seeds: list[Any], *, leaves: list[Any]) -> Any:
        return self.library.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    def spell(self, values: str, dtype: str) -> str:
        device = f", device={str(self.device)!r}" if str(self.device or "cpu") != "cpu" else ""
        return f"torch.tensor({values}, dtype=torch.{dtype}{device})"

    def spell_gradients(self, call: str, names: str) -> list[str]:
        return [
            f"inputs = [each.requires_grad_() for each in [{names}]]",
            f"got = torch.autograd.grad({call}, inputs, grad_out, allow_unused=True)",
        ]


class Paddle(Torch):
    module = "paddle"
    imports = "import paddle"
    longest_cumprod = 513  # its time grows with the cube of the length

    @contextmanager
    def loosely(self, noise: Noise, eps: float) -> Iterator[None]:
        def pack(x: Any) -> Array:
            return jittered([self.to_numpy(x)], noise, eps)[0]

        with (
            shuffled_in_paddle(self.library, noise),
            self.library.autograd.saved_tensors_hooks(pack, self.from_numpy),
        ):
            yield

    def from_numpy(self, array: Array) -> Any:
        if name := _NARROW.get(array.dtype):
            return self.from_numpy(array.astype(np.float32)).astype(name)
        return self.library.to_tensor(array.copy(), place=self.device)

    def to_numpy(self, value: Any) -> Array:
        if _is_narrow(value.dtype):
            return self.to_numpy(value.detach().astype("float32")).astype(dtype_name(value.dtype))
        return np.array(value.numpy())

    def needs_gradient(self, example: Any) -> bool:
        return not example.stop_gradient

    def _track(self, x: Any) -> Any:
        x.stop_gradient = False
        return x

    def _gradients(self, outputs: list[Any], seeds: list[Any], *, leaves: list[Any]) -> Any:
        self.library.autograd.backward(outputs, seeds)
        return [x.grad for x in leaves]

    def spell(self, values: str, dtype: str) -> str:
        place = f", place={self.device!r}" if isinstance(self.device, str) else ""
        return f"paddle.to_tensor({values}, {dtype!r}{place}, stop_gradient=False)"

    def spell_gradients(self, call: str, names: str) -> list[str]:
        return [f"got = paddle.grad({call}, [{names}], grad_out, allow_unused=True)"]


class Jax(NumPy):
    module, array_class = "jax", "Array"
    imports = "import jax, jax.numpy as jnp"
    has_autodiff = True
    compiles_each_shape = True
    shrunk_shapes = 2
    conjugates_gradients = False

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.floats = ("float32", *["float64"] * self.library.config.x64_enabled)
        self.floats += "float16", "bfloat16"
        self._noise: Noise | None = None
        self._eps = 0.0

    @contextmanager
    def loosely(self, noise: Noise, eps: float) -> Iterator[None]:
        self._noise, self._eps = noise, eps
        try:
            yield
        finally:
            self._noise = None

    def holding(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        return self.library.enable_x64(True) if needs_x64(arrays) else nullcontext()

    def from_numpy(self, array: Array) -> Any:
        device = self.device
        if isinstance(device, str):
            platform, _, index = device.partition(":")
            device = self.library.devices(platform)[int(index or 0)]
        return self.library.device_put(array.copy(), device)

    def pullback(self, function: Function, varying: Sequence[int]) -> Pullback:
        jax = self.library

        def first_pass(operands: Sequence[Any]) -> Any:
            def forward(*leaves: Any) -> Any:
                given = dict(enumerate(operands)) | dict(zip(varying, leaves, strict=True))
                outputs = function(*given.values())
                return [x for x in outputs if jax.numpy.issubdtype(x.dtype, np.inexact)], outputs

            return jax.vjp(forward, *(operands[at] for at in varying), has_aux=True)

        def second_pass(floats: Sequence[Any], back: Any, seeds: Sequence[Any]) -> Any:
            return back([g.astype(x.dtype) for g, x in zip(seeds, floats, strict=True)])

        def run(first: Function, second: Function, operands: Any, seeds: Any) -> Any:
            floats, back, outputs = first(operands)
            # The leaves of `back` are the arrays that the first pass has saved.
            if len(jax.tree.leaves(back)) >= _MANY_SAVED:
                self.shrunk_shapes = 0
            return outputs, second(floats, jax.tree.map(self._saved, back), seeds)

        # One compilation for each shape is several times quicker than one for each primitive.
        # Optimizing the machine code would take longer than all the runs of it.
        options = {"xla_backend_optimization_level": 0}
        quick_jit = partial(jax.jit, compiler_options=options)
        compiled = quick_jit(first_pass), quick_jit(second_pass)

        def quickest(operands: Sequence[Any], seeds: Sequence[Any]) -> Any:
            try:
                return run(*compiled, operands, seeds)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                return run(first_pass, second_pass, operands, seeds)  # It branches on its data.

        return quickest

    def _saved(self, x: Any) -> Any:
        if not (self._noise and self.is_array(x) and x.dtype in (np.float32, np.float64)):
            return x
        return self.from_numpy(*jittered([np.asarray(x)], self._noise, self._eps))

    def spell(self, values: str, dtype: str) -> str:
        return f"jnp.array({values}, jnp.{dtype})"

    def spell_gradients(self, call: str, names: str) -> list[str]:
        return [f"got = jax.vjp(lambda {names}: {call}, {names})[1](grad_out)"]


Framework = NumPy
FRAMEWORKS = {each.module: each for each in (NumPy, Torch, Jax, Paddle)}
_NARROW = {dtype: dtype.name for dtype in BY_NUMPY if _is_narrow(dtype)}


def needs_x64(arrays: Sequence[Array]) -> bool:
    return any(x.dtype in (np.int64, np.float64, np.complex128) for x in arrays)


def load(name: str, device: Any) -> Framework:
    if not isinstance(name, str) or name not in FRAMEWORKS:
        raise InvalidArgumentError(f"arrays: unknown {show(name)}; {suggest(name, FRAMEWORKS)}")
    try:
        framework = FRAMEWORKS[name](device)
    except ImportError as error:
        raise InvalidArgumentError(f"arrays: {name} can't be imported: {error}") from None
    try:
        framework.from_numpy(np.zeros(1, np.float32))
    except Exception as error:
        raise InvalidArgumentError(f"device: {name} can't use {device!r}: {error}") from None
    return framework


def of_example(values: Sequence[Any]) -> tuple[str, Any]:
    """The name and the device of the framework that these arguments of a call are in."""
    for name, framework in reversed(FRAMEWORKS.items()):
        array_class = getattr(sys.modules.get(name), framework.array_class, ())
        if arrays := [each for each in values if isinstance(each, array_class)]:
            largest = max(arrays, key=lambda each: each.ndim)  # a 0-d one may be on the host
            return name, largest.place if name == "paddle" else largest.device
    raise InvalidArgumentError(f"inputs: none is an array of {', '.join(FRAMEWORKS)}")
