"""Every error that graphnet raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches


class GraphnetError(Exception):
    """The base of all graphnet errors. Its message is written for the user."""


class SpecError(GraphnetError):
    """A spec, or an option given beside one, is wrong."""


class ShapeError(SpecError):
    """Tensors do not fit together."""


class DataError(GraphnetError):
    """Data cannot be read, or does not suit the model."""


class DivergedError(GraphnetError):
    """A step's loss or gradient was not finite, so the step changed nothing."""


class PluginError(GraphnetError):
    """A plugin is missing or faulty."""


class ModelFileError(GraphnetError):
    """A model file cannot be read or written."""


class BackendError(GraphnetError):
    """The chosen backend cannot run here."""


class RanksError(GraphnetError):
    """Another MPI rank has failed, or the ranks are not doing the same thing."""


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """A context that turns a crash in a plugin's code into a `PluginError` naming `culprit`."""
    try:
        yield
    except GraphnetError:
        raise
    except Exception as error:
        raise PluginError(f"{culprit} raised {type(error).__name__}: {error}") from error


def nearest_name(wrong: str, valid: Iterable[str]) -> str | None:
    """The name that `wrong` is a misspelling or a part of, if there is one."""
    by_fold, typed = {name.casefold(): name for name in valid}, wrong.casefold()
    for name in get_close_matches(typed, by_fold, n=5):
        shorter, longer = sorted([typed, name], key=len)
        shared = sum(run.size for run in SequenceMatcher(None, name, typed).get_matching_blocks())
        # One slip is allowed, and one more for each five letters.
        if shorter in longer or len(longer) - shared <= 1 + len(longer) // 5:
            return by_fold[name]
    return None


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists the choices."""
    names = sorted(valid)
    if nearest := nearest_name(wrong, names):
        return f"Did you mean {nearest!r}?"
    if not names:
        return "There is none to choose from."
    more = ", ..." if len(names) > 12 else "."
    return f"Choose from {', '.join(map(repr, names[:12]))}{more}"
