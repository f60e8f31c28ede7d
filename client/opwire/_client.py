"""`Client`: arrays in, arrays out."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwire._arrays import as_array, as_array_in_any_layout, as_json
from opwire._installation import require_full_package
from opwire._lists import as_number
from opwire._refs import Ref
from opwire._repeats import Repeats, form_of, may_repeat
from opwire._transport import calls
from opwire._transport.calls import Clock, Deadline, Pattern, Route, Topic, Transport
from opwire._transport.retries import DEFAULT_RETRIES
from opwire_core import program
from opwire_core.dtypes import Array
from opwire_core.errors import (
    InvalidArgumentError,
    LimitExceededError,
    OpwireError,
    TensorNotFoundError,
    show,
)
from opwire_core.ops import OPS
from opwire_core.requests import Document
from opwire_core.wire.documents import map_tensors, map_values

if TYPE_CHECKING:
    from opwire._transport.endpoint import Verify


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


ArrayOperand = ArrayLike | SupportsDLPack | Ref
RoundingMode = Literal["trunc", "floor"]
Integers = int | Sequence[int]


class ClientOptions(TypedDict, total=False):
    """The keywords of `Client`, for what passes them on."""

    api_key: str | None
    timeout: float | None
    retries: int
    device: str | None
    verify: "Verify"
    proxy: str | None


class Client:
    """Runs ops on a server, one request a call, or in this process if there is no URL.

    >>> with Client() as client:
    ...     client.divide([4.0, 9.0], 2)
    array([2. , 4.5])

    A list is read by `np.asarray`, a Python number is weak, and a NumPy scalar is a 0-d tensor.
    Inputs are never changed, and results belong to the caller. A client can be shared by threads,
    pickled, and used after a fork.

    Args:
        url: The server; else `OPWIRE_URL`; else the ops run embedded.
        api_key: The server's key; else `OPWIRE_API_KEY`.
        timeout: Seconds for each call, retries included. None sets no limit.
        retries: How often to try again after a lost connection, a 429, a 502 or a 503.
        device: `"cpu"` or `"cuda"`. None takes the server's default.
        verify: Whether to check the server's certificate, or a CA file or context to do it with.
        proxy: A proxy's URL, or `"env"` for `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
    """

    _clock = Clock()

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = DEFAULT_RETRIES,
        device: str | None = None,
        verify: "Verify" = True,
        proxy: str | None = None,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidArgumentError(f"timeout: expected seconds above 0, got {show(timeout)}")
        if not isinstance(retries, int) or retries < 0:
            raise InvalidArgumentError(f"retries: expected 0 or more, got {show(retries)}")
        if not isinstance(proxy, str | None):
            raise InvalidArgumentError(
                f"proxy: expected a URL or 'env', got a {type(proxy).__name__}"
            )
        url = (os.environ.get("OPWIRE_URL", "") if url is None else str(url)).strip()
        if api_key is None:  # on a server's own machine, the variable may list several
            api_key = os.environ.get("OPWIRE_API_KEY", "").partition(",")[0]
        self._url, self._device = url, device
        self._timeout = None if timeout is None or timeout > 1e9 else timeout
        self._options = {"api_key": api_key, "retries": retries, "verify": verify, "proxy": proxy}
        # Each is imported only if it is used: one loads the engine, and the other TLS and urllib3.
        if url:
            from opwire._transport.endpoint import Endpoint
            from opwire._transport.remote import Remote

            endpoint = Endpoint(url, proxy, verify)
            self._transport: Transport = Remote(endpoint, api_key.strip(), retries)
        else:
            require_full_package("there is no URL and no OPWIRE_URL, and running embedded")
            from opwire._transport.embedded import Embedded

            self._transport = Embedded()
        self._repeats = Repeats[calls.Repeat]()

    def divide(
        self, x: ArrayOperand, y: ArrayOperand, *, rounding_mode: RoundingMode | None = None
    ) -> Array:
        """`x / y`, broadcast, or that quotient rounded toward zero or down.

        >>> Client().divide([-7, 7], 2, rounding_mode="floor")
        array([-4,  3])
        """
        return self.run("divide", x, y, rounding_mode=rounding_mode)

    def pow(self, x: ArrayOperand, y: ArrayOperand) -> Array:
        """`x ** y`, broadcast.

        >>> Client().pow([4.0, 9.0], 0.5)
        array([2., 3.])
        """
        return self.run("pow", x, y)

    def cumprod(
        self,
        x: ArrayOperand,
        dim: int | None = None,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> Array:
        """The cumulative product along `dim`, or of the flattened tensor. `axis` is `dim` too.

        >>> Client().cumprod([2, 3, 4], exclusive=True)
        array([1, 2, 6])
        """
        along = {"dim": dim} if axis is None else {"dim": dim, "axis": axis}
        return self.run("cumprod", x, **along, dtype=dtype, exclusive=exclusive, reverse=reverse)

    def sgn(self, x: ArrayOperand) -> Array:
        """`x / abs(x)`, and 0 at 0, for floats and complex numbers.

        >>> Client().sgn([3 + 4j, 0])
        array([0.6+0.8j, 0. +0.j ])
        """
        return self.run("sgn", x)

    def roll(self, x: ArrayOperand, shifts: Integers, axis: Integers | None = None) -> Array:
        """Shift elements round along axes, or along the flattened tensor.

        >>> Client().roll([1, 2, 3], 1)
        array([3, 1, 2])
        """
        return self.run("roll", x, shifts=shifts, axis=axis)

    def run(self, op: str, /, *operands: ArrayOperand, **attrs: object) -> Array:
        """Any op, by name.

        >>> Client().run("sum", [[1, 2], [3, 4]], axis=0)
        array([4, 6])
        """
        out: Array = self._call_op(op, False, operands, attrs)["out"]
        return out

    def backward(
        self,
        op: str,
        /,
        *operands: ArrayOperand,
        grad_out: ArrayOperand | None = None,
        wrt: str | Sequence[str] | None = None,
        return_out: bool = False,
        **attrs: object,
    ) -> dict[str, Array]:
        """An op's gradients by operand, such as `"x"`, and its result as `"out"` if asked.

        `grad_out` defaults to ones, and `wrt` to every float or complex tensor operand.

        >>> Client().backward("cumprod", [3.0, 0.0, 5.0], dim=0)
        {'x': array([ 1., 18.,  0.])}
        """
        attrs["wrt"], attrs["return_out"] = wrt, return_out
        if grad_out is not None:
            attrs["grad_out"] = grad_out
        reply = self._call_op(op, True, operands, attrs)
        return {**reply["grads"], "out": reply["out"]} if return_out else dict(reply["grads"])

    def execute(
        self,
        steps: Sequence[Mapping[str, Any]],
        inputs: Mapping[str, ArrayOperand] | None = None,
        fetch: str | Sequence[str] | None = None,
    ) -> dict[str, Array]:
        """Run a program, and give the values named in `fetch`.

        >>> steps = [{"op": "multiply", "args": ["x", "x"], "out": "y"},
        ...          {"op": "grad", "args": ["y", "x"], "out": "dx"}]
        >>> Client().execute(steps, inputs={"x": [3.0]}, fetch=["dx"])
        {'dx': array([6.])}
        """
        names = [fetch] if isinstance(fetch, str) else fetch
        fields = {"inputs": dict(inputs or {}), "steps": steps, "fetch": names}
        if not all(isinstance(name, str) for name in inputs or ()):
            raise InvalidArgumentError(
                f"inputs: names must be text, got {show(list(inputs or ()))}"
            )
        return cast(dict[str, Array], self._call(calls.PROGRAMS, fields, _body(fields))["outputs"])

    def put(self, x: ArrayLike | SupportsDLPack) -> Ref:
        """Store a tensor, so that later calls need not send it.

        >>> client = Client()
        >>> ref = client.put([1.0, 2.0])
        >>> client.pow(ref, 2)
        array([1., 4.])
        >>> client.delete(ref)
        """
        ref = Ref(as_array(x))
        self._store(ref, self._deadline())
        return ref

    def get(self, ref: Ref) -> Array:
        """The data of a stored tensor."""
        try:
            return cast(Array, self._send(calls.get_route(_checked(ref).id), None)["tensor"])
        except TensorNotFoundError:
            if (array := ref._array) is None:
                raise
            return array.copy()

    def delete(self, ref: Ref) -> None:
        """Free a stored tensor, here and on the server. The ref is then of no more use."""
        self._send(calls.delete_route(_checked(ref).id), None)
        ref._array = None

    def info(self) -> dict[str, Any]:
        """The server's `version`, `device` and `limits`."""
        return self._describe("info")

    def close(self) -> None:
        """Close idle connections. A later call opens a new one."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        options = {**self._options, "timeout": self._timeout, "device": self._device}
        return partial(type(self), **options), (self._url,)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<opwire.Client {self._url or 'embedded'}>"

    def _deadline(self) -> Deadline:
        if self._timeout is None and calls.CANCELLATION.get() is None:
            return self._no_deadline
        return Deadline(self._timeout, self._clock)

    @cached_property
    def _no_deadline(self) -> Deadline:
        """It serves every call that can neither time out nor be cancelled."""
        return Deadline(None, self._clock)

    def _describe(self, topic: Topic) -> dict[str, Any]:
        return self._transport.describe(topic, self._deadline())

    def _send(
        self, route: Route, body: Document | None, deadline: Deadline | None = None
    ) -> Document:
        """Send a body whose values are already in the form that `opwire_core.requests` reads."""
        if body is not None and self._device is not None:
            body = {"device": self._device, **body}
        try:
            return self._transport.send(route, body, deadline or self._deadline())
        except OpwireError as error:  # The message has the cause, so our frames are noise.
            raise error.with_traceback(None) from None

    def _repeat(self, pattern: Pattern) -> calls.Repeat:
        """As `_send`, a function for all the calls of one pattern."""
        if self._device is not None:
            pattern = pattern._replace(fixed={"device": self._device, **pattern.fixed})
        return self._transport.repeat(pattern)

    def _call_op(
        self, op: str, is_backward: bool, operands: Sequence[ArrayOperand], named: Document
    ) -> Document:
        names, values = (tuple(named), (*operands, *named.values())) if named else ((), operands)
        form = is_backward, op if type(op) is str else object(), names, form_of(values)
        if not (repeat := self._repeats.get(form)):
            route, fields = calls.op_route(op, is_backward), _fields(op, operands, named)
            body = _body(fields, op)
            if not (self._repeats.comes_again(form) and may_repeat(fields, body)):
                return self._call(route, fields, body)
            # A caller may give a tuple for a list.
            lists = {name: value for name, value in body.items() if type(value) is list}
            repeat = self._repeats.learn(form, self._repeat(Pattern(route, tuple(body), lists)))
        try:
            return repeat(values, self._deadline())
        except OpwireError as error:
            raise error.with_traceback(None) from None

    def _call(self, route: Route, fields: Document, body: Document) -> Document:
        """Send the `body` of these `fields`, and store again any tensor that has been lost."""
        deadline = self._deadline()
        try:
            return self._send(route, body, deadline)
        except TensorNotFoundError as error:
            given: list[object] = []
            map_values(fields, given.append)
            refs = {each.id: each for each in given if isinstance(each, Ref)}
            if any(refs[id]._array is None for id in error.missing):
                raise
            lost = [refs[id] for id in error.missing]
        with suppress(TensorNotFoundError, LimitExceededError):
            for ref in lost:
                self._store(ref, deadline)
            return self._send(route, body, deadline)
        # The store can't hold them all at once, so they go with the request.
        return self._send(route, map_values(body, partial(_inline, refs)), deadline)

    def _store(self, ref: Ref, deadline: Deadline) -> None:
        self._send(calls.put_route(ref.id), {"tensor": ref._array}, deadline)


def _body(fields: Document, op: str = "") -> Document:
    """A caller's fields, converted to what `opwire_core.requests` reads."""
    convert = _as_value if fields.get("dtype") is None else _as_value_to_cast
    return map_tensors(fields, convert, as_json, OPS.get(op))


