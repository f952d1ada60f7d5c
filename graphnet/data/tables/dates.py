"""The ways in which dates are written, as SQL that gives days since 1970, in UTC."""

import re
from typing import Literal

Order = Literal["dmy", "mdy"]
ORDERS: tuple[Order, ...] = ("dmy", "mdy")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOOKS = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){{1,2}}|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[- ]{_MONTH}[- ]\d+|{_MONTH} \d\d?,? \d{{4}})([ t]\d\d?:.*)?",
    re.IGNORECASE,
)
# Two-digit years come first: %Y would take 24 for the year 24.
_BY_ORDER = {
    "dmy": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"],
    "mdy": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"],
}
_PLAIN = ["%d.%m.%y", "%d.%m.%Y", "%Y.%m.%d", "%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y"]
_PLAIN += ["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def looks_like_date(cell: str) -> bool:
    return _LOOKS.fullmatch(cell) is not None


def days_sql(text: str, order: Order) -> str:
    formats = [day + time for time in _TIMES for day in _BY_ORDER[order] + _PLAIN]
    return (
        f"CASE WHEN regexp_matches({text}, '^\\s*\\d{{4}}[-/]') "
        f"THEN epoch(try_cast({text} AS TIMESTAMPTZ)) "
        f"ELSE epoch(try_strptime({text}, {formats})) END / 86400"
    )
