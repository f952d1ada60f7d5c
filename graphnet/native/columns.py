"""Generates a table's encoding, from the same rules that `data` applies."""

from collections.abc import Sequence
from functools import reduce
from math import inf, tau

import numpy as np

from graphnet.codegen.llvm import polynomials
from graphnet.codegen.llvm.code import BOOL, F32, F64, I32, I64, POINTER, Function, Type, Value
from graphnet.data import Encoding
from graphnet.data.categories import Category
from graphnet.data.numeric import Boolean, NumericRule
from graphnet.data.tables.cells import tidy
from graphnet.native.arrays import BYTE, clipped, copy_bytes, fail_if
from graphnet.native.objects import LibraryModule
from graphnet.native.signature import Status

# Text is found by its FNV-1a hash, which needs no buffer for a tidied copy.
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
_HASH = Type("i64", unsigned=True)


def encoder(module: LibraryModule, encoding: Encoding) -> Function:
    """`encode(first, rows, out, *columns)` writes rows of all the inputs, and returns a status."""
    code = Function(I32, I64, I64, POINTER, *[POINTER] * len(encoding.features))
    first, rows, out, *columns = code.parameters
    has_text = any(isinstance(rule, Category) for rule in encoding.features)
    find = module.add("find", _finder()) if has_text else ""
    with code.loop(0, rows) as row:
        for rule, span, column in zip(encoding.features, encoding.spans(), columns, strict=True):
            place = out.at(F32, row.index * encoding.width + span.start)
            if isinstance(rule, Category):
                _category(module, find, rule, column.at(POINTER, first + row.index), place)
            else:
                _measure(rule, column.at(F64, first + row.index).load(F64), place)
    code.finish(code.constant(I32, Status.OK))
    return code


def _measure(rule: NumericRule, given: Value, out: Value) -> None:
    is_missing = given.differs(given)
    for mark in sorted(set(rule.marks)):
        is_missing |= given.equals(mark)
    value = is_missing.select(rule.fill or 0.0, given)
    is_refused = value.intrinsic("fabs").equals(inf)
    if rule.fill is None:
        is_refused |= is_missing
    if isinstance(rule, Boolean) and rule.low is None:
        is_refused |= given.differs(0) & given.differs(1) & (is_missing ^ 1)
    parts = [((clipped(value, *rule.bounds) - rule.mean) / rule.std).convert(F32)]
    fail_if(is_refused | parts[0].intrinsic("fabs").equals(inf), Status.BAD_VALUE)
    for period in rule.periods:
        turns = value / period
        angle = ((turns - (turns + 0.5).intrinsic("floor")) * tau).convert(F32)
        parts += (polynomials.sine(angle, is_cosine) for is_cosine in (False, True))
    for at, part in enumerate([*parts, is_missing.convert(F32)] if rule.flag else parts):
        out.at(F32, at).store(part)


def _category(module: LibraryModule, find: str, rule: Category, cell: Value, out: Value) -> None:
    code, rows = cell.code, rule.rows(rule.effects)
    numbers = {_hash(tidy(text)): number for text, number in rule.listed_spellings().items()}
    hashes = sorted(numbers)
    entries = np.array([(each, numbers[each]) for each in hashes], np.uint64)
    table = module.constants.pointer(code, entries)
    counts = map(code.integer, (len(entries), len(rows) - 1))
    number = code.call(I64, find, code.emit(POINTER, f"load ptr, {cell}"), table, *counts)
    found = module.constants.pointer(code, rows).at(F32, number * rule.width)
    copy_bytes(found, out, rows[0].nbytes)


def _hash(text: str) -> int:
    data = text.encode(errors="surrogatepass")
    return reduce(lambda total, byte: (total ^ byte) * _FNV_PRIME % 2**64, data, _FNV_START)


def _finder() -> Function:
    """`find(text, entries, count, default)` gives a category's number, by binary search.

    It looks for the text as it is spelt, and then in lower case.
    """
    code = Function(I64, POINTER, POINTER, I64, I64)
    text, entries, count, default = code.parameters
    empty = code.variable(code.constant(BYTE, 0))
    for wanted in _hashes(code.emit(BOOL, f"icmp eq {text}, null").select(empty, text)):
        with code.loop(0, 64, carried=[code.integer(0), count]) as halving:
            low, size = halving.carried
            middle = low + (size >> 1)
            goes_up = entries.at(I64, middle * 2).load(_HASH) <= wanted
            halving.carried = [goes_up.select(middle, low), size - (size >> 1)]
            halving.stop_if(halving.carried[1] <= 1)
        entry = entries.at(I64, halving.carried[0] * 2)
        code.return_if(entry.load(_HASH).equals(wanted), entry.at(I64, 1).load(I64))
    code.finish(default)
    return code


def _hashes(text: Value) -> Sequence[Value]:
    """Two hashes of the text with single spaces between its words: as is, and in lower case."""
    code = text.code
    start, no = code.constant(_HASH, _FNV_START), code.constant(BOOL, False)
    with code.loop(0, 2**62, carried=[start, start, no, no]) as each:
        *hashes, has_word, is_after_space = each.carried
        byte = text.at(BYTE, each.index).load(Type("i8", unsigned=True)).convert(_HASH)
        is_space = byte.equals(ord(" ")) | (byte - ord("\t") < 5) | byte.equals(0)
        lower = (byte - ord("A") < 26).select(byte | 0x20, byte)
        for at, letter in enumerate((byte, lower)):
            spaced = (hashes[at] ^ ord(" ")) * _FNV_PRIME
            spaced = (has_word & is_after_space).select(spaced, hashes[at])
            hashes[at] = is_space.select(hashes[at], (spaced ^ letter) * _FNV_PRIME)
        each.carried = [*hashes, has_word | (is_space ^ 1), is_space]
        each.stop_if(byte.equals(0))
    return each.carried[:2]
