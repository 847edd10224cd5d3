"""Numbers from a table's text cells, as spreadsheets write them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.extras import import_extra
from rollick.offline.arrays import GAP, RowError

MARKS = {"point": ".", "comma": ","}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
"""Besides the mark that is not the decimal one, these group thousands."""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def decimal_mark(columns: Mapping[str, Any], usual: str | None) -> str:
    """The one that these columns of text show, or else the `usual` one of such a file.

    A mark before exactly three digits, as in 1,234, shows nothing: it may group thousands.
    """
    compute = import_extra("pyarrow.compute", "data")
    unsure: list[tuple[int, str, str, str]] = []
    for name, cells in columns.items():
        shown = dict.fromkeys(MARKS.values(), 0)
        for mark in shown:
            if not compute.any(compute.match_substring(cells, mark)).as_py():
                continue
            is_last = compute.match_substring_regex(cells, rf"^[^{mark}]*[{mark}]\d+([eE].*)?$")
            may_group = compute.match_substring_regex(cells, rf"^\D?[1-9]\d?\d?[{mark}]\d\d\d$")
            shown[mark] = compute.sum(compute.and_not(is_last, may_group)).as_py()
            if (index := compute.index(may_group, True).as_py()) >= 0 and mark != usual:
                unsure.append((index, name, cells[index].as_py(), mark))
        if any(shown.values()):
            return max(shown, key=shown.__getitem__)  # A stray cell is then the one that is named.
    for index, name, cell, mark in unsure:
        word = "point" if mark == "." else "comma"
        raise RowError(
            index,
            name,
            f"has {cell}, and no cell shows whether that {word} is a decimal mark or groups "
            "thousands. Set pretrain.columns.decimal to point or comma",
        )
    return usual or "."


def to_numbers(name: str, cells: Any, mark: str) -> Array:
    """float64 [rows], from an Arrow array of trimmed text."""
    arrow, compute = (import_extra(each, "data") for each in ("pyarrow", "pyarrow.compute"))
    other = "," if mark == "." else "."
    if not compute.any(compute.match_substring(cells, other)).as_py():
        try:
            plain = cells if mark == "." else compute.replace_substring(cells, mark, ".")
            return compute.cast(plain, "float64").to_numpy()
        except arrow.ArrowInvalid:
            pass  # Most columns need none of the slower work below.

    text = compute.replace_substring(compute.utf8_lower(cells), "\N{MINUS SIGN}", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = compute.if_else(compute.equal(text, word), digit, text)
    groups = f"[{other}{_SPACES}]"
    is_grouped = compute.match_substring_regex(
        text, rf"^[+-]?[1-9]\d?\d?({groups}\d\d\d)+([{mark}]\d*)?$"
    )
    text = compute.if_else(is_grouped, compute.replace_substring_regex(text, groups, ""), text)
    has_other = compute.match_substring(text, other)
    text = compute.replace_substring(text, mark, ".")
    is_number = compute.and_not(compute.match_substring_regex(text, _NUMBER), has_other)
    if (index := compute.index(is_number, False).as_py()) >= 0:
        if not (cell := cells[index].as_py()):
            raise RowError(index, name, GAP)
        has_digits = cell.strip("+-").replace(other, "").isdecimal()
        why = f" in a table whose decimal mark is {mark!r}" if has_digits else ""
        raise RowError(index, name, f"has {cell!r:.60}, which is not a number{why}")
    return np.asarray(compute.cast(text, "float64").to_numpy())
