"""What a check found, as objects, as text and as JSON."""

import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opwire_checker.formats import Array
from opwire_checker.search.judge import KINDS

SHOWN_WITH_CODE, _SHOWN = 3, 12
"""How many findings a report's text shows with their code, and how many in all."""


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """One input on which a kernel fails, made as small as the search could."""

    kind: str
    """`wrong`, `cancellation`, `edge`, `convention` or `unsupported`."""
    message: str
    dtype: str
    operands: tuple[Array, ...]
    attrs: Mapping[str, Any]
    grad_out: Array | tuple[Array, ...] | None
    """None for a finding of the forward pass, and a tuple if several outputs are floats."""
    got: Array | None
    """The result, or the gradient that `message` names. None if the kernel gave none."""
    expected: Array | None
    """Floats are rounded to the result's dtype, and held in float64 or complex128."""
    _write_code: Callable[[], str]

    @cached_property
    def code(self) -> str:
        """Python that makes the call again, where `kernel` and `backward` are defined.

        It loads a large array from a file in the temporary folder.
        """
        return self._write_code()

    @property
    def direction(self) -> str:
        return "forward" if self.grad_out is None else "backward"

    def __repr__(self) -> str:
        return f"{self.kind}, {self.dtype} {self.direction}: {self.message}"


@dataclass(eq=False, repr=False)
class Report:
    """What `check` gives. `str(report)` is for people, and the report is true if it is `ok`."""

    title: str
    strict: bool
    findings: list[Finding] = field(default_factory=list)
    worst: dict[str, dict[str, float]] = field(default_factory=dict)
    """By dtype, and then `"forward"` or `"backward"`: the worst error in ulp on moderate data."""
    cases: int = 0
    unchecked: list[str] = field(default_factory=list)
    """`"forward"` or `"backward"`, if the kernel gave no answer at all that way."""
    nondeterministic: list[str] = field(default_factory=list)
    """`"forward"` or `"backward"`, if two runs on the same input differed that way."""
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        failed = any(self.strict or each.kind == "wrong" for each in self.findings)
        return not failed and not self.unchecked

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = {kind: sum(each.kind == kind for each in self.findings) for kind in KINDS}
        found = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        verdict = "ok" if self.ok else "FAILED"
        lines = [f"{self.title}: {verdict} after {self.cases} cases; findings: {found or 'none'}"]
        lines += [f"Nothing could be checked {direction}." for direction in self.unchecked]
        if self.nondeterministic:
            ways = " and ".join(self.nondeterministic)
            lines.append(f"Two runs on the same input differ, {ways}. Each was held to the bound.")
        lines += self.notes
        if self.worst:
            lines += ["", f"{'worst error, ulp':<18}{'forward':>10}{'backward':>10}"]
        for dtype, errors in self.worst.items():
            cells = (
                f"{errors[way]:.3g}" if way in errors else "-" for way in ("forward", "backward")
            )
            lines.append(f"{dtype:<18}" + "".join(f"{cell:>10}" for cell in cells))
        for finding in self.findings[:SHOWN_WITH_CODE]:
            lines += ["", repr(finding), textwrap.indent(finding.code, "    ")]
        if others := self.findings[SHOWN_WITH_CODE:_SHOWN]:
            lines += ["", *map(repr, others)]
        if self.findings[_SHOWN:]:
            lines.append(f"and {len(self.findings) - _SHOWN} more, in `findings`")
        return "\n".join(lines)

    def document(self) -> dict[str, Any]:
        """The report as strict JSON."""
        worst = {
            dtype: {
                way: error if math.isfinite(error) else "Infinity" for way, error in errors.items()
            }
            for dtype, errors in self.worst.items()
        }
        findings = [
            {
                "kind": each.kind,
                "dtype": each.dtype,
                "direction": each.direction,
                "message": each.message,
                "code": each.code,
            }
            for each in self.findings
        ]
        return {
            "ok": self.ok,
            "cases": self.cases,
            "worst": worst,
            "unchecked": self.unchecked,
            "nondeterministic": self.nondeterministic,
            "findings": findings,
        }
