"""The pydantic bases of specs and plugins."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a whole number is needed here, not true or false")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_refuse_booleans)]


class Options(BaseModel):
    """A pydantic model that is immutable, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Plugin(Options):
    """The base of everything that a spec can name. Its fields are its options in a spec."""

    kind: ClassVar[str]
    # Keys that a spec puts beside the options, and that no field may therefore be called.
    reserved_keys: ClassVar[frozenset[str]] = frozenset({"name"})
    registered_as: ClassVar[str] = ""
    former_name: ClassVar[str | None] = None  # which older model files may call it by

    @classmethod
    def missing_methods(cls) -> list[str]:
        """Returns the names of the methods that the class must still define."""
        return sorted(cls.__abstractmethods__)
