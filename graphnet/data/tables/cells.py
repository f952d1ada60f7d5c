"""Pure functions of one cell: its text, the key that it is compared by, and its number."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

# A cell's value under each of two conventions, such as a decimal point and a decimal comma.
# None where it cannot be written so.
Readings = tuple[float | None, float | None]

# The marks of a missing value, as `key_of` gives them. Saved models rely on this set.
MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These could be categories or labels, so they mark a missing value only among numbers or dates.
NO_NUMBER = MISSING | {"-", "--", "–", "—", ".", "..", "none", "missing", "unknown"}
NO_NUMBER |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "on", "1"], 1.0)
TRUTHS |= dict.fromkeys(["false", "no", "n", "f", "off", "0"], 0.0)

_MOST_BITS = 2000  # Python may refuse to write a longer integer in decimal.
_NARROW = {code + 0xFEE0: code for code in range(33, 127)} | {ord("−"): "-", 0x2019: "'"}
_SYMBOL = re.compile(r"(?:US|R|A|C|NZ|HK)?\$|[€£¥₹₩₽%]")
_SIGNED = re.compile(r"([-+( ]*)(.*?)([-) ]*)")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_DIGITS = [
    re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{decimal}](\d*))?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
]
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.(?!000$)|,(?!\d{3}$))(\d+)")
_QUANTITY = re.compile(r"(.*?\d) ?((?:°|[^\W\d_])(?:[^\W_]|/){0,9})")


def native(cell: Any) -> Any:
    """The cell as a plain Python value. Every library's missing value becomes None."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def text_of(cell: object) -> str:
    """A native cell as a file would spell it."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, int) and cell.bit_length() > _MOST_BITS:
        return hex(cell)
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def tidy(text: str) -> str:
    """The text with accents in one normal form, and single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def folded(text: str) -> str:
    """The tidy text in lower case, with full-width characters as ASCII."""
    return tidy(text).translate(_NARROW).casefold()


def key_of(text: str) -> str:
    """The key by which cells are compared.

    "Male" and " male" have the same key, as have "3" and "3.0", but "1.1" and "1.10" do not.
    """
    key = folded(text).removesuffix(" 00:00:00")
    if decimal := _DECIMAL.fullmatch(key):
        return f"{decimal[1]}.{decimal[2]}" if decimal[2].strip("0") else decimal[1]
    return key


@lru_cache(256)
def keys_of(marks: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(key_of, marks))


def name_key(name: str) -> str:
    """The key by which names are compared: one for "Body Mass", "body_mass" and "bodyMass"."""
    return re.sub(r"[\s_-]", "", folded(name))


def number_readings(text: str) -> Readings:
    """The number in `text` if it has a decimal point, and if it has a decimal comma.

    It reads 1e3, "1 234.5", $12, 12% (as 12), and an accountant's (12), 12- and $- (-12, -12 and
    0).
    """
    text = tidy(text).translate(_NARROW)
    pieces = _SYMBOL.split(text, maxsplit=1)
    if len(pieces) == 2 and all(piece.strip("-+() ") for piece in pieces):
        return None, None
    signed = _SIGNED.fullmatch("".join(pieces))
    assert signed
    sign = _SIGNS.get((signed[1] + signed[3]).replace(" ", ""))
    if sign and not signed[2] and len(pieces) == 2:
        return 0.0, 0.0
    if sign is None:
        return None, None
    return _number(sign, _DIGITS[0], signed[2]), _number(sign, _DIGITS[1], signed[2])


def _number(sign: str, pattern: re.Pattern[str], digits: str) -> float | None:
    match = pattern.fullmatch(digits)
    if not match or not (match[1] or match[2]):
        return None
    whole = "".join(filter(str.isdigit, match[1]))
    number = float(f"{sign}{whole}.{match[2] or 0}{match[3] or ''}")
    return number if math.isfinite(number) else None


def is_number(text: str) -> bool:
    return number_readings(text) != (None, None)


def proven(readings: Iterable[Readings]) -> set[int]:
    """The conventions, 0 or 1, that some cell can only be read in. "1,234" proves neither."""
    return {int(a is None) for a, b in readings if (a is None) != (b is None)}


def is_ambiguous(readings: Readings) -> bool:
    first, second = readings
    return first is not None and second is not None and abs(first - second) > 0


def unit_of(text: str) -> str:
    """The "kg" of "12 kg" or "12kg"; empty if the cell is no number with a unit."""
    match = _QUANTITY.fullmatch(tidy(text))
    return match[2] if match and is_number(match[1]) and not is_number(text) else ""
