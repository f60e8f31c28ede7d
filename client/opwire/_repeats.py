"""Recognising a small call that repeats an earlier call, but for the data in its arrays.

Converting, checking and finding a plan take as long as a cheap kernel on a megabyte. They depend
only on a call's *form*: its names, its numbers, and the dtypes and layouts of its arrays.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from opwire._transport.calls import CALLS, Route
from opwire_core.requests import Document

MAX_FORMS = 64
"""The most that a client remembers. Embedded, each keeps its small plan alive."""
MAX_VALUES = 32
"""The most fields of a call that is remembered, and the most items of a list among them."""

_SCALARS = frozenset({type(None), bool, int, float, complex, str})


def form_of(value: Any) -> Hashable:
    """All of a value but an array's data.

    Anything but an array, a scalar or a short list of scalars gets a form that equals no other.
    """
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.aligned
    if kind in _SCALARS:
        return kind, value
    if kind in (list, tuple) and len(value) <= MAX_VALUES and _SCALARS.issuperset(map(type, value)):
        return list, *map(form_of, value)
    return object()


class Repeat(NamedTuple):
    """How to send a call of a known form."""

    route: Route
    names: tuple[str, ...]
    """The field for each of the call's values."""
    lists: Document
    """The fields that are lists, to send in place of any tuples that the caller gives for them."""


class Repeats(dict[Hashable, Repeat | None]):
    """One client's recent calls, by form. Many come only once, so at first a form has None."""

    def route_for(self, form: Hashable, route: Route, fields: Document, body: Document) -> Route:
        """Note a call whose `fields` have been converted to `body`, and give the route to take.

        It can be repeated only if the conversion changed none of them.
        """
        if len(body) > MAX_VALUES:
            return route
        if form not in self:
            if len(self) >= MAX_FORMS:
                self.clear()
            self[form] = None
        elif all(map(_is_unchanged, fields.values(), body.values())):
            route = route._replace(memo={})
            lists = {name: value for name, value in body.items() if type(value) is list}
            self[form] = Repeat(route, tuple(body), lists)
        return route

    def route_for_call(self, body: Document) -> Route:
        """The route for a call of a named template of a few ops, which doesn't use the store."""
        inputs, lengths = body["inputs"], body["parameters"].values()
        form = (
            body["template"],
            body.get("device"),
            *lengths,
            *inputs,
            *map(form_of, inputs.values()),
        )
        if repeat := self.get(form):
            return repeat.route
        return self.route_for(form, CALLS, inputs, inputs)


def _is_unchanged(given: object, converted: object) -> bool:
    if isinstance(given, np.ndarray):  # Whether a mask needs converting depends on its data.
        return given is converted and given.dtype != np.bool_
    return form_of(given) == form_of(converted)
