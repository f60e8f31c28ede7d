"""Views: tensors that show a part or a rearrangement of another, and write through to it.

No memory is shared. A view records its op again when its storage has changed, and a write to it
records the inverse op. So gradients flow through both, as through any op.

A view of a view goes straight to the storage, by its layout, unless a gradient has to pass through
a view on the way. So a chain of views costs no more than one.
"""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

from opwire._graph.inference import check_op
from opwire._graph.tape import GradFn, Handle, record
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue
from opwire._tensor import layouts
from opwire._tensor.indexing.coalescing import Part
from opwire._tensor.layouts import Layout
from opwire._tensor.storage import Storage, check_writable
from opwire_core.dtypes import Number


class ViewOp(NamedTuple):
    """How a view is made from its parent. Both composites take the parent, and then `operands`."""

    read: Composite
    write: Composite
    """Takes the view's new contents last, and gives the parent's."""
    operands: tuple[Handle, ...] = ()


def _restore_shape(parent: Tracer, contents: Tracer) -> Tracer:
    return contents.reshape(parent.shape)


RESTORE_SHAPE = Composite(_restore_shape)
"""The `write` of a view that keeps all the elements in their order."""
WHOLE_VIEW = ViewOp(Composite(Tracer.identity), RESTORE_SHAPE)
MAX_DEPTH = 4
"""A new view is recorded on its parent up to this depth, and beyond it, straight on the storage."""


def _by_layout(layout: Layout) -> ViewOp:
    return ViewOp(Composite(layouts.read, (layout,)), Composite(layouts.write, (layout,)))


