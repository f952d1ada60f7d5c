"""The bases of a spec's objects, which report every mistake in the user's own terms."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from graphnet.errors import SpecError
from graphnet.plugin import Options, Plugin, blamed_on, lookup
from graphnet.spec.messages import explain, shown
from graphnet.spec.problems import InvalidSpec, Problem, refuse

P = TypeVar("P", bound=Plugin)

Name = Annotated[str, Field(min_length=1)]


class Section(Options):
    """An immutable JSON object of a spec. Only the keys that it was given are written out."""

    model_config = ConfigDict(serialize_by_alias=True, str_max_length=10_000)

    # Keys that people put here, though they belong one level down, such as "optimizer.lr".
    misplaced_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, **keys: Any):
        try:
            super().__init__(**keys)
        except ValidationError as error:
            problems = explain(error, keys, [*keys_of(type(self)), *self.misplaced_keys])
        else:
            problems = [*_stray_booleans(self, keys), *self._conflicts()]
        refuse(self._problems(keys, problems))

    def given(self) -> dict[str, Any]:
        """Returns the keys that were set, as JSON spells them, with their values."""
        own = keys_of(type(self)).items()
        found = {key: getattr(self, name) for key, name in own if name in self.model_fields_set}
        return found | (self.model_extra or {})

    def replace(self, /, **changes: Any) -> Self:
        """Returns a checked copy with some keys changed. A value of None removes the key."""
        keys = self.given() | changes
        removed = {key for key, value in changes.items() if value is None}
        return type(self)(**{key: value for key, value in keys.items() if key not in removed})

    def to_dict(self) -> dict[str, Any]:
        """Returns the keys that were set, as plain JSON data."""
        return self.model_dump(mode="json")

    def _conflicts(self) -> Iterator[Problem]:
        """The problems between keys that are each valid alone."""
        yield from ()

    @classmethod
    def _problems(cls, keys: Mapping[str, Any], of_fields: list[Problem]) -> list[Problem]:
        """All the problems with `keys`, given those that pydantic found in the fields."""
        return of_fields

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> Any:
        given = self.given()
        return {key: value for key, value in dump(self).items() if key in given or key == "version"}

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.given().items())


class Entry(Section, Generic[P]):
    """A use of a plugin, whose options stand beside the entry's own keys."""

    model_config = ConfigDict(extra="allow")

    plugin_kind: ClassVar[type[Plugin]]
    plugin_key: ClassVar[str]  # the key that names the plugin

    @property
    def options(self) -> dict[str, Any]:
        """The plugin's options, as they were given."""
        return dict(self.model_extra or {})

    @property
    def plugin(self) -> P:
        """The plugin that this entry names, configured with its options."""
        return cast(P, self._configure(self.given()))

    @model_validator(mode="before")
    @classmethod
    def _as_json(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return unless_bare_name(keys, cls.plugin_key)
        return {key: value if key in keys_of(cls) else plain(value) for key, value in keys.items()}

    @classmethod
    def _problems(cls, keys: Mapping[str, Any], of_fields: list[Problem]) -> list[Problem]:
        if not isinstance(keys.get(cls.plugin_key), str):
            return of_fields
        try:
            cls._configure(keys)
        except InvalidSpec as error:
            return of_fields + error.problems
        return of_fields

    @classmethod
    def _configure(cls, keys: Mapping[str, Any]) -> Plugin:
        return configure(cls.plugin_kind, cls.plugin_key, keys, beside=keys_of(cls))


def configure(
    kind: type[P], key: str, entry: str | Mapping[str, Any], beside: Collection[str] = ()
) -> P:
    """The plugin that `entry` is the name of, or names under `key` among its options."""
    keys = {key: entry} if isinstance(entry, str) else entry
    if not isinstance(name := keys.get(key), str):
        raise InvalidSpec([Problem((), f"the key {key!r} must name the {kind.kind}.")])
    try:
        plugin = lookup(kind, name)
    except SpecError as error:
        raise InvalidSpec([Problem(() if isinstance(entry, str) else (key,), str(error))]) from None
    options = {each: value for each, value in keys.items() if each != key and each not in beside}
    with blamed_on(f"checking the options of {kind.kind} {name!r}"):
        try:
            configured = plugin.model_validate(options)
        except ValidationError as error:
            raise InvalidSpec(explain(error, options, [*keys_of(plugin), *beside])) from None
        except SpecError as error:
            raise InvalidSpec([Problem((), str(error))]) from None
    refuse(_stray_booleans(configured, options))
    return configured


def unless_bare_name(keys: object, naming_key: str) -> object:
    """Returns `keys`, but refuses a name alone where an object is needed."""
    if isinstance(keys, str):
        raise ValueError(f"must be an object, such as {shown({naming_key: keys})}")
    return keys


def plain(value: object) -> Any:
    """`value` as it would come back from JSON: tuples and NumPy arrays become lists."""
    return to_jsonable_python(value, fallback=_as_list)


@cache
def keys_of(model: type[BaseModel]) -> dict[str, str]:
    """The name of the field behind each JSON key."""
    return {field.alias or name: name for name, field in model.model_fields.items()}


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"a value of type {type(value).__name__} cannot be written in JSON")
    return value.tolist()


def _stray_booleans(model: BaseModel, keys: Mapping[str, Any]) -> Iterator[Problem]:
    """Booleans given for numbers, which pydantic would otherwise read as 0 and 1."""
    for key, name in keys_of(type(model)).items():
        if isinstance(keys.get(key), bool) and type(getattr(model, name)) in (int, float):
            yield Problem((key,), f"must be a number, not {shown(keys[key])}.")
