"""What is wrong with a spec, and where."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from graphnet.errors import SpecError

JsonPath: TypeAlias = tuple[str | int, ...]

_MOST_SHOWN = 30


class Problem(NamedTuple):
    """One mistake in a spec, with the JSON path to it and the node that it concerns."""

    path: JsonPath
    message: str  # the cause, and then the likely fix
    node: str | None = None
    # "key" for one that is missing or unknown, and "shape" for what an op says of its inputs.
    kind: Literal["key", "shape", "other"] = "other"

    def under(self, *path: str | int) -> "Problem":
        """The same problem, seen from the object that holds this one at `path`."""
        return self._replace(path=(*path, *self.path))

    def __str__(self) -> str:
        place = "".join(map(_step, self.path)).removeprefix(".")
        if self.node is not None:
            place = f"{place} (node {self.node!r})" if place else f"node {self.node!r}"
        return f"{place}: {self.message}" if place else self.message


class InvalidSpec(SpecError, ValueError):
    """Holds every problem found. It is a ValueError so that pydantic passes it up with a path."""

    def __init__(self, problems: Iterable[Problem], file: Path | None = None):
        self.problems = list(problems)
        self.file = file
        super().__init__(self.problems, file)

    def __str__(self) -> str:
        prefix = f"{self.file}: " if self.file else ""
        lines = [f"{prefix}{problem}" for problem in self.problems[:_MOST_SHOWN]]
        if len(self.problems) > _MOST_SHOWN:
            lines.append(f"{prefix}and more.")
        return "\n".join(lines)


def refuse(problems: Iterable[Problem], file: Path | None = None) -> None:
    """Raises `InvalidSpec` if there are problems. One in a repeated block is reported once."""
    distinct: dict[tuple[JsonPath, str], Problem] = {}
    for problem in problems:
        distinct.setdefault((problem.path, problem.message), problem)
        if len(distinct) > _MOST_SHOWN:
            break
    if distinct:
        raise InvalidSpec(distinct.values(), file) from None


def _step(key: str | int) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f".{key}"
    return f"[{json.dumps(key, ensure_ascii=False)}]"
