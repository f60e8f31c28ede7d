"""What a `Tensor` holds, and the ways in which that changes."""

import threading
import weakref
from typing import Any, Self, TypeVar

from opwire._graph.tape import TAPING, Handle, Leaf, Origin
from opwire._graph.value_types import ValueType, fits
from opwire._paddle.parts import Pins
from opwire._paddle.storage import Storage, check_writable
from opwire._paddle.views import Lens, View
from opwire_core.errors import InvalidDTypeError, InvalidShapeError

_LINKING = threading.Lock()
"""Two threads that index one tensor at once must get views of one storage."""


class TensorState:
    """The ops are written on this, since `Tensor` imports them as its methods."""

    __slots__ = ("__weakref__", "_cleared", "_grad", "_link", "_own")

    _own: Handle | None
    """Its contents, until they move to a `_link`. Most tensors never need one."""
    _link: Storage | View | None
    _grad: Any
    _cleared: Handle | None
    """The zeros that `clear_grad` left, which the next gradient need not be added to."""

    @classmethod
    def _of(cls, handle: Handle | None) -> Self:
        tensor = object.__new__(cls)
        tensor._own = handle
        tensor._link = tensor._grad = tensor._cleared = None
        return tensor

    @property
    def _handle(self) -> Handle:
        return self._own or self._linked().handle()

    @property
    def _type(self) -> ValueType:
        return own.value.type if (own := self._own) else self._linked().type

    def _linked(self) -> Storage | View:
        if self._link is None:
            with _LINKING:
                if self._own:
                    self._link, self._own = Storage(self._own), None
        assert self._link
        return self._link

    def _view(self, lens: Lens, pins: Pins | None = None, follows: bool = True) -> Self:
        parent = self._linked()
        view = View(parent, lens, pins, follows and TAPING.get() and (parent.follows or not pins))
        if not (pins and parent.storage.has_deferred_writes):
            view.handle()  # to raise any error now
        tensor = self._of(None)
        tensor._link, view.tensor = view, weakref.ref(tensor)
        return tensor

    def _as_copy_of(self, source: "TensorState", op: str) -> Self:
        """Note that Paddle's `op` would have shared memory with `source`."""
        own, other = self._linked().storage, source._linked().storage
        alive = (each for each in other.copied_from[:8] if each() is not None)
        own.copied_by, own.copied_from = op, [weakref.ref(other), *alive]
        return self

    def _set_origin(self, origin: Origin | None) -> None:
        if self._own:
            self._own = Handle(self._own.value, origin)
        else:
            self._linked().set_origin(origin)

    def _rebind(self, handle: Handle) -> None:
        """Become another tensor. Any views stay with the contents that it had."""
        self._own, self._link = handle, None

    def _write(self, handle: Handle, taping: bool) -> None:
        """Take new contents, and so change what shares them. Off the tape, the origin stays."""
        link, before, after = self._link, self._type, handle.value.type
        is_alike = before.dtype is after.dtype and fits(before.shape, after.shape)
        if isinstance(link, View):
            if not is_alike:
                raise (InvalidShapeError if before.dtype is after.dtype else InvalidDTypeError)(
                    f"a view of {before.dtype} {list(before.shape)} can't become {after.dtype} "
                    f"{list(after.shape)} in place; use the form without the underscore"
                )
            link.storage.warn_if_copy()
        if link and is_alike:
            return link.write(handle, taping)
        origin = self._handle.origin
        check_writable(origin, taping)
        stays = not taping and (is_alike or isinstance(origin, Leaf))
        return self._rebind(Handle(handle.value, origin) if stays else handle)


T = TypeVar("T", bound=TensorState)
"""`Tensor`, in the files that it imports."""
