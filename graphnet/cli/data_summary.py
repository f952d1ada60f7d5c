"""Tells how `train` has read the data."""

import graphnet as gn
from graphnet.cli.display import note, show_table
from graphnet.text import shortened


def show_data_summary(model: gn.Model, remarks: dict[str, str], is_guessed: bool) -> None:
    """`is_guessed` says that the data, not the user, has decided between classes and numbers."""
    encoding = model.encoding or gn.Encoding()
    rules = {rule.name: rule for rule in encoding.features}
    if encoding.series:
        _show_series(encoding, remarks)
        return
    if encoding.tokenizer:
        whose = "learned from the training rows" if encoding.tokenizer.is_learned else "as given"
        texts = " and ".join(map(repr, encoding.texts))
        note(f"The text is {texts}, with a vocabulary of {encoding.tokenizer.size:,}, {whose}.")
        used = (*encoding.texts, *encoding.target_names)
        if others := [name for name in encoding.columns if name not in used]:
            note(f"The columns {shortened(others)} are left out. --text names the text.")
    elif encoding.changes_inputs or remarks:
        rows = [
            [name, rule.kind, str(rule.width), rule.describe(), remarks.get(name, "")]
            if (rule := rules.get(name))
            else [name, "left out", "", encoding.left_out[name], ""]
            for name in encoding.columns
            if name not in encoding.target_names
        ]
        show_table(["column", "read as", "inputs", "how", "cells"], rows, ["inputs"], err=True)
        note("To overrule these, use data.columns in the spec, or --ignore.")
    elif rules:
        note(f"The columns {shortened(list(rules))} are taken as they are.")
        for name, reason in encoding.left_out.items():
            note(f"The column {name!r} is left out: {reason}.")
    if len(model.layers.targets) == 1 and (rules or is_guessed):
        note(target_sentence(model, is_guessed))


def _show_series(encoding: gn.Encoding, remarks: dict[str, str]) -> None:
    series = encoding.series
    assert series
    rows = []
    for index, rule in enumerate(series.variables):
        role = "target" if index < series.targets else "input"
        rows.append([rule.name, role, rule.describe(), remarks.get(rule.name, "")])
    rows += [[name, "left out", reason, ""] for name, reason in encoding.left_out.items()]
    show_table(["column", "read as", "how", "cells"], rows, err=True)
    order = f"by {series.time.name!r}" if series.time else "in the table's order"
    note(f"A row is {series.window:,} steps {order}, and its target the next {series.horizon:,}.")


def target_sentence(model: gn.Model, is_guessed: bool) -> str:
    encoding = model.encoding or gn.Encoding()
    names = shortened(list(map(repr, encoding.target_names)))
    subject = f"The target {names}" if names else "The target"
    loss = model.spec.target_losses[0].op
    if classes := model.classes:
        return (
            f"{subject} has {len(classes)} classes ({shortened(list(map(repr, classes)))}): {loss}."
        )
    scales = [f"{s.mean:.4g} ± {s.std:.4g}" for each in encoding.scales.values() for s in each]
    scaled = f" ({shortened(scales)}, standardised)" if scales else ""
    if len(encoding.target_names) > 1:
        return f"The targets {names} are numbers{scaled}: {loss}."
    other = " If its values are classes, add --task classes." if is_guessed else ""
    return f"{subject} is a number{scaled}: {loss}.{other}"
