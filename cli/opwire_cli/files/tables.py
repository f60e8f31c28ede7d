"""A table of numbers, from CSV as programs and spreadsheets save it. Doubtful input is refused."""

import csv
import re
from contextlib import suppress
from typing import Any, NoReturn

from opwire_core.dtypes import Number
from opwire_core.errors import InvalidArgumentError, show, suggest

Rows = dict[int, list[str]]
"""The cells of each row, by its line number."""

_HEADING = re.compile(
    r"(?!(#?n/?a|n\. ?[ad]\.?|null|none|nil|missing|unknown|pending|tb[acd]|no data|not \w+)$)"
    r"(?!(#\S+[!?]|(?-i:[A-Z]{3}) ?[-\d.,]+)$)"
    r"(?!(about|approx\w*|around|roughly|over|under|\w+ than|at \w+st|up to)\W+[\d.,]+$)"
    r"[#%'(\[\s]*([^\W\d]|\ufffd)",
    re.I,
)
"""Text, but not a missing value, a spreadsheet's error, an amount of money or an estimate."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([., ]\d{3})+")


def read_table(text: str, columns: str | None, header: bool | None, takes_nan: bool) -> Any:
    """Nested lists, less any axis of length 1. `columns` names headings, with commas between."""
    rows, comments, delimiter = _parse(text)
    names, body = _split_heading(rows, comments, True if columns else header)
    picked = _pick(names, body, columns)
    # Bare delimiters are how pandas writes all NaN, and how a spreadsheet pads a table's ends.
    filled = [line for line, cells in body.items() if any(cells) or len(cells) == 1]
    for line, cells in body.items():
        if not filled[0] <= line <= filled[-1]:
            _refuse(line, "this may be an empty line or a row of NaN; delete it, or write nan")
        if len(cells) <= max(picked):
            _refuse(line, f"{show(cells)} has too few cells; write nan for any that are missing")
    table = {line: [cells[at] for at in picked] for line, cells in body.items()}
    point, numbers = _decimal_mark(table, delimiter), []
    for line, cells in table.items():
        row = [_number(cell.replace(point, ".") or "nan" * takes_nan) for cell in cells]
        if None in row:
            cell, at = cells[row.index(None)], picked[row.index(None)]
            fault = f"{show(cell)} is not a plain number" if cell else "an integer can't be empty"
            if re.fullmatch(r"[-+]?\d[\d.,'\s]*", cell):
                fault += "; save it with a decimal point, and no thousands separator"
            elif cell and len(row) > 1:
                fault += "; FILE:NAME,NAME picks columns by their headings"
            _refuse(f"{line}, column {show(names[at]) if names else at + 1}", fault)
        numbers.append(row if len(row) > 1 else row[0])
    return numbers if len(numbers) > 1 else numbers[0]


def _parse(text: str) -> tuple[Rows, Rows, str]:
    """The rows, the comments such as `np.savetxt` writes above and below, and the delimiter."""
    lines = re.split(r"\r\n?|\n", text.rstrip("\x1a").replace("\N{MINUS SIGN}", "-"))
    notes = {at for at, line in enumerate(lines, 1) if re.match(r"#(\s|$)", line)}
    quote = "'" if re.search(r"(?m)(^|[\t;|,] ?)'.*'", text[:4096]) and '"' not in text else '"'
    # Titles come first, so the delimiter is sniffed from the last line of data.
    data = [line for at, line in enumerate(lines, 1) if at not in notes and line.strip()] or [""]
    sample = re.sub(f"{quote}.*?{quote}", "0", data[-1]).strip(" ")[:4096]
    delimiter, sniffer = ";" if ";" in text else ",", csv.Sniffer()
    sniffer.preferred = list("\t;|, ")
    with suppress(csv.Error):  # a single column has none
        delimiter = sniffer.sniff(sample, "\t;|, ").delimiter
    bare = (line[at in notes :].strip(" ") + "\n" for at, line in enumerate(lines, 1))
    reader = csv.reader(bare, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    try:
        parsed = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        _refuse(reader.line_num, str(error))
    rows = {line: cells for line, cells in parsed if lines[line - 1].strip() or cells[1:]}
    return rows, {line: rows.pop(line) for line in sorted(notes & rows.keys())}, delimiter


def _split_heading(rows: Rows, comments: Rows, header: bool | None) -> tuple[list[str], Rows]:
    """The columns' names, if there are any, and the rows below them. Titles are dropped."""
    texts = {line: list(filter(None, cells)) for line, cells in rows.items() if any(cells)}
    start = next((line for line, cells in texts.items() if not all(map(_is_text, cells))), None)
    if start is None:
        raise InvalidArgumentError("it has no rows of numbers")
    first, above = rows[start], [line for line in texts if line < start]
    below = {line: cells for line, cells in rows.items() if line > max(above, default=0)}
    if above:
        last = texts[above[-1]]
        has_heading_above = len(texts.get(above[-1] - 1, ())) >= len(last)
        if has_heading_above and not header and re.search(r"(?<!\w)\d", " ".join(last)):
            _refuse(above[-1], f"{show(', '.join(last))} may be a value; if not, pass --header")
        return rows[above[-1]], below
    if notes := [cells for at, cells in comments.items() if at < start and cells[len(first) - 1 :]]:
        return notes[-1], below
    rest = {line: cells for line, cells in rows.items() if line > start}
    if header and len(texts) > 1:
        return first, rest
    if header is None and len(texts) > 1 and texts[start] == [*map(str, range(len(texts[start])))]:
        cells = [cell for row in rest.values() for cell in row[not first[0] :]]
        if not first[0] or not any(isinstance(_number(cell), int) for cell in cells):
            _refuse(start, "these may be pandas's names for columns; pass --header or --no-header")
    return [], below


