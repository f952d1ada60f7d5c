"""Brings the encoding of a model in format 1 up to date, so that it gives the answers it gave."""

from typing import Any


def migrate_encoding(old: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Converts an encoding of format 1. `options` is the spec's `data`, and both are JSON.

    Format 1 took the marks of missing values from the spec, clipped nothing, and read 012 and 12 as
    one category.
    """
    by_kind: dict[str, dict[str, Any]] = {
        "number": {"decimal": options.get("decimal")},
        "category": {"by_number": True},
    }

    def migrated(rule: dict[str, Any]) -> dict[str, Any]:
        if rule["kind"] == "date":
            rule = rule | {"order": rule.get("order") or options.get("date_order")}
        return rule | {"missing": options.get("missing", [])} | by_kind.get(rule["kind"], {})

    new = dict(old, features=list(map(migrated, old["features"])))
    new["raw_pixels"] = not old["features"]
    new["scales"] = {name: [scale] for name, scale in old["scales"].items()}
    if target := new.pop("target"):
        labels = (label for each in old["classes"].values() for label in each)
        kind = "category" if any(isinstance(label, str | bool) for label in labels) else "number"
        new["targets"] = [migrated({"kind": kind, "name": target})]
    return new
