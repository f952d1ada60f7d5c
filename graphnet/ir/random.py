"""A counter-based random number generator, for any kind of unsigned 32-bit integer.

These functions run both on NumPy arrays and on the code generators' symbolic values, so every
backend and thread count draws the same numbers.
"""

from typing import Protocol, Self, TypeVar


class _Bits(Protocol):
    def __xor__(self, other: Self, /) -> Self: ...
    def __rshift__(self, bits: int, /) -> Self: ...
    def __mul__(self, factor: int, /) -> Self: ...


Word = TypeVar("Word", bound=_Bits)

FRACTION_BITS = 24  # what float32 holds exactly, so that both float types draw alike

_GOLDEN_RATIO = 0x9E3779B1  # 2³² / φ, odd: spreads consecutive counters apart


def _scramble(word: Word) -> Word:
    """A bijection in which each input bit flips about half of the output bits."""
    word = (word ^ (word >> 16)) * 0x85EBCA6B
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return word ^ (word >> 16)


def absorb(key: Word, counter: Word) -> Word:
    """Mixes a counter into a key, and returns the new key."""
    return _scramble(key ^ (counter * _GOLDEN_RATIO))


def step_key(stream: Word, seed: Word, step: Word) -> Word:
    """The key of one random tensor in one step. Absorb the row into it, then the position."""
    return absorb(absorb(_scramble(stream), seed), step)


def fraction(word: Word) -> Word:
    """The numerator of a uniform number in [0, 1), over 2 ** FRACTION_BITS."""
    return word >> (32 - FRACTION_BITS)
