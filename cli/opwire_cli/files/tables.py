"""A table of numbers, from CSV as spreadsheets and programs save it. Nothing is guessed."""

import csv
import io
import re
from contextlib import suppress
from typing import Any, NamedTuple

from opwire_core.dtypes import Number
from opwire_core.errors import InvalidArgumentError, show, suggest

_WORDS = {"true": True, "false": False}
_HEADING = re.compile(
    r"(?!(n/?a|null|none|nil|missing)$|#\S+[!?]$|#N/A$|[A-Z]{3} ?[-\d.,]+$)"
    r"[#%(\[\s]*([^\W\d]|\ufffd)",
    re.I,
)
"""Text, but not a mark for a missing value, a spreadsheet's error or an amount of money."""
_IMAGINARY = re.compile(r"([\d.]|nan|inf)j", re.I)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([., ]\d{3})+")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str, columns: str | None) -> Any:
    """Nested lists, less any axis of length 1. `columns` names headings, with commas between."""
    delimiter = _delimiter(text)
    rows = _rows(text, delimiter)
    start = next((at for at, row in enumerate(rows) if not _is_heading(row)), len(rows))
    heading, body = rows[start - 1] if start else None, rows[start:]
    if not body:
        raise InvalidArgumentError("it has no rows of numbers")
    picked = _pick(heading, body, columns)
    table = [
        Row(line, [cells[at] if at < len(cells) else "" for at in picked]) for line, cells in body
    ]
    _check_marks(table, delimiter)
    names = [show(heading.cells[at]) if heading else str(at + 1) for at in picked]
    has_commas = _has_decimal_commas(table)
    numbers: list[Any] = []
    for line, cells in table:
        row = [_number(cell.replace(",", ".") if has_commas else cell) for cell in cells]
        if None in row:
            at = row.index(None)
            raise _not_a_number(f"line {line}, column {names[at]}", cells[at], len(names) > 1)
        numbers.append(row if len(row) > 1 else row[0])
    return numbers if len(numbers) > 1 else numbers[0]


def _delimiter(text: str) -> str:
    """The first of the usual ones that the last line has, outside quotes."""
    last = re.sub(r'"[^"]*"', "0", text.rstrip(" \r\n\x1a")[-(1 << 16) :]).splitlines()[-1:]
    line = "".join(last).strip(" ")
    return next((mark for mark in "\t;|, " if mark in line), ";" if ";" in text else ",")


def _rows(text: str, delimiter: str) -> list[Row]:
    lines = io.StringIO(text.rstrip("\x1a").replace("\N{MINUS SIGN}", "-"), newline=None)
    stripped = (line.lstrip("# ") if line.startswith("# ") else line for line in lines)
    reader = csv.reader(
        map(str.strip, stripped) if delimiter == " " else stripped,
        delimiter=delimiter,
        skipinitialspace=True,
    )
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InvalidArgumentError(f"line {reader.line_num}: {error}") from None
    return [row for row in rows if any(row.cells)]


def _is_heading(row: Row) -> bool:
    return all(_HEADING.match(cell) and _number(cell) is None for cell in row.cells if cell)


def _pick(heading: Row | None, body: list[Row], columns: str | None) -> list[int]:
    """The positions of the columns to read."""
    filled = {at for _, cells in body for at, cell in enumerate(cells) if cell}
    names = heading.cells if heading else []
    if heading and max(filled) >= len(names):
        line = next(line for line, cells in body if any(cells[len(names) :]))
        raise InvalidArgumentError(
            f"line {line} has more cells than the heading on line {heading.line}; if its commas "
            "are decimal commas, save it with points, and if that is a title, delete it"
        )
    if columns is None:
        if heading and not names[min(filled)] and any(names[at] for at in filled):
            raise InvalidArgumentError(
                f"line {heading.line}: the first column has no heading, and may be an index; "
                "delete it, or pick columns by FILE:NAME,NAME"
            )
        return sorted(filled | {at for at, name in enumerate(names) if name})
    wanted = [columns] if columns in names else [name.strip() for name in columns.split(",")]
    for name in wanted:
        if names.count(name) != 1:
            raise InvalidArgumentError(
                f"it has {names.count(name) or 'no'} columns headed {show(name)}; "
                + suggest(name, filter(None, names))
            )
    return [names.index(name) for name in wanted]


def _has_decimal_commas(table: list[Row]) -> bool:
    """Whether some comma can be nothing else, and no cell has a point."""
    cells = [cell for row in table for cell in row.cells]
    is_certain = any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells)
    return is_certain and not any("." in cell for cell in cells)


def _check_marks(table: list[Row], delimiter: str) -> None:
    """Where semicolons part the cells, 1.234 is often 1234. And 1 234 may be one number."""
    if delimiter == ";":
        doubtful = [(line, cell) for line, cells in table for cell in cells if "." in cell]
    elif delimiter == " " and len(table[0].cells) > 1:
        doubtful = [(line, " ".join(cells)) for line, cells in table]
    else:
        return
    if doubtful and all(_MAYBE_THOUSANDS.fullmatch(text) for _, text in doubtful):
        line, text = doubtful[0]
        raise InvalidArgumentError(
            f"line {line}: {show(text)} may have a thousands separator; "
            "save the file with none, and with commas between the cells"
        )


def _number(cell: str) -> Number | None:
    # `complex` alone would also read "j", and an accountant's "(2)" as 2.
    for kind in (complex,) if _IMAGINARY.search(cell) else (int, float):
        with suppress(ValueError):
            return kind(cell)
    return _WORDS.get(cell.lower())


def _not_a_number(place: str, cell: str, has_others: bool) -> InvalidArgumentError:
    if not cell:
        return InvalidArgumentError(f"{place}: the cell is empty; write nan if that is meant")
    if re.fullmatch(r"[-+]?\d[\d.,'\s]*", cell):
        advice = "; save it with a decimal point, and no thousands separator"
    else:
        advice = "; FILE:NAME,NAME picks columns by their headings" * has_others
    return InvalidArgumentError(f"{place}: {show(cell)} is not a plain number{advice}")
