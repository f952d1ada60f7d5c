"""Turns pydantic's errors into sentences about the JSON that the user wrote."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from graphnet.errors import nearest_name, suggest
from graphnet.spec.problems import InvalidSpec, JsonPath, Problem

# What a value of the wrong kind should have been, by the first word of the error's type.
_KINDS = {
    "bool": "true or false",
    "dict": "an object",
    "float": "a number",
    "int": "a whole number",
    "list": "a list",
    "model": "an object",
    "string": "text",
    "tuple": "a list",
}
_BOUNDS = {
    "finite_number": "a finite number",
    "greater_than": "more than {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "at most {le}",
    "string_pattern_mismatch": "text that matches {pattern}",
    "string_too_short": "text of length {min_length} or more",
    "too_long": "of length {max_length} or less",
    "too_short": "of length {min_length} or more",
}


def explain(
    error: ValidationError, given: Mapping[str, Any], keys: Collection[str]
) -> list[Problem]:
    """The problems of the object `given`, whose valid keys are `keys`."""
    problems: list[Problem] = []
    unions: defaultdict[JsonPath, list[tuple[JsonPath, ErrorDetails]]] = defaultdict(list)
    for details in _root_causes(error.errors(), keys):
        path, union = _locate(details, given)
        if union is None:
            problems += _problems(path, details, keys)
        else:
            unions[union].append((path, details))
    for union, attempts in unions.items():
        problems += _best_attempt(union, attempts)
    return problems


def suggest_key(wrong: str, keys: Collection[str]) -> str:
    """The nearest of `keys`, in which "optimizer.lr" is a key that belongs one level down."""
    if nearest := _nearest_key(wrong, keys):
        outer, _, key = nearest.rpartition(".")
        return f"Did you mean {key!r}, inside {outer!r}?" if outer else f"Did you mean {key!r}?"
    return suggest(wrong, (key for key in keys if "." not in key))


def shown(value: object) -> str:
    """A value as JSON spells it, cut short."""
    text = json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True)
    text = text.encode(errors="backslashreplace").decode()  # JSON can spell half a character
    return text if len(text) <= 40 else f"{text[:37]}..."


def _nearest_key(wrong: str, keys: Collection[str]) -> str | None:
    by_name = {key.rpartition(".")[2]: key for key in keys}
    initials = "".join(word[:1] for word in wrong.lower().split("_"))  # learning_rate is lr
    if initials in by_name:
        return by_name[initials]
    return by_name.get(nearest_name(wrong, by_name) or "")


def _root_causes(errors: list[ErrorDetails], keys: Collection[str]) -> Iterator[ErrorDetails]:
    """Drops errors that follow from others, such as a key that is missing since it is misspelt."""
    unknown = (
        str(details["loc"][-1]) for details in errors if details["type"] == "extra_forbidden"
    )
    meant = {(_nearest_key(key, keys),) for key in unknown}
    holders = {details["loc"][:-1] for details in errors}
    consequences: dict[str, Collection[object]] = {"missing": meant, "too_short": holders}
    return (each for each in errors if each["loc"] not in consequences.get(each["type"], ()))


def _locate(details: ErrorDetails, value: Any) -> tuple[JsonPath, JsonPath | None]:
    """The error's path without the labels of a union's members, and the path of that union."""
    path: JsonPath = ()
    union = None
    for depth, step in enumerate(details["loc"], 1):
        if details["type"] == "missing" and depth == len(details["loc"]):
            path += (step,)
        elif _holds(value, step):
            path, value = (*path, step), value[step]
        elif union is None:
            union = path
    return path, union


def _holds(value: object, step: str | int) -> bool:
    if isinstance(value, Mapping):
        return step in value
    return isinstance(value, list | tuple) and isinstance(step, int)


def _best_attempt(union: JsonPath, attempts: list[tuple[JsonPath, ErrorDetails]]) -> list[Problem]:
    """The problems of the union's member that the value came nearest to.

    If it came near none, the one problem lists all the kinds of value that would do.
    """
    near = [(path, each) for path, each in attempts if path != union or not _kind(each)]
    if near := [(path, each) for path, each in near if path != union] or near[:1]:
        return [problem for path, each in near for problem in _problems(path, each, ())]
    kinds = " or ".join(dict.fromkeys(str(_kind(details)) for _, details in attempts))
    return [Problem(union, f"must be {kinds}, not {shown(attempts[0][1]['input'])}.")]


def _kind(details: ErrorDetails) -> str | None:
    """What the value should have been, if it is of the wrong kind altogether."""
    if details["type"] == "literal_error":
        return str(details["ctx"]["expected"])
    if details["type"].endswith(("_type", "_parsing", "_from_float")):
        return _KINDS.get(details["type"].partition("_")[0])
    return None


def _problems(path: JsonPath, details: ErrorDetails, keys: Collection[str]) -> list[Problem]:
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InvalidSpec):
        return [problem.under(*path) for problem in cause.problems]
    if details["type"] == "missing":
        lack = f"the key {path[-1]!r} is missing." if isinstance(path[-1], str) else "is too short."
        return [Problem(path[:-1], lack, kind="key" if isinstance(path[-1], str) else "other")]
    if details["type"] == "extra_forbidden":
        advice = suggest_key(str(path[-1]), keys) if len(path) == 1 else "Remove it."
        return [Problem(path, f"unknown key {path[-1]!r}. {advice}", kind="key")]
    return [Problem(path, _complaint(details) if cause is None else sentence(str(cause)))]


def _complaint(details: ErrorDetails) -> str:
    bounds = {
        name: int(bound) if isinstance(bound, float) and bound.is_integer() else bound
        for name, bound in details.get("ctx", {}).items()
    }
    if wanted := _kind(details) or _BOUNDS.get(details["type"], "").format(**bounds):
        return f"must be {wanted}, not {shown(details['input'])}."
    return sentence(details["msg"].replace("Input should", "must"))


def sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
