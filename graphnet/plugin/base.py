"""The pydantic bases of specs and plugins."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a whole number is needed here, not true or false")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_refuse_booleans)]


class Options(BaseModel):
    """Immutable, with no unknown keys and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Plugin(Options):
    """A named piece of the vocabulary. Its fields are its options in a spec."""

    kind: ClassVar[str]
    reserved_keys: ClassVar[frozenset[str]] = frozenset({"name"})  # stand beside its options
    registered_as: ClassVar[str] = ""

    @classmethod
    def missing_methods(cls) -> list[str]:
        return sorted(cls.__abstractmethods__)
