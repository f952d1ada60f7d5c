"""Pure functions of one cell: a date as days since 1970 in UTC, and a time as seconds."""

import re
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from graphnet.data.tables.cells import Readings, folded

DAY = 86400.0  # seconds
FIRST_YEAR = 1969  # of the century that two-digit years lie in, as in POSIX

_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_NAME, _SHORT, _YEAR = rf"(?P<m>{'|'.join(_MONTHS)})[a-z]*\.?", r"\d\d?", r"(?P<y>\d{4}|\d\d)"
_EITHER_ORDER = re.compile(rf"(?P<d>{_SHORT})([-/])(?P<m>{_SHORT})\2{_YEAR}")
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<y>\d{{4}})([-/.])(?P<m>{_SHORT})\2(?P<d>{_SHORT})",
        rf"(?P<d>{_SHORT})\. ?(?P<m>{_SHORT})\. ?(?P<y>\d{{4}})",
        r"(?P<d>\d\d)\.(?P<m>\d\d)\.(?P<y>\d\d)",
        rf"(?P<d>{_SHORT})(?:st|nd|rd|th|\.)?[- /]?{_NAME},?[- /]?{_YEAR}",
        rf"{_NAME} (?P<d>{_SHORT})(?:st|nd|rd|th)?,? {_YEAR}",
        rf"{_NAME}[- ](?P<y>\d{{4}})",
        r"(?P<y>(?:19|20)\d\d)(?:-(?P<m>\d\d)|-?q(?P<q>[1-4]))",
    )
]
_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.*?\d)"
    r"(?:(?:,? |t)(\d\d?[:.][\d:.,]+(?: ?[ap]m)?) ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?)?"
)
_CLOCK = re.compile(r"(\d{1,18})(?::(\d\d)(?::(\d\d))?|\.(\d\d)\.(\d\d))([.,]\d+)?(?: ?([ap])m)?")
_DURATION = re.compile(r"(?:(-?\d{1,18}) days?,? ?)?([-+]?)(.*)")


def date_readings(cell: Any, first_year: int = FIRST_YEAR) -> Readings:
    """The cell's date if the day comes first, and if the month does."""
    cell = getattr(cell, "start_time", cell)  # of pandas' Period
    if isinstance(cell, date):
        seconds = (cell.toordinal() - _EPOCH) * DAY
        if isinstance(cell, datetime):
            seconds += _seconds(cell.time()) - _seconds(cell.utcoffset() or timedelta())
        return seconds / DAY, seconds / DAY
    stamp = _STAMP.fullmatch(folded(cell)) if isinstance(cell, str) else None
    clock = _clock(stamp[2])[0] if stamp and stamp[2] else 0.0
    if not stamp or clock is None or clock > DAY:
        return None, None
    if stamp[3]:
        clock -= int(stamp[3] + "60") * (60 * int(stamp[4]) + int(stamp[5] or 0))
    dmy, mdy = _days(stamp[1], first_year)
    return (
        None if dmy is None else (dmy * DAY + clock) / DAY,
        None if mdy is None else (mdy * DAY + clock) / DAY,
    )


def time_readings(cell: object) -> Readings:
    """The cell's seconds if 45:30 is hours and minutes, and if it is minutes and seconds."""
    if isinstance(cell, time | timedelta):
        return _seconds(cell), _seconds(cell)
    match = _DURATION.fullmatch(folded(cell)) if isinstance(cell, str) else None
    if not match or not (match[1] or match[3]):
        return None, None
    days, sign = int(match[1] or 0) * DAY, int(match[2] + "1")
    first, second = _clock(match[3] or "0:00")
    if first is None or second is None:
        return None, None
    return days + sign * first, days + sign * second


def _seconds(value: time | timedelta) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6


@lru_cache(2**16)
def _clock(text: str) -> Readings:
    if not (match := _CLOCK.fullmatch(text)):
        return None, None
    first, half = int(match[1]), match[7]
    second, third = int(match[2] or match[4]), int(match[3] or match[5] or 0)
    fraction = float((match[6] or "0").replace(",", "."))
    if second > 59 or third > 60 or (half and first > 12):
        return None, None
    hours = first % 12 + 12 * (half == "p") if half else first
    long, short = 3600 * hours + 60 * second + third + fraction, 60 * first + second + fraction
    if match[3] or match[5] or half:
        return long, long
    return short if match[6] else long, short


@lru_cache(2**16)
def _days(text: str, first_year: int) -> Readings:
    if match := _EITHER_ORDER.fullmatch(text):
        swapped = {"y": match["y"], "m": match["d"], "d": match["m"]}
        return _day(match.groupdict(), first_year), _day(swapped, first_year)
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    day = _day(match.groupdict(), first_year) if match else None
    return day, day


def _day(parts: dict[str, str], first_year: int) -> int | None:
    year, name = int(parts["y"]), parts["m"] or str(3 * int(parts["q"]) - 2)
    if len(parts["y"]) == 2:
        year = first_year + (year - first_year) % 100
    month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    try:
        return date(year, month, int(parts.get("d", 1))).toordinal() - _EPOCH
    except ValueError:
        return None
