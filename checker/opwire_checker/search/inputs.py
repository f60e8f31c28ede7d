"""The cases to try: an op's own, and then patterns of data in shapes and layouts of every kind."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import INTEGER, Format, format_of
from opwire_checker.patterns import EXTREME, LENGTHS, MASKS, MODERATE, Rng, is_moderate
from opwire_checker.records import RECORDS
from opwire_checker.samples import Shape, ordinary
from opwire_checker.search.attributes import Attributes, Attrs, canonical
from opwire_checker.search.kernel import LAYOUTS
from opwire_checker.search.operands import Operand
from opwire_checker.trials import Trials
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.matrices import Matmul
from opwire_core.ops.movement import Detach, Roll
from opwire_core.ops.scans import Scan
from opwire_core.ops.slices import Transpose
from opwire_core.ops.sums import Reduction

Shapes = Sequence[Shape]
Family = Callable[[int, int], Shapes]
"""The operands' shapes, from a number of rows and a length."""

_DRAWN_FREELY = Elementwise | Reduction | Scan | Roll | Detach | Transpose | Matmul
"""The operands and attributes of other ops depend on each other, so only their own cases fit."""
_ODD_SIZES = (1, 1), (0, 3), (3, 0), (4, 4), (33, 2), (257, 3), (1025, 2), (65, 65)
LARGE, _MANY_STEPS = 1 << 16, 64
"""From so many elements, or ops in the reference, each pattern is tried in fewer ways."""
_ROLLS = [
    {"shifts": shifts, "axis": axis} for shifts in (0, -1, 7, 100, -10001) for axis in (-1, 0)
]


