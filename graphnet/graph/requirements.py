"""What a graph requires of its named sizes, so that data can be checked before it is used."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphnet.ir import Dims, Size, Tensor, ancestors, describe, is_named
from graphnet.ir.sizes import can_match, size_names

MAX_LENGTH = 2**22  # of any named size

_USUAL, _LARGEST_EXAMPLE = 32, 4096
_NO_LIMIT = 2**18


class Requirement(NamedTuple):
    """A condition on named sizes: `size` must be 0, or with `may_exceed` at least 0."""

    node: str
    size: Size
    may_exceed: bool
    need: str  # in words

    def is_met(self, sizes: Mapping[str, Any]) -> Any:
        """Whether it holds for `sizes`, which are numbers or arrays with one for each row."""
        value = self.size.evaluate(sizes)
        return value >= 0 if self.may_exceed else value == 0


def size_requirements(values: Iterable[Tensor]) -> list[Requirement]:
    """The conditions under which every tensor behind `values` has a valid shape."""
    found: dict[tuple[Size, bool], Requirement] = {}
    for tensor in ancestors(values):
        for size, may_exceed, need in _needs(tensor):
            if isinstance(size, Size):
                requirement = Requirement(tensor.origin, size, may_exceed, need)
                found.setdefault((size, may_exceed), requirement)
    return list(found.values())


def _needs(y: Tensor) -> Iterator[tuple[int, bool, str]]:
    source = y.operands[0].dims if y.operands else ()
    if not is_named((*y.dims, *source)):
        return
    for size in y.dims:
        yield size - 1, True, f"{size} to be at least 1"
    if y.op == "reshape":
        need = f"the shapes {describe(source)} and {describe(y.dims)} to match"
        yield prod(source) - prod(y.dims), False, need
        for old, new in zip(source, y.dims, strict=False) if len(source) == len(y.dims) else ():
            if isinstance(old, Size) and isinstance(new, Size) and old.names == new.names:
                yield (old - new) * can_match(old, new), False, need
    elif y.op == "slice":
        picks = zip(y.attrs["starts"], y.attrs["steps"], y.dims, source, strict=True)
        for start, step, count, size in picks:
            first, last = (start, start + step * (count - 1))[:: 1 if step > 0 else -1]
            yield first, True, f"{first} to be at least 0"
            yield size - last - 1, True, f"{last + 1} to be at most {size}"


def greatest_size(size: int, requirements: list[Requirement]) -> int | None:
    """The largest value that a named size's own requirements allow, or None for no limit."""
    if not isinstance(size, Size):
        return size
    options = np.arange(1, _NO_LIMIT + 1)
    fits = np.ones(len(options), bool)
    for each in requirements:
        if each.size.names == size.names:
            fits &= each.is_met(dict.fromkeys(size.names, options))
    greatest = int(options[fits].max(initial=1))
    return greatest if 2 * greatest <= _NO_LIMIT else None


def example_sizes(shapes: Iterable[Dims], requirements: list[Requirement]) -> dict[str, int]:
    """One value for all named sizes: the nearest to 32 that meets the requirements."""
    names = sorted(size_names(size for dims in shapes for size in dims))
    options = np.arange(1, _LARGEST_EXAMPLE + 1)
    met = [each.is_met(dict.fromkeys(names, options)) for each in requirements]
    fitting = options[np.all(met, axis=0)] if met else options
    nearest = fitting[abs(fitting - _USUAL).argmin()] if len(fitting) else _USUAL
    return dict.fromkeys(names, int(nearest))