def _as_value(value: Any, will_be_cast: bool = False) -> program.Value:
    if type(value) is not np.ndarray:
        if isinstance(value, Ref):
            return program.StoredId(value.id)
        if (number := as_number(value)) is not None:
            return number
    return as_array_in_any_layout(value, will_be_cast)


_as_value_to_cast = partial(_as_value, will_be_cast=True)


def _fields(op: str, operands: Sequence[ArrayOperand], attrs: Mapping[str, object]) -> Document:
    """The operands under their names. Those of an op that only a newer server has are x and y."""
    known = OPS.get(op)
    names = known.operand_names(len(operands)) if known else ("x", "y")
    if len(operands) > len(names):
        raise InvalidArgumentError(
            f"{op}: got {len(operands)} operands, expected {' and '.join(names)}; "
            "name its attributes"
        )
    fields: Document = dict(zip(names, operands), **attrs)  # noqa: B905, since some may be missing
    if len(fields) < len(operands) + len(attrs):
        name = next(name for name in names if name in attrs)
        raise InvalidArgumentError(f"{op}: {name} is given both by position and by name")
    return fields


def _checked(ref: object) -> Ref:
    if not isinstance(ref, Ref):
        raise InvalidArgumentError(f"ref: expected what put() returned, got {show(ref)}")
    return ref


def _inline(refs: Mapping[str, Ref], value: program.Value) -> program.Value:
    array = refs[value.id]._array if isinstance(value, program.StoredId) else None
    return value if array is None else array
