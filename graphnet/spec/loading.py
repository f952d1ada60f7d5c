"""Reads a spec from a file or a dict."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from graphnet.errors import SpecError
from graphnet.spec.limits import (
    MAX_BULK,
    MAX_NODES,
    TOO_MANY_NODES,
    bulk,
    require_modest,
    too_bulky,
)
from graphnet.spec.messages import shown
from graphnet.spec.problems import InvalidSpec, JsonPath, Problem, refuse
from graphnet.spec.spec import PassSpec, Spec

SpecLike: TypeAlias = Spec | Mapping[str, Any] | str | PathLike[str]

# Advice for common mistakes, by a pattern for the text at the place of the error.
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
    """Returns the `Spec` in a JSON file or a dict, or raises a SpecError with every problem.

    It checks each key and option. How the nodes fit together is checked when a graph is built.
    """
    if isinstance(source, Spec):
        return source
    if isinstance(source, str | PathLike):
        return _read(Path(source))
    if isinstance(source, Mapping):
        return _validate(source)
    raise SpecError(f"a spec is a path, a dict or a Spec, not a {type(source).__name__}.")


def parse_spec(text: bytes, file: Path | None = None, checks_passes: bool = True) -> Spec:
    """Reads a spec from JSON text. `file` is named in errors.

    Without `checks_passes`, each pass is checked only when it is first used.
    """
    if bulk(text) > MAX_BULK:
        raise InvalidSpec([Problem((), too_bulky("the spec"))], file)
    try:
        keys = json.loads(text, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        fault = _syntax_error(error)
    except UnicodeDecodeError:
        fault = "this is not Unicode text. Save the spec as UTF-8."
    except (RecursionError, ValueError):
        fault = "it is nested too deeply, or a number is too long."
    else:
        return _validate(keys, file, checks_passes)
    raise InvalidSpec([Problem((), fault)], file)


def starts_as_model_file(start: bytes) -> bool:
    """safetensors starts with the length of its header, in 8 bytes, and then that JSON object."""
    return start[4:9] == b"\0\0\0\0{"


def _unchecked_pass(keys: object) -> object:
    is_named = isinstance(keys, dict) and isinstance(keys.get("pass"), str)
    return PassSpec.model_construct(None, **keys) if isinstance(keys, dict) and is_named else keys


def _read(file: Path) -> Spec:
    try:
        with file.open("rb") as stream:
            text = stream.read(MAX_BULK + 1)
    except OSError as error:
        raise SpecError(f"{file}: cannot read the spec: {error.strerror}.") from None
    if starts_as_model_file(text):
        raise SpecError(f"{file}: this is a model file, not a spec. Open it with gn.load.")
    return parse_spec(text, file).read_from(file)


def _validate(keys: object, file: Path | None = None, checks_passes: bool = True) -> Spec:
    try:
        if isinstance(keys, Mapping) and _written_nodes(keys) > MAX_NODES:
            raise SpecError(TOO_MANY_NODES)
        require_modest(dict(keys) if isinstance(keys, Mapping) else keys, "the spec")
        if not isinstance(keys, Mapping):
            raise SpecError(f'a spec is an object with "inputs" and "nodes", not {shown(keys)}.')
    except SpecError as error:
        raise InvalidSpec([Problem((), str(error))], file) from None
    repeated = list(_repeated_keys(keys))
    if not checks_passes and isinstance(passes := keys.get("passes"), list):
        keys = {**keys, "passes": list(map(_unchecked_pass, passes))}
    try:
        spec = Spec(**keys)
    except InvalidSpec as error:
        raise InvalidSpec(repeated + error.problems, file) from None
    refuse(repeated, file)
    return spec


def _written_nodes(keys: Mapping[str, object]) -> int:
    blocks = keys.get("blocks")
    holders = [keys, *(blocks.values() if isinstance(blocks, dict) else ())]
    lists = (holder.get("nodes") for holder in holders if isinstance(holder, Mapping))
    return sum(len(nodes) for nodes in lists if isinstance(nodes, list | tuple))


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
