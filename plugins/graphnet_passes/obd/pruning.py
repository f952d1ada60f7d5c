"""The `obd` pass."""

import graphnet as gn
from graphnet_passes.obd.loop import Pruning
from graphnet_passes.obd.options import Options
from graphnet_passes.progress import with_progress


@gn.register("obd")
class OptimalBrainDamage(Options):
    """Removes the weights, units or features whose loss costs least, and retrains the rest."""

    outcome = "pruned"

    def check_model(self, model: gn.Model, data: gn.Examples) -> None:
        Pruning(self, model, data, dry_run=True)

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        pruning = Pruning(self, model, data)
        marked = data.bookmark.last()
        state = pruning.restore(*marked) if marked else pruning.start()
        numbers = range(len(state.rounds), pruning.plan.effort.rounds + 1)
        for number in with_progress(numbers, "obd", data):
            if not pruning.plan.is_over(state.rounds):
                state = pruning.next_round(state)
                data.bookmark.mark(number, state.student, state.notes())
        return pruning.finish(state)
