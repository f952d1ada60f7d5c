"""Reads a spec from a file or a dict."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from graphnet.errors import SpecError
from graphnet.spec.problems import InvalidSpec, JsonPath, Problem, refuse
from graphnet.spec.spec import Spec
from graphnet.spec.wording import shown

SpecLike: TypeAlias = Spec | Mapping[str, Any] | str | PathLike[str]

# What people write that JSON does not allow, by how the text goes on from the error.
_SLIPS = {
    r"//|/\*|#": "JSON has no comments.",
    r"['“”‘’]": 'JSON needs straight double quotes (").',  # noqa: RUF001
    r"```": "Remove the Markdown fence around it.",
    r"True|False|None": "JSON spells these true, false and null.",
    r"\.\d": "A number needs a digit before its point.",
    r"\Z": "The text ends too soon.",
}


class _Object(dict[str, Any]):
    """A JSON object that remembers the keys that it was given more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]):
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = [key for key, count in counts.items() if count > 1]


def load_spec(source: SpecLike) -> Spec:
    """Checks each key and option. How the nodes fit together is checked by `Graph`."""
    if isinstance(source, Spec):
        return source
    if isinstance(source, str | PathLike):
        return _read(Path(source))
    if isinstance(source, Mapping):
        return _validate(source)
    raise SpecError(f"a spec is a path, a dict or a Spec, not a {type(source).__name__}.")


def _read(file: Path) -> Spec:
    try:
        keys = json.loads(file.read_bytes(), object_pairs_hook=_Object)
    except OSError as error:
        raise SpecError(f"{file}: cannot read the spec: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise SpecError(f"{file}: {_syntax_error(error)}") from None
    except UnicodeDecodeError:
        raise SpecError(f"{file}: this is not Unicode text. Save the spec as UTF-8.") from None
    except (RecursionError, ValueError):
        raise SpecError(f"{file}: it is nested too deeply, or a number is too long.") from None
    return _validate(keys, file).read_from(file)


def _validate(keys: object, file: Path | None = None) -> Spec:
    if not isinstance(keys, Mapping):
        message = f'a spec is an object with "inputs" and "nodes", not {shown(keys)}.'
        raise InvalidSpec([Problem((), message)], file)
    repeated = list(_repeated_keys(keys))
    try:
        spec = Spec(**keys)
    except InvalidSpec as error:
        raise InvalidSpec(repeated + error.problems, file) from None
    refuse(repeated, file)
    return spec


def _syntax_error(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    advice = next((advice for slip, advice in _SLIPS.items() if re.match(slip, after)), "")
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        advice = "Remove the comma before the closing bracket."
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    place = f"line {error.lineno}, column {error.colno}"
    return f"{place}: not valid JSON: {cause[0].lower()}{cause[1:]}. {advice}".rstrip()


def _repeated_keys(root: object) -> Iterator[Problem]:
    pending: list[tuple[JsonPath, str | None, object]] = [((), None, root)]
    for path, node, value in pending:
        if isinstance(value, _Object):
            node = value.get("name") if path[-2:-1] == ("nodes",) else node
            for key in value.repeated:
                yield Problem((*path, key), f"the key {key!r} is repeated. Keep one.", node)
            pending += (((*path, key), node, item) for key, item in value.items())
        elif isinstance(value, list) and any(isinstance(item, _Object) for item in value):
            pending += (((*path, place), node, item) for place, item in enumerate(value))
