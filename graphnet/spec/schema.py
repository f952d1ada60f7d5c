"""The JSON Schema of a spec, with the options of every registered plugin."""

from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from graphnet.plugin import Initializer, Loss, Op, Optimizer, Pass, Plugin, registered
from graphnet.spec.nodes import AUTO_OPTIONS
from graphnet.spec.placeholders import PLACEHOLDER
from graphnet.spec.spec import Spec

Schema: TypeAlias = dict[str, Any]

# Each object that uses a plugin: the kind, and the key that names it.
_ENTRIES: dict[str, tuple[type[Plugin], str]] = {
    "Node": (Op, "op"),
    "Activation": (Op, "op"),
    "Initializer": (Initializer, "name"),
    "LossSpec": (Loss, "op"),
    "OptimizerSpec": (Optimizer, "name"),
    "PassSpec": (Pass, "pass"),
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> Schema:
    """Returns the JSON Schema of a spec, with the options of every plugin that is registered."""
    plugins = {kind: registered(kind) for kind, _ in _ENTRIES.values()}
    models: list[type[BaseModel]] = [Spec, *(p for each in plugins.values() for p in each.values())]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    names = {model: ref["$ref"].rpartition("/")[2] for (model, _), ref in references.items()}
    definitions = schema["$defs"] | _node_forms()
    for kind, of_kind in plugins.items():
        definitions[f"{kind.kind}.name"] = {"enum": list(of_kind)}
        for name, plugin in of_kind.items():
            definitions[f"{kind.kind}.options.{name}"] = _options(kind, definitions[names[plugin]])
    for name in {names[model] for model in models[1:]}:  # Classes that are alike share one.
        del definitions[name]
    for entry, (kind, key) in _ENTRIES.items():
        _add_plugins(definitions[entry], kind, key)
    _complete_node(definitions["Node"])
    root = definitions.pop(names[Spec])
    return {"$schema": _Generator.schema_dialect, **root, "$defs": definitions}


def _options(kind: type[Plugin], model: Schema) -> Schema:
    """The schema of a plugin's options, which allows the entry's own keys beside them."""
    options = {key: model[key] for key in model if key not in ("additionalProperties", "title")}
    if kind in (Op, Initializer):
        options["properties"] = {key: _deferred(each) for key, each in model["properties"].items()}
    for key in AUTO_OPTIONS if kind is Op else ():
        if key in options["properties"]:
            options["properties"][key]["anyOf"].append({"const": "auto"})
    return options


def _add_plugins(entry: Schema, kind: type[Plugin], key: str) -> None:
    entry.pop("additionalProperties", None)
    entry.setdefault("properties", {})[key] = _ref(f"{kind.kind}.name")
    entry["unevaluatedProperties"] = False
    entry["allOf"] = [
        {
            "if": {"properties": {key: {"const": name}}, "required": [key]},
            "then": _ref(f"{kind.kind}.options.{name}"),
        }
        for name in registered(kind)
    ]


def _node_forms() -> dict[str, Schema]:
    """The schemas that pydantic cannot derive, because functions check those keys."""
    numbers = {"type": ["number", "boolean", "array"], "items": _ref("Numbers")}
    return {
        "Placeholder": {"type": "string", "pattern": PLACEHOLDER.pattern},
        "Deferred": {
            "anyOf": [_ref("Placeholder"), {"type": "array", "contains": _ref("Deferred")}]
        },
        "Numbers": _deferred(numbers),
        "Activation": {"type": "object", "required": ["op"]},
        "Initializer": {"type": "object", "required": ["name"]},
        "Init": {"anyOf": [_ref("initializer.name"), _ref("Initializer"), _ref("Numbers")]},
    }


def _complete_node(node: Schema) -> None:
    keys = node["properties"]
    keys["activation"]["anyOf"] = [_ref("op.name"), _ref("Activation"), {"type": "null"}]
    for key, form in (("init", "Init"), ("mask", "Numbers")):
        by_array = {"type": "object", "additionalProperties": _ref(form)}
        keys[key]["anyOf"] = [_ref(form), by_array, {"type": "null"}]
    keys |= {
        key: _deferred(keys[key]) for key in ("op", "repeat", "activation", "frozen", "lr_scale")
    }
    node["oneOf"] = [{"required": ["op"]}, {"required": ["block"]}]
    open_op = {"properties": {"op": _ref("Placeholder")}}  # also holds for a node without an op
    node["allOf"].append({"if": open_op, "then": {"additionalProperties": True}})


def _deferred(schema: Schema) -> Schema:
    """Within a block, a placeholder may stand for the value, or for an item of a list."""
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    form = {key: value for key, value in schema.items() if key not in notes}
    return notes | {"anyOf": [*form.get("anyOf", [form]), _ref("Deferred")]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
