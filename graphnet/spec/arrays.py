"""The forms of a node's `init`, `mask` and `share`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.plugin import Initializer
from graphnet.spec.base import configure, plain
from graphnet.spec.messages import shown
from graphnet.spec.placeholders import has_placeholder
from graphnet.spec.problems import InvalidSpec, Problem, refuse


def is_by_array(setting: object) -> bool:
    """Whether an `init` or `mask` is an object by array name, and not for the first array."""
    return isinstance(setting, dict) and "name" not in setting


def read_init(init: Any) -> Initializer | NDArray[np.float64]:
    """One array's initializer, or else its literal values."""
    return configure(Initializer, "name", init) if isinstance(init, str | dict) else _numbers(init)


def read_mask(mask: Any) -> NDArray[np.bool_]:
    values = _numbers(mask)
    if not np.isin(values, (0, 1)).all():
        raise InvalidSpec([Problem((), "must hold only 0 and 1.")])
    return values.astype(np.bool_)


def check_each(read: Callable[[Any], object], setting: object) -> Any:
    """Returns an `init` or `mask` as plain JSON, once `read` has accepted each array's part."""
    parts = plain(setting)
    if is_by_array(parts):
        refuse(each.under(name) for name, part in parts.items() for each in _faults(read, part))
    elif parts is not None:
        refuse(_faults(read, parts))
    return parts


def check_share(share: object) -> object:
    if isinstance(share, dict):
        refuse(_share_problems(share))
    return share


def _faults(read: Callable[[Any], object], part: object) -> list[Problem]:
    try:
        if not has_placeholder(part):
            read(part)
    except InvalidSpec as error:
        return error.problems
    return []


def _numbers(values: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InvalidSpec([Problem((), "its lists must be of equal length.")]) from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InvalidSpec([Problem((), f"must hold finite numbers, not {shown(values)}.")])
    return array.astype(np.float64)


def _share_problems(share: dict[str, Any]) -> Iterator[Problem]:
    if not share.keys() - {"transpose"}:
        yield Problem((), 'must name an array, as in {"weight": "encoder.weight"}.')
    for key, value in share.items():
        if has_placeholder(value):
            continue
        if key == "transpose" and not isinstance(value, bool):
            yield Problem((key,), f"must be true or false, not {shown(value)}.")
        if key != "transpose" and not (isinstance(value, str) and "." in value):
            yield Problem((key,), f'must be "NODE.ARRAY", not {shown(value)}.')
