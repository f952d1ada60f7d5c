"""Every error that graphnet raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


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
    """Turns a crash inside a plugin's code into an error that names the plugin."""
    try:
        yield
    except GraphnetError:
        raise
    except Exception as error:
        raise PluginError(f"{culprit} raised {type(error).__name__}: {error}") from error


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists the choices."""
    names = sorted(valid)
    by_fold = {name.casefold(): name for name in names}
    if nearest := get_close_matches(wrong.casefold(), by_fold, n=1):
        return f"Did you mean {by_fold[nearest[0]]!r}?"
    if not names:
        return "There is none to choose from."
    more = ", ..." if len(names) > 12 else "."
    return f"Choose from {', '.join(map(repr, names[:12]))}{more}"