class View:
    """A view's contents. It holds no handle on them, so no read computes or stores them unasked.

    Args:
        view_op: None if `layout` is to tell it, and the parent is the storage.
        layout: Its place in the storage. It has none if a tensor or a feed decides that.
        inherits_grad: Whether its gradient goes to its parent. If not, it has its own `grad_fn`.
    """

    __slots__ = (
        "_grad_fn",
        "_value",
        "_version",
        "base",
        "depth",
        "inherits_grad",
        "layout",
        "parent",
        "reaches_storage",
        "storage",
        "tensor",
        "view_op",
    )

    _value: LazyValue

    def __init__(
        self,
        parent: Storage | View,
        view_op: ViewOp | None,
        layout: Layout | None,
        inherits_grad: bool,
    ) -> None:
        self.parent, self.view_op, self.layout = parent, view_op, layout
        self.storage: Storage = parent if isinstance(parent, Storage) else parent.storage
        self.depth: int = parent.depth + 1
        """How many views led to it, itself included."""
        self.inherits_grad = inherits_grad
        self.reaches_storage: bool = inherits_grad and parent.reaches_storage
        """Whether its gradient went all the way to the storage, when it was made."""
        self.base: object = None
        """The storage's owner, kept alive because the storage may drop its tape when that dies."""
        self.tensor: weakref.ref[object] | None = None
        self._grad_fn: GradFn | None = None
        self._version = -1

    @property
    def type(self) -> ValueType:
        if self._version == self.storage.version:
            return self._value.type
        if self.layout:
            return self.storage.type._replace(shape=self.layout.shape)
        return self.handle().value.type

    def handle(self) -> Handle:
        if self._version != self.storage.version:
            stale: list[tuple[View, bool]] = []
            node: Storage | View = self
            while isinstance(node, View) and node._version != self.storage.version:
                stale.append((node, is_direct := node._reads_storage()))
                node = node.storage if is_direct else node.parent
            for view, is_direct in reversed(stale):
                view.take(view._read(is_direct))
        return Handle(self._value, self._grad_fn)

    def take(self, fresh: Handle) -> None:
        """Take what its op gives for the storage as it is now."""
        self._value, self._version = fresh.value, self.storage.version
        if self.inherits_grad:
            self._grad_fn = fresh.grad_fn

    def set_grad_fn(self, grad_fn: GradFn | None) -> None:
        self.inherits_grad, self._grad_fn, self.storage.has_cut_views = False, grad_fn, True

    def give_to(self, tensor: object) -> None:
        """Become the view of a tensor that the user holds, and settle how long the tape lives.

        The storage's tape must live as long as a view whose gradient goes there. A detached view,
        such as a loss that is kept for a log, must not keep it alive.
        """
        storage, self.tensor = self.storage, weakref.ref(tensor)
        storage.views += 1
        if not self.inherits_grad:
            if self.depth > 1:
                self._cut_off()
            if storage.is_on_tape:
                storage.release_tape_with_owner()
        elif self.reaches_storage and storage.is_on_tape:
            # A later detached view may tie the tape to the owner's life, so the owner must live.
            self.base = storage.owner and storage.owner()
        elif self.reaches_storage:
            # There is no tape yet. If a write starts one, this view needs it, owner or no owner.
            storage.keeps_tape = True

    @property
    def is_alone(self) -> bool:
        """Whether it shows all of a storage that no other tensor can see, as after a reshape."""
        storage, node = self.storage, self.parent
        if storage.views != self.depth or storage.earlier or not storage.is_orphaned:
            return False
        if not self.layout or math.prod(self.layout.shape) != math.prod(storage.type.shape):
            return False
        for _ in range(self.depth - 1):
            if not isinstance(node, View) or node.is_held:
                return False
            node = node.parent
        return True

    @property
    def is_held(self) -> bool:
        return self.tensor is not None and self.tensor() is not None

    def _cut_off(self) -> None:
        """Give a detached view parents that hold no tape, so that the tape can be freed."""
        node = self
        while isinstance(parent := node.parent, View):
            if node.layout:
                node.parent, node.view_op = node.storage, None
            elif parent.inherits_grad or parent._grad_fn:
                node.parent = View(parent.parent, parent.view_op, parent.layout, False)
                node = node.parent
            else:
                break

    def write(self, contents: Handle | Number, grad_enabled: bool) -> None:
        """Write through to the storage. Only a view by an index broadcasts or casts `contents`.

        Each turn of the loop takes one view's new contents, and records those of its parent, or
        where it can skip its parents, those of the storage.
        """
        node: Storage | View = self
        while isinstance(node, View):
            if grad_enabled and not node.inherits_grad:
                # The gradient stops at this view, so its parents take only the new values.
                check_writable(node._grad_fn, grad_enabled)
                assert isinstance(contents, Handle)
                if contents.grad_fn or node._grad_fn:
                    node.set_grad_fn(contents.grad_fn)
                grad_enabled = False
            if is_direct := node._writes_storage(contents, grad_enabled):
                grad_enabled = grad_enabled and node.reaches_storage
                is_variable = isinstance(contents, Handle) and contents.value.type.is_variable
                if not is_variable and (part := node._part()):  # Such a write can be deferred.
                    return self.storage.write_part(part, contents, grad_enabled)
            node, view_op = node._route(is_direct)
            if view_op is not WHOLE_VIEW:
                operands = node.handle(), *view_op.operands, contents
                contents = record(view_op.write, [*operands], grad_enabled)
        assert isinstance(contents, Handle)
        return node.write(contents, grad_enabled)

    def _writes_storage(self, contents: Handle | Number, grad_enabled: bool) -> bool:
        """Whether a write can go straight to the storage, past this view's parents.

        It can't if a parent may have a `grad_fn` of its own, which the write has to replace.
        """
        if self.layout is None:
            return False
        if self.parent is self.storage or not grad_enabled:
            return True
        brings_grad = isinstance(contents, Handle) and contents.grad_fn is not None
        return not (self.storage.has_cut_views or (brings_grad and not self.reaches_storage))

    def _part(self) -> Part | None:
        """The part of the storage that it shows, if integers alone could select that."""
        whole = self.storage.type
        return (
            None if whole.is_variable else self.layout and layouts.as_part(self.layout, whole.shape)
        )

    def _route(self, is_direct: bool) -> tuple[Storage | View, ViewOp]:
        """What to read or write, and with which op."""
        if self.view_op and (not is_direct or self.parent is self.storage):
            return self.parent, self.view_op
        assert self.layout
        return self.storage, _by_layout(self.layout)

    def _read(self, is_direct: bool) -> Handle:
        grad_enabled = self.inherits_grad and (self.reaches_storage or not is_direct)
        if is_direct and (part := self._part()):
            return self.storage.read_part(part, grad_enabled)
        source, view_op = self._route(is_direct)
        if view_op is WHOLE_VIEW and not self.inherits_grad:
            return source.handle()
        return record(view_op.read, [source.handle(), *view_op.operands], grad_enabled)

    def _reads_storage(self) -> bool:
        """Whether this view can be read straight from the storage, past its parents.

        It can't if the user could ask for the gradient of a view in between.
        """
        if self.layout is None:
            return False
        if not (self.storage.has_cut_views or (self.reaches_storage and self.storage.is_on_tape)):
            return True
        self._skip_dropped_parents()
        return self.parent is self.storage

    def _skip_dropped_parents(self) -> None:
        """Become a view of the nearest parent that the user holds, or that cuts the gradient."""
        node, view_ops = self.parent, [self.view_op]
        while isinstance(node, View) and node.inherits_grad and not node.is_held:
            view_ops.append(node.view_op)
            node = node.parent
        if isinstance(node, Storage) and node is not self.parent:
            self.parent, self.view_op = node, None
        elif node is not self.parent:
            type = node.type
            layout = layouts.contiguous(type.shape)
            for view_op in reversed(view_ops):
                if layout and view_op:
                    op = check_op(view_op.read, type._replace(shape=layout.shape))
                    layout = layouts.after(layout, op)
            if layout:
                self.parent, self.view_op = node, _by_layout(layout)
