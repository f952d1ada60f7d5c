"""Decides once, from a whole table, what each column holds and how its cells are written."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from graphnet.data.categories import Category, merge_spellings
from graphnet.data.numeric import AMBIGUOUS_NUMBER, Boolean, Date, Number, NumericRule, Time
from graphnet.data.splitting import SplitKeys
from graphnet.data.tables import Table, cells
from graphnet.data.tables.cells import key_of, keys_of, text_of, tidy
from graphnet.data.tables.column import EXACT_BELOW, Column
from graphnet.errors import DataError
from graphnet.spec import DataSpec

Rule = Number | Boolean | Date | Time | Category

_FEW = 20  # A column with so few distinct values is no id, unless no two rows share one.
_MOST_CODES = 5  # So few consecutive whole numbers are read as categories.
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|key|index|idx)|.*[a-z](Id|ID)|(?i:id[\W_].*)")
_SERIAL_NAME = re.compile(r"(?i:(.*[\W_])?(no|nr|serial|row|row.?num(ber)?)\.?|.*#)")
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d)?|__index_level_\d__|level_0")  # as pandas saves one


class ColumnTypes:
    """Infers the type of each column. Its rules can parse cells, but have no statistics yet."""

    def __init__(self, table: Table, options: DataSpec):
        self._table, self._options = table, options
        self._stated = {table.find(name): kind for name, kind in options.columns.items()}
        self._guesses: dict[str, NumericRule | None] = {}

    def feature(self, name: str) -> Rule | str:
        """The column's rule, or the reason to leave it out."""
        if kind := self._stated.get(name):
            makers: dict[str, Callable[[str], Rule]] = {"date": self._date, "time": self._time}
            makers |= {"number": self.number, "boolean": self.boolean, "category": self.category}
            return makers[kind](name)
        rule = self.numeric(name)
        if isinstance(rule, Number):
            return self._of_numbers(rule)
        return rule or self._of_words(name)

    def numeric(self, name: str) -> Number | Date | Time | None:
        """The rule for a column of numbers, dates or times. None for one of words or codes."""
        guess = self._guess(name)
        if isinstance(guess, Number):
            rule = self.number(name)
            are_truths = any(isinstance(cell, bool) for cell in self._table[name].sample)
            return None if are_truths or self._are_codes(rule) else rule
        return self._date(name) if isinstance(guess, Date) else self._time(name) if guess else None

    def number(self, name: str) -> Number:
        """The rule that reads a column as numbers.

        Its decimal mark is the column's own, or else the spec's, or else that of the other columns.
        """
        rule = self._sampled_number(name)
        marks = self._proven_marks(rule)
        mark = rule.decimal or min(marks, default=None) or self._options.decimal or self._table_mark
        return rule.model_copy(update={"decimal": mark or self._mark_by_size(rule)})

    def boolean(self, name: str) -> Boolean:
        return Boolean(name=name, missing=self._options.missing)

    def category(self, name: str) -> Category:
        """The rule that reads a column as categories.

        NA is taken for a value among codes such as EU and AS, and so are the words Na and Nan.
        """
        texts = {tidy(text_of(cell)) for cell in self._table[name].cells.values}
        marks = {
            text for text in texts if len(text) < 4 and text.casefold() in ("na", "nan", "nat")
        }
        others = texts - marks - {"", "?"} if marks else set()
        lengths = Counter(len(text) for text in others if text.isalpha() and text.isupper())
        values = (
            m for m in marks if m.istitle() or (m.isupper() and 2 * lengths[len(m)] > len(others))
        )
        kept = (*self._options.not_missing, *sorted(values))
        return Category(name=name, missing=self._options.missing, not_missing=kept)

    def split_keys(self, features: Sequence[Rule] = ()) -> SplitKeys | None:
        """The values of the columns `data.time` and `data.group`, or None if neither is set.

        If the time is one of the `features`, that rule parses it.
        """
        time, group, times, groups = self._options.time, self._options.group, None, None
        if time:
            [name] = self._table.require([time])
            rules = (rule for rule in features if self._table.find(rule.name) == name)
            rule = next((rule for rule in rules if isinstance(rule, NumericRule)), None)
            if not (rule := rule or self.numeric(name)):
                raise DataError(f"data.time is {time!r}, which holds neither dates nor numbers.")
            times = rule.values(self._table)
        if group:
            missing = self.category(group).missing_keys
            numbers, values = merge_spellings(self._table[group].cells, missing)
            groups = np.where(np.array(values)[numbers] == "", np.nan, numbers)
        return SplitKeys(times, groups) if time or group else None

    def _guess(self, name: str) -> NumericRule | None:
        """The rule that most cells fit. The few that do not are refused when they are read."""
        if name not in self._guesses:
            missing = self._options.missing
            kinds = [self._sampled_number(name), Date(name=name, missing=missing)]
            kinds.append(Time(name=name, missing=missing))
            misfits: dict[int, int] = {}
            for at, rule in enumerate([] if self._table[name].is_categorical else kinds):
                if 0 not in misfits.values() and (count := self._count_misfits(rule)) is not None:
                    misfits[at] = count
            self._guesses[name] = kinds[min(misfits, key=misfits.__getitem__)] if misfits else None
        return self._guesses[name]

    def _count_misfits(self, rule: NumericRule) -> int | None:
        """How many cells do not fit the rule, or None if they are too many to be typos."""
        column = self._table[rule.name]
        if not _is_likely(rule, column):
            return None
        bulk, readings = column.parse_in_bulk(rule.form), rule.other_readings(self._table)
        words = keys_of(self._options.not_missing)
        misfits, marks, values = [], [], self._table.rows - int(np.isnan(bulk.values).sum())
        values -= int((~np.isnan(bulk.values[bulk.rows])).sum())
        for cell, each, times in zip(bulk.cells.values, readings, bulk.cells.counts, strict=True):
            if each == (None, None):
                misfits.append(times)
            elif each[0] == each[0]:
                values += times
            elif key_of(text_of(cell)) in words:
                marks.append(times)
        if sum(misfits) > max(1, values / 5) or sum(misfits) >= values:
            return None
        are_values = marks or (misfits and min(misfits) > 1)  # such as "3+" among 0, 1 and 2
        if are_values and column.distinct_count() - len(misfits) <= _FEW:
            return None
        return int(sum(misfits))

    def _sampled_number(self, name: str) -> Number:
        """A rule with the unit and the decimal mark that a sample of the cells shows."""
        column, rule = self._table[name], Number(name=name, missing=self._options.missing)
        texts = [cell for cell in dict.fromkeys(column.sample) if isinstance(cell, str)]
        is_varied = len(texts) > _FEW or self._stated.get(name) == "number"
        if is_varied and any(map(cells.unit_of, texts[:5])):
            units = Counter(cells.unit_of(t) for t in texts if key_of(t) not in cells.NO_NUMBER)
            [(unit, times)] = units.most_common(1)
            rule = rule.model_copy(update={"unit": unit if times > 0.8 * units.total() else ""})
        for text in (text for text in texts if "." in text or "," in text):
            for at in cells.proven([rule.readings(text)]):
                return rule.model_copy(update={"decimal": ".,"[at]})
        if _is_likely(rule, column):
            # Only whole numbers are then parsed in bulk, so each cell with a mark is seen as
            # evidence.
            column.parse_in_bulk("")
        return rule

    def _proven_marks(self, rule: Number) -> set[Literal[".", ","]]:
        others = cells.proven(rule.other_readings(self._table))
        marks: tuple[Literal[".", ","], ...] = (".", ",")
        return {marks[at] for at in others} | ({rule.decimal} if rule.decimal else set())

    @cached_property
    def _table_mark(self) -> Literal[".", ","] | None:
        """The decimal mark of the table's other numbers, if they agree on one."""
        numbers = (rule for rule in map(self._guess, self._table.names) if isinstance(rule, Number))
        marks = {mark for rule in numbers for mark in self._proven_marks(rule)}
        return marks.pop() if len(marks) == 1 else None

    def _mark_by_size(self, rule: Number) -> Literal[".", ","] | None:
        """Decides what a cell such as 1.250 means from the sizes of the others.

        Beside 950 it is over a thousand, since with a decimal point 950 would be written 950.000.
        """
        bulk, readings = (
            self._table[rule.name].parse_in_bulk(rule.form),
            rule.other_readings(self._table),
        )
        pairs = zip(bulk.cells.values, readings, strict=True)
        doubtful = {c: min(abs(a), abs(b)) for c, (a, b) in pairs if a and b and abs(a - b) > 0}
        if not doubtful:
            return None
        first, plain = next(iter(doubtful)), np.abs(np.delete(bulk.values, bulk.rows))
        are_smaller = len(np.unique(plain[(plain > max(doubtful.values())) & (plain < 1000)])) > 2
        has_zero = any(re.search(r"[.,]\d\d0", cell) for cell in doubtful)
        if (are_smaller and has_zero) or re.search(r"[$£¥₹].*,", first):
            return "." if "," in first else ","
        if are_smaller:
            self._table.refuse(rule.name, first, AMBIGUOUS_NUMBER)
        return None

    def _are_codes(self, rule: Number) -> bool:
        """Whether numerals are codes: 02134, 012 beside 12, 1.10 beside 1.1, or very long ones."""
        column = self._table[rule.name]
        bulk = column.parse_in_bulk(rule.form)
        texts = [text_of(cell).strip() for cell in bulk.cells.values if not isinstance(cell, float)]
        padded = [text for text in texts if re.fullmatch("0[0-9]+", text)]
        plain = np.delete(bulk.values, bulk.rows) if padded else np.empty(0)
        if any(len(text) > 3 for text in padded) or np.isin(list(map(float, padded)), plain).any():
            return True
        long = sum(
            text.lstrip("-").isdecimal() and abs(float(text)) >= EXACT_BELOW for text in texts
        )
        if long > 1 and 2 * len(bulk.rows) > np.count_nonzero(bulk.values == bulk.values):
            return True
        sample = {cell for cell in column.sample if isinstance(cell, str)}
        has_marks = any("." in text or "," in text for text in sample)
        if not has_marks or len(sample) > 100 or column.distinct_count() > 100:
            return False
        counted = zip(column.cells.values, column.cells.counts, strict=True)
        keys = {key_of(text_of(cell)) for cell, times in counted if times > 1}
        return any("." in key and key[-1] == "0" and key.rstrip("0") in keys for key in keys)

    def _of_numbers(self, rule: Number) -> Rule | str:
        """The rule for a column of numbers, which may hold booleans, categories or ids."""
        name, values = rule.name, rule.values(self._table)
        present = values[values == values]
        if not len(present) or (present != np.floor(present)).any():
            return rule
        rows, distinct = len(present), np.unique(present)
        low, high, count = distinct[0], distinct[-1], len(distinct)
        is_first = name == self._table.names[0]
        if _INDEX_NAME.fullmatch(name) or (is_first and name in self._table.unnamed):
            return "saved index"
        if (low, high, count) == (0, 1, 2):
            is_bare = (None, None) not in self.boolean(name).other_readings(self._table)
            bounded = self.boolean(name).model_copy(update={"low": 0.0, "high": 1.0})
            return bounded if is_bare and not rule.marks else rule
        if 2 < count == high - low + 1 <= _MOST_CODES and rows >= 10 * count:
            return self.category(name)  # One-hot codes lose nothing, and assume no order.
        # Distinct numbers that lie this densely are a counter: measurements would sometimes repeat.
        is_dense = rows > 0.9 * (high - low) or (rows >= 200 and rows**2 > 40 * (high - low))
        is_counter = count == rows > _FEW and is_dense
        # A column of steps wider than 1, or of years, is a scale and no counter.
        is_scale = np.diff(distinct).min(initial=2) > 1 or 1800 <= low < high <= 2100
        is_serial = _SERIAL_NAME.fullmatch(name) or (
            is_first and not self._table.has_header and low >= 10_000
        )
        is_named = _ID_NAME.fullmatch(name)
        if (is_counter and not is_scale) or ((is_serial or is_named) and count > 0.9 * rows):
            return "id"
        return self.category(name) if is_named and name.lower().endswith("id") else rule

    def _of_words(self, name: str) -> Rule | str:
        """The rule for a column of words, or the reason to leave it out."""
        column = self._table[name]
        sample = [
            key for cell in column.sample if (key := key_of(text_of(cell))) not in cells.MISSING
        ]
        distinct = set(sample)
        if len(distinct) > (_FEW if len(distinct) < len(sample) else 4):
            filled = self._table.rows * len(sample) / len(column.sample)
            if 2 * len(distinct) > len(sample) and 2 * column.distinct_count() > filled:
                has_spaces = 2 * sum(" " in key for key in distinct) > len(distinct)
                return "free text" if has_spaces else "id"
        rule = self.category(name)
        keys = {key_of(text_of(cell)) for cell in column.cells.values} - rule.missing_keys
        is_boolean = {cells.TRUTHS.get(key) for key in keys} == {0, 1}
        return self.boolean(name) if is_boolean else rule

    def _date(self, name: str) -> Date:
        """The rule for dates, with the order of day and month that the cells show."""
        rule = Date(name=name, missing=self._options.missing, order=self._options.date_order)
        readings = rule.other_readings(self._table)
        if orders := Counter(at for each in readings for at in cells.proven([each])):
            rule = rule.model_copy(update={"order": ("dmy", "mdy")[orders.most_common(1)[0][0]]})
        # Two-digit years that run on from the 1960s to the 1970s are not split between centuries.
        days = np.array([a or b or 0 for a, b in readings])
        years = np.unique(1970 + days[days == days] // 365.2425)
        late = years[(years > 2000) & (years < 2069)]
        if len(late) and late[-1] >= 2060 and years[0] < 1980:
            gap = np.diff(late, prepend=2000).argmax()
            rule = rule.model_copy(update={"first_year": int(late[gap]) - 100 - 5})
        return rule

    def _time(self, name: str) -> Time:
        """The rule for times. Beside a cell such as 1:02:10, 59:30 is minutes and seconds."""
        rule = Time(name=name, missing=self._options.missing)
        readings = rule.other_readings(self._table)
        short = [each[0] or 0 for each in readings if cells.is_ambiguous(each)]
        is_mixed = any(a and a == b for a, b in readings)
        return rule.model_copy(update={"minutes_first": is_mixed and max(short, default=0) > 86400})


def _is_likely(rule: NumericRule, column: Column) -> bool:
    """Whether enough of a few sampled cells fit the rule to make trying all worth while."""
    found = [rule.readings(cell) for cell in column.sample[:: max(1, len(column.sample) // 12)]]
    filled = [each for each in found if each[0] == each[0]]
    return 4 * filled.count((None, None)) <= 3 * len(filled)