@dataclass
class Inputs:
    op: str
    operands: Sequence[Operand]
    format: Format
    """The dtype that is being tried."""
    attributes: Attributes
    rng: Rng
    is_sparing: bool
    """Whether each new shape costs the kernel a compilation."""
    logits: Sequence[int] = ()
    steps: int = 1
    """How many ops the reference has. The search learns this and `logits` from the first case."""

    @property
    def is_costly(self) -> bool:
        return self.steps >= _MANY_STEPS

    def cases(
        self, shapes: Sequence[Shapes] | None, suits: Callable[[Case], bool]
    ) -> Iterator[Case]:
        """Some may not fit the spec. `suits` says whether the kernel takes such operands."""
        if shapes is not None:
            for each in shapes:
                yield from self._every_pattern(each)
            return
        yield from self._own_cases()
        if self.op == "where" or (self.op and not isinstance(OPS[self.op], _DRAWN_FREELY)):
            return

        def is_taken(family: Family) -> bool:
            return any(suits(self._case(family(3, 5), "positive", x)) for x in self._variants[:8])

        first, *others = list(filter(is_taken, self._families())) or self._families()[:1]
        yield from self._every_pattern(first(3, 7))
        yield from self._every_length(first, LENGTHS)
        for size in _ODD_SIZES:
            yield self._case(first(*size), self._long_pattern)
        for at, length, mask in itertools.product(self.logits, (129, 1025, 8193), MASKS):
            yield self._case(first(3, length), {at: mask})
        for family in others:
            yield from self._every_length(family, [5] if self.is_sparing else [1, 5, 33, 1025])

    def _families(self) -> list[Family]:
        count, rest = len(self.operands), len(self.operands) - 1
        alike: list[Family] = [
            lambda rows, n: [(rows, n)] * count,
            lambda rows, n: [(n,)] * count,
            lambda rows, n: [(2, rows, n)] * count,
        ]
        unlike: list[Family] = [
            lambda rows, n: [(rows, n)] + [(n,)] * rest,
            lambda rows, n: [(rows, n)] * rest + [(n,)],
            lambda rows, n: [(rows, n)] + [(rows, 1)] * rest,
            lambda rows, n: [(rows, n), (n, 2)] + [(2,)] * (rest - 1),
        ]
        if not rest:
            return alike
        if not self.op:  # A function's later operands are most often weights.
            return [unlike[0], alike[0], *unlike[1:rest], unlike[3], alike[1]]
        return unlike[3:] if self.op == "matmul" else alike + unlike[:3]

    @cached_property
    def _trials(self) -> list[Case]:
        if not self.op:
            return []
        trials = Trials(self.op, self.format.name, self.rng, quick=self.is_sparing)
        return [case for case in RECORDS[self.op].trials(trials) if not case.error]

    def _own_cases(self) -> Iterator[Case]:
        for case in self._trials:
            attrs = self.attributes.fitted(case.attrs)
            arrays = tuple(x for x in case.operands if isinstance(x, np.ndarray))
            names = OPS[case.op].operand_names(len(case.operands))
            data = {
                format_of(x).name
                for name, x in zip(names, case.operands, strict=True)
                if name not in ("index", "condition")
            }
            if attrs is None or len(arrays) < len(case.operands) or data != {self.format.name}:
                continue
            own = self._safe(replace(case, attrs=attrs))
            yield own
            # A miss beside an extreme value is only an `edge`, so the rest is also tried alone.
            tamed = [
                np.where(is_moderate(x), x, ordinary(self.rng, x.dtype.name, x.shape))
                for x in own.operands
            ]
            if self.op == "pow" and self.format.kind == INTEGER:
                tamed[1] = np.asarray(np.abs(tamed[1]))
            if [x.tobytes() for x in tamed] != [x.tobytes() for x in own.operands]:
                yield own.holding(tamed)

    @cached_property
    def _variants(self) -> list[Attrs]:
        proposed = [case.attrs for case in self._trials] + _ROLLS * (self.op == "roll")
        found: dict[str, Attrs] = {}
        for each in proposed or [{}]:
            axes = np.atleast_1d(each.get("dim", each.get("axis")) or 0)
            if (attrs := self.attributes.fitted(each)) is not None and set(axes) <= {-2, -1, 0, 1}:
                found.setdefault(repr(attrs), attrs)
        variants = list(found.values()) or [self.attributes.fixed]
        return [variants[index] for index in self.rng.permutation(len(variants))]

    @cached_property
    def _next_variant(self) -> Iterator[Attrs]:
        return itertools.cycle(self._variants)

    @property
    def _long_pattern(self) -> str:
        return (
            "factors" if self.op and OPS[self.op].error_model.forward == "product" else "mixed rows"
        )

    def _every_pattern(self, shapes: Shapes) -> Iterator[Case]:
        every = range(len(shapes))
        data = [at for at in every if self.operands[at].is_data]
        yield self._case(shapes, {})
        if any(x.example is not None for x in self.operands):
            yield self._case(shapes, dict.fromkeys(every, "example"))
        is_large = sum(map(math.prod, shapes)) >= LARGE or self.steps >= 4 * _MANY_STEPS
        is_costly = is_large or self.is_costly
        extreme = [*EXTREME, "masked"] if self.format.inexact else ["huge"]
        for turn, pattern in enumerate(
            [self._long_pattern, *MODERATE, *extreme, "edges"] * bool(data)
        ):
            # Every other case has random masks and labels, and the rest have the example's.
            others = {at: "drawn" for at in every if at not in data and turn % 2}
            yield self._case(shapes, others | self._spread(pattern, data))
            if len(data) > 1 and not is_large and (pattern in MODERATE or not is_costly):
                for at in [data[turn % len(data)]] if is_costly else data:
                    yield self._case(shapes, others | {at: pattern})
        for at, operand in enumerate(self.operands):
            for pattern in [*operand.own_patterns, *(MASKS if at in self.logits else ())]:
                yield self._case(shapes, {at: pattern})
        if not self.is_sparing:  # JAX has no strides.
            yield from self._every_layout(shapes, is_costly)

    def _every_layout(self, shapes: Shapes, is_costly: bool) -> Iterator[Case]:
        """Each array differs from the rest in turn. The last position stands for the seeds."""
        every = range(len(shapes) + 1)
        chosen = [dict.fromkeys(every, name) for name in LAYOUTS]
        for at in every:
            names = ["padded", "transposed"][at % 2 :][:1] if is_costly else LAYOUTS
            chosen += [{at: name} for name in names]
        for layouts in chosen:
            yield replace(self._case(shapes, self._long_pattern), layouts=layouts)

    def _every_length(self, family: Family, lengths: Sequence[int]) -> Iterator[Case]:
        repeats = 1 if self.is_sparing else min(len(self._variants), 3)
        for length, _ in itertools.product(lengths, range(repeats)):
            case = self._case(family(3, length), self._long_pattern)
            own = canonical(self.op, case.attrs) if self.op else {}
            if case.operands[0].ndim == 2 and own.get("dim", own.get("axis")) in (0, -2):
                case = case.holding(x.T.copy() for x in case.operands)
            yield case

    def _spread(self, pattern: str, data: list[int]) -> dict[int, str]:
        # Only one operand has the spikes of mixed rows, since two would overflow as a power.
        return dict.fromkeys(data[:1] if pattern == "mixed rows" else data, pattern)

    def _case(
        self, shapes: Shapes, patterns: str | Mapping[int, str], attrs: Attrs | None = None
    ) -> Case:
        """An operand that is given no pattern is normal, or else the example's mask or labels."""
        if isinstance(patterns, str):
            patterns = self._spread(
                patterns, [at for at, x in enumerate(self.operands) if x.is_data]
            )
        operands = tuple(
            x.draw(self.rng, shape, patterns.get(at, "normal" if x.is_data else "example"))
            for at, (x, shape) in enumerate(zip(self.operands, shapes, strict=True))
        )
        return self._safe(
            Case(self.op, operands, next(self._next_variant) if attrs is None else attrs)
        )

    def _safe(self, case: Case) -> Case:
        """The case, without integers that would crash a division or make a power loop for long."""
        if (
            self.format.inexact
            or self.op not in ("divide", "remainder", "pow")
            or len(case.operands) < 2
        ):
            return case
        x, y = case.operands
        if self.format.name == "bool":
            return case.holding((x, np.ones_like(y)))
        if self.op == "pow":
            y = np.where((y > 70) | (y < -70), y % 8, y)
            return case.holding((x, np.abs(y) if (x == 0).any() else y))
        x = np.where((x == self.format.integers[0]) & (y == -1).any(), x + 1, x)
        return case.holding((x, np.where(y == 0, 3, y)))