def _is_text(cell: str) -> bool:
    return bool(_HEADING.match(cell)) and _number(cell) is None


def _pick(names: list[str], body: Rows, columns: str | None) -> list[int]:
    """The positions of the columns to read."""
    filled = {at for cells in body.values() for at, cell in enumerate(cells) if cell}
    for line in (line for line, cells in body.items() if names and any(cells[len(names) :])):
        _refuse(line, "it has more cells than the heading; are its commas decimal commas?")
    if columns is None:
        if any(names[min(filled) :]) and not names[min(filled)]:
            _refuse(min(body), "column 1 has no heading and may be an index; use FILE:NAME,NAME")
        return sorted(filled | {at for at, name in enumerate(names) if name})
    wanted = [columns] if columns in names else [name.strip() for name in columns.split(",")]
    for name in (name for name in wanted if names.count(name) != 1):
        found = f"it has {names.count(name) or 'no'} columns headed {show(name)}"
        raise InvalidArgumentError(f"{found}; {suggest(name, filter(None, names))}")
    return [names.index(name) for name in wanted]


def _decimal_mark(table: Rows, delimiter: str) -> str:
    """A comma, if some comma can be nothing else and no cell has a point."""
    cells = [(line, cell) for line, row in table.items() for cell in row]
    spaced = delimiter == " "
    # Between semicolons 1.234 is often 1234, and between spaces 1 234 may be one number.
    doubtful = [(line, cell) for line, cell in cells if "." in cell and delimiter == ";"]
    doubtful += [(line, " ".join(row)) for line, row in table.items() if row[1:] and spaced]
    if doubtful and all(_THOUSANDS.fullmatch(text) for _, text in doubtful):
        line, text = doubtful[0]
        _refuse(line, f"{show(text)} may have a thousands separator; save it with none")
    is_certain = any("," in cell and not _THOUSANDS.fullmatch(cell) for _, cell in cells)
    return "," if is_certain and not any("." in cell for _, cell in cells) else "."


def _number(cell: str) -> Number | None:
    # `complex` alone would also read "j", and an accountant's "(2)" as 2.
    for kind in (complex,) if re.search(r"(?i)([\d.]|nan|inf)j", cell) else (int, float):
        with suppress(ValueError):
            return kind(cell)
    return {"true": True, "false": False}.get(cell.lower())


def _refuse(place: int | str, fault: str) -> NoReturn:
    raise InvalidArgumentError(f"line {place}: {fault}")
