"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Iterable

# All in the form that `key_of` gives.
MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These could be categories or labels, so they mark a missing value only among numbers or dates.
NO_NUMBER = MISSING | {"-", "--", "–", "—", ".", "..", "none", "missing", "unknown"}
NO_NUMBER |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "on", "1"], 1.0)
TRUTHS |= dict.fromkeys(["false", "no", "n", "f", "off", "0"], 0.0)

_UNIT = r"(?:\s?[$€£¥₹%]\s?)?"
_NUMBERS = {
    decimal: re.compile(
        rf"(?P<sign>[-+]?){_UNIT}(?P<late_sign>-?)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)"
        rf"(?:[{decimal}](?P<part>\d*))?(?P<power>[eE][-+]?\d+)?{_UNIT}",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_NARROW = {code + 0xFEE0: code for code in range(33, 127)} | {ord("−"): ord("-")}  # of full width
_PLAIN = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")  # Most are, and this is quick.
_ACCOUNTING = re.compile(r"\((.+)\)|(.+)-")  # Both are negative.
_QUANTITY = re.compile(r"(.*?\d) ?((?:°|[^\W\d_])(?:[^\W_]|/){0,9})")


def tidy(cell: str) -> str:
    """With one spelling for accents and spaces."""
    return " ".join(unicodedata.normalize("NFC", cell).replace("\0", "").split())


def _folded(cell: str) -> str:
    return tidy(cell).translate(_NARROW).casefold()


def key_of(cell: str) -> str:
    """Cells with one key are one value: "Male" and " male", or "3" and "3.0"."""
    text = _folded(cell)
    if text[-1:].isdigit() and len(text) < 16 and not re.search(r",\d{3}$", text):
        number = number_of(text.replace(",", "."), ".")
        if number is not None:
            return repr(number).removesuffix(".0")
    return text


def name_key(name: str) -> str:
    """Column names with one key are one name: "Body Mass", "body_mass" and "bodyMass"."""
    return re.sub(r"[\s_-]", "", _folded(name))


def number_of(cell: str, decimal: str) -> float | None:
    """Reads 1e3, "1 234.5", $12, 12% (as 12), and (12) or 12- (as -12). None if it is none."""
    text = tidy(cell).translate(_NARROW)
    if negative := _ACCOUNTING.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    match = _NUMBERS[decimal].fullmatch(text)
    if not match or not (match["whole"] or match["part"]):
        return None
    whole = re.sub(r"\D", "", match["whole"])
    sign = match["late_sign"] or match["sign"]
    number = float(f"{sign}{whole}.{match['part'] or 0}{match['power'] or ''}")
    return number if math.isfinite(number) else None


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell)) or any(number_of(cell, mark) is not None for mark in ".,")


def unit_of(cell: str) -> str:
    """The "kg" of "12 kg" or "12kg"; empty if the cell is no number with a unit."""
    match = _QUANTITY.fullmatch(tidy(cell))
    return match[2] if match and is_number(match[1]) else ""


def without_unit(cell: str, unit: str) -> str:
    return tidy(cell).removesuffix(unit).rstrip() if unit else cell


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some number must have been written with. "1,234" proves neither."""
    marks: set[str] = set()
    for cell in cells:
        if ("," in cell or "." in cell) and ("," in cell or "." not in marks):
            fitting = [mark for mark in ".," if number_of(cell, mark) is not None]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks
