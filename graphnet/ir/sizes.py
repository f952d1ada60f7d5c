"""Named sizes, which are lengths of axes that the data gives, and arithmetic on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from graphnet.errors import ShapeError

if TYPE_CHECKING:  # A Size may stand wherever a shape holds an int.
    _Number = int
else:
    _Number = object

# Every usual stride divides this, so rounding does not tell two sizes apart at its multiples.
_DIVISIBLE = 2**12 * 3**4 * 5**2 * 7


class _Quotient(NamedTuple):
    dividend: Size
    divisor: int

    def __str__(self) -> str:
        is_name = str(self.dividend).isidentifier()
        return f"{self.dividend if is_name else f'({self.dividend})'} // {self.divisor}"


_Factors = tuple[str | _Quotient, ...]


class Size(_Number):
    """A whole number that is known only at run time: a polynomial in names and in quotients.

    It has one normal form, so `==` tells whether two sizes are the same for every value of the
    names. Arithmetic whose result is constant gives an int.
    """

    def __init__(self, terms: Mapping[_Factors, int]):
        self._terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), str(term[0]))))

    @classmethod
    def named(cls, name: str) -> Size:
        """The size that is just this name."""
        return cls({(name,): 1})

    @property
    def names(self) -> set[str]:
        """All the names that it depends on."""
        factors = (factor for factors in self._terms for factor in factors)
        return set().union(*({f} if isinstance(f, str) else f.dividend.names for f in factors))

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Its value, given a number, an array or a tensor for each name."""
        total: Any = 0
        for factors, coefficient in self._terms.items():
            term: Any = coefficient
            for f in factors:
                term = term * (values[f] if isinstance(f, str) else f[0].evaluate(values) // f[1])
            total = total + term
        return total

    def __repr__(self) -> str:
        def text(factors: _Factors, coefficient: int) -> str:
            is_product = len(factors) > 1 or abs(coefficient) != 1
            parts = [f"({f})" if is_product and not isinstance(f, str) else str(f) for f in factors]
            parts += [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            return ("- " if coefficient < 0 else "+ ") + " * ".join(parts)

        return " ".join(text(*term) for term in self._terms.items()).removeprefix("+ ")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(tuple(self._terms.items()))

    def __add__(self, other: int) -> int:
        if not isinstance(other, int | Size):
            return self._with_other(other)
        return _normal([*self._terms.items(), *_terms(other)])

    def __mul__(self, other: int) -> int:
        if not isinstance(other, int | Size):
            return self._with_other(other)
        return _normal(
            (tuple(sorted(a + b, key=str)), m * n)
            for a, m in self._terms.items()
            for b, n in _terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other if isinstance(other, int | Size) else self._with_other(other)

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, divisor: int) -> int:
        if isinstance(divisor, Size):
            return self._exact_quotient(divisor)
        if not isinstance(divisor, int):
            return self._with_other(divisor)
        whole = _normal((factors, n // divisor) for factors, n in self._terms.items())
        rest = _normal((factors, n % divisor) for factors, n in self._terms.items())
        if not isinstance(rest, Size):
            return whole
        for (inner, *others), n in (term for term in rest._terms.items() if term[0]):
            if isinstance(inner, _Quotient) and not others and n == 1:
                # (a // b + c) // d is (a + c · b) // (b · d).
                dividend = inner.dividend + (rest - Size({(inner,): 1})) * inner.divisor
                return whole + dividend // (inner.divisor * divisor)
        return whole + Size({(_Quotient(rest, divisor),): 1})

    def __mod__(self, divisor: int) -> int:
        return self - self // divisor * divisor

    def _exact_quotient(self, divisor: Size) -> int:
        (a, m), (b, n) = (next(iter(size._terms.items())) for size in (self, divisor))
        quotient = _normal([(tuple((Counter(a) - Counter(b)).elements()), m // n)])
        return quotient if quotient * divisor == self else self._refuse()

    def _with_other(self, other: object) -> Any:
        """Leaves the operation to `other` if that is a tensor, and refuses a float."""
        return self._refuse() if isinstance(other, float) else NotImplemented

    def _refuse(self, *_: object) -> NoReturn:
        raise ShapeError(
            f"it needs a number where a shape has the named size '{self}', which only the data "
            "gives. State that size, or first reduce over that axis"
        )

    __index__ = __int__ = __float__ = __pow__ = __rfloordiv__ = __rmod__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = __rtruediv__ = _refuse


def is_named(dims: Iterable[int]) -> bool:
    """Whether any of these sizes is a `Size`."""
    return Size in map(type, dims)


def size_names(dims: Iterable[int]) -> set[str]:
    return {name for size in dims if isinstance(size, Size) for name in size.names}


def value_of(size: int, values: Mapping[str, Any]) -> Any:
    """Evaluates a size that may be a plain number."""
    return size.evaluate(values) if isinstance(size, Size) else size


def typical(size: int, value: int = _DIVISIBLE) -> int:
    """A number that stands in for `size` in checks and estimates, before there is data.

    Each name gets a different multiple of `value`.
    """
    if not isinstance(size, Size):
        return size
    return int(size.evaluate({name: value * n for n, name in enumerate(sorted(size.names), 1)}))


def can_reach(size: int, least: int) -> bool:
    """Whether `size` is at least `least` for some long data, as both `m - n` and `n - m` are."""
    if not isinstance(size, Size):
        return size >= least
    others = dict.fromkeys(size.names, _DIVISIBLE)
    return any(size.evaluate(others | {name: _DIVISIBLE**2}) >= least for name in others)


def can_match(a: int, b: int) -> bool:
    """Whether two sizes are equal for suitable data, as `n // 2 * 2` and `n` are for even n."""
    return typical(a - b) == typical(a - b, 2 * _DIVISIBLE) == 0


def _terms(number: int) -> Iterable[tuple[_Factors, int]]:
    return number._terms.items() if isinstance(number, Size) else [((), number)]


def _normal(terms: Iterable[tuple[_Factors, int]]) -> int:
    """Adds up terms into the normal form, which is an int if no name is left."""
    sums: Counter[_Factors] = Counter()
    for factors, coefficient in terms:
        sums[factors] += coefficient
    kept = {factors: coefficient for factors, coefficient in sums.items() if coefficient}
    return Size(kept) if any(kept) else kept.get((), 0)
