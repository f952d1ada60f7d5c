"""The `obd` pass."""

from dataclasses import replace
from typing import Any

import graphnet as gn
from graphnet_passes.obd.loop import Pruning
from graphnet_passes.obd.options import Options
from graphnet_passes.obd.retraining import as_target
from graphnet_passes.progress import with_progress


@gn.register("obd")
class OptimalBrainDamage(Options):
    """Removes the weights, units or features that matter least, and retrains the rest."""

    needs_targets, fits_targets = False, True
    outcome = "pruned"

    def check_model(self, model: gn.Model, data: gn.Examples) -> None:
        Pruning(self, model, data, dry_run=True)

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        data, marked = _with_targets(model, data), data.bookmark.last()
        if marked and "indices" not in marked[1]:  # 0.1.0 planned other rounds, so they start over.
            marked = None
        pruning = Pruning(self, model, data, timed_flops=marked and marked[1].get("timed_flops"))
        state = pruning.restore(*marked) if marked else pruning.start()
        numbers = range(len(state.rounds), pruning.plan.effort.rounds + 1)
        for number in with_progress(numbers, "obd", data):
            if not pruning.plan.is_over(state.rounds):
                state = pruning.next_round(state)
                notes = state.notes() | {"timed_flops": pruning.timed_flops}
                data.bookmark.mark(number, state.student, notes)
        return pruning.finish(state)


def _with_targets(model: gn.Model, data: gn.Examples) -> gn.Examples:
    """Where there are no labels, the model's own answers stand in for them."""
    graph = model.layers
    graph.require_loss()
    heads = [head for head in model.heads if head.target in graph.targets]

    def labelled(part: gn.Dataset | None) -> gn.Dataset | None:
        if part is None or part.targets or not heads:
            return part
        values = model.activations(part, [head.node for head in heads])
        targets: dict[str, Any] = {}
        for head in heads:
            rows = values[head.node]
            is_listed = isinstance(rows, list)
            targets[head.target] = (
                [as_target(head, x) for x in rows] if is_listed else as_target(head, rows)
            )
        return model.input_data(replace(part, targets=targets))

    return replace(data, train=labelled(data.train), validation=labelled(data.validation))
