"""What single cells mean, and what a whole column decides about them."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import graphnet as gn
from graphnet.data import Table
from graphnet.data.column_types import ColumnTypes
from graphnet.data.tables import table as tables
from graphnet.errors import DataError
from graphnet.spec import DataSpec

NAN = np.nan


def rule_of(cells, **options):
    return ColumnTypes(Table({"a": cells}), DataSpec(**options)).feature("a")


def parsed(cells, kind="number", **options):
    return rule_of(cells, columns={"a": kind}, **options).values(Table({"a": cells}))


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234,5", "1.234", "−2"], {}, [1234.5, 1234, -2]),
        (["$1,234.50", "1,234", "(2)", "12%", "1 000"], {}, [1234.5, 1234, -2, 12, 1000]),
        (["12.5-", "3", "1,234.5-"], {}, [-12.5, 3, -1234.5]),
        ([" $-  ", "$(1,200.50)", "($3)", "-$4", "₹1,25,000.00"], {}, [0, -1200.5, -3, -4, 125000]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["$1,234"], {}, [1234]),
        (["1.234"], {}, [1.234]),
        (["1.250", "950", "300", "410"], {}, [1250, 950, 300, 410]),
        (["1.250", "0", "999"], {}, [1.25, 0, 999]),
        ([Decimal("1.250"), np.float32(0.5), 3, None, pd.NA], {}, [1.25, 0.5, 3, NAN, NAN]),
        (["?", "NA", "", "#DIV/0!", "-99.0", "x"], {"missing": ["-99", "x"]}, [NAN] * 6),
        (np.float32([-99.9, 1]), {"missing": ["-99.9"]}, [NAN, 1]),
        (np.ma.masked_equal([-9999, 1], -9999), {}, [NAN, 1]),
        (np.ma.masked_equal([-9999.0, 1], -9999), {}, [NAN, 1]),
    ],
)
def test_numbers_as_people_write_them(cells, options, numbers):
    np.testing.assert_array_equal(parsed(cells, **options), numbers)


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["1,234", "5"], "number", "row 0, column 'a': '1,234' may hold .*data.decimal"),
        (["1.251", "950", "300", "410"], "number", "'1.251' may hold .*data.decimal"),
        (["1.5", "2,5", "1.250"], "number", "row 2, .*'1.250' can be read in two ways"),
        (["1$2"], "number", "is not a number"),
        ([1.0, np.inf], "number", "row 1, .*'inf' is not a number"),
        (["01/02/1970"], "date", "'01/02/1970' may have the day or the month first.*date_order"),
        (["2023-02-30"], "date", "is not a date"),
        ([3600], "time", "is not a time"),
        (["yes", "2"], "boolean", "row 1, .*neither yes nor no"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_place(cells, kind, message):
    with pytest.raises(DataError, match=message):
        parsed(cells, kind)


def test_other_columns_prove_the_decimal_mark():
    table = Table({"a": ["1.234"], "b": ["0,5"]})
    assert ColumnTypes(table, DataSpec()).number("a").values(table).tolist() == [1234]


@pytest.mark.parametrize(
    "cell",
    [
        *("1970-01-31", "31/01/1970", "1/31/70", "31.01.1970", "31 Jan 1970", "1970/01/31"),
        *("31 Jan 70", "31-Jan-70", "Saturday, January 31, 1970", "1/31/1970 12:00 AM"),
        *("1970-01-31T02:00:00+02:00", "1970-01-31T00:00:00.000Z", "1970-01-30 24:00"),
        *(dt.date(1970, 1, 31), np.datetime64("1970-01-31", "ns"), pd.Period("1970-01-31")),
        pd.Timestamp("1970-01-31 01:00", tz="Europe/Oslo"),
    ],
)
def test_dates_as_people_write_them(cell):
    assert parsed([cell], "date").tolist() == [30]
    assert parsed(pd.Series([cell]), "date").tolist() == [30]


def test_a_column_proves_its_order_and_its_century():
    assert parsed(["01/02/1970"], "date", date_order="dmy").tolist() == [31]
    assert parsed(["01/02/1970", "01/13/1970"], "date", date_order="dmy").tolist() == [1, 12]
    years = [f"31 Jan {year % 100:02}" for year in range(1945, 2006)]
    assert (np.diff(parsed(years, "date")) > 0).all()


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["18.00.00", "00.30.00"], [64800, 1800]),
        (["6:30 PM", "12:05 am", "07:00:01.5"], [66600, 300, 25201.5]),
        (["59:30", "1:02:10"], [3570, 3730]),
        (["1 days 00:00:02", "-1 days +23:59:00", "2 days, 0:00:00"], [86402, -60, 172800]),
        ([dt.time(1), dt.timedelta(days=1)], [3600, 86400]),
        (pd.to_timedelta([1, None], "min"), [60, NAN]),
        (pl.Series([dt.timedelta(minutes=1), None]), [60, NAN]),
    ],
)
def test_times_and_durations_are_seconds(cells, seconds):
    np.testing.assert_array_equal(rule_of(cells).values(Table({"a": cells})), seconds)


@pytest.mark.parametrize(
    ("usual", "late", "facts"),
    [
        ("1.250", "2,5", {"decimal": ","}),
        ("01/02/2024", "01/13/2024", {"order": "mdy"}),
        ("12", "012", {"kind": "category"}),
        ("12", "02134", {"kind": "category"}),
    ],
)
@pytest.mark.parametrize("small_file", [0, 2**30])
def test_one_cell_anywhere_decides(csv, monkeypatch, small_file, usual, late, facts):
    monkeypatch.setattr(tables, "SMALL_FILE", small_file)
    cells = [usual] * 1501 + [late] + [usual] * 1500
    table = Table(csv("a;b\n" + "".join(f"{cell};x\n" for cell in cells)))
    assert facts.items() <= dict(ColumnTypes(table, DataSpec()).feature("a")).items()


@pytest.mark.parametrize("column", [np.ma.masked_equal([-9999.0, 1], -9999), [np.array(NAN), 1]])
def test_a_column_may_start_with_an_array_that_has_no_axes(column):
    values = np.linspace(-2, 2, 50)
    model = gn.compile(gn.template("linear"), data={"v": values, "y": values}, target="y")
    with pytest.warns(UserWarning, match="'v' has 1 missing"):
        found, expected = model.predict({"v": column}), model.predict({"v": [NAN, 1]})
    np.testing.assert_array_equal(found, expected)
