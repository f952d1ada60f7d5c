"""The `obd` pass."""

from functools import cache, partial
from math import ceil
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

import graphnet as gn
from graphnet_passes.obd.criteria import rise_in_loss
from graphnet_passes.obd.plan import plan_rounds
from graphnet_passes.obd.ranking import most_salient, saliencies
from graphnet_passes.progress import with_progress
from graphnet_passes.statistics import Values

_SAMPLE_ROWS = 8192  # more hardly change a ranking


@gn.register("obd")
class OptimalBrainDamage(gn.Pass):
    """Removes the weights whose loss costs least, and retrains the others."""

    level: Literal["weight"] = Field("weight", description="What is removed.")
    remove: float = Field(0.8, ge=0, lt=1, description="The share of the weights still present.")
    rounds: gn.Count = Field(20, description="The number of cuts.")
    retrain_epochs: int = Field(20, ge=0, description="In total; 0 is one cut and no training.")
    criterion: str = Field("obd", description='"obd", "magnitude", "random" or a registered one.')

    @field_validator("criterion")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        gn.lookup(gn.Criterion, name)
        return name

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        train, settings = data.require(), model.spec.train
        rng = np.random.default_rng(settings.seed)
        judge = data.validation or _sample(train, rng)
        present = self._present(model)
        steps = self.retrain_epochs * ceil(train.rows / settings.batch_size)
        rounds = plan_rounds(_count(present), self.remove, self.rounds, steps)

        rows = [_row(0, present, None, model.evaluate(judge))]
        model = _in_new_run(model, steps, "constant")
        for number, (keep, steps) in enumerate(with_progress(rounds, "obd", data), 1):
            present, predicted = self._cut(model, present, keep, _sample(train, rng), rng)
            if number == len(rounds):
                model = _in_new_run(model, steps, "cosine")
            model.fit(train, steps=steps, progress=False)
            rows.append(_row(number, present, predicted, model.evaluate(judge)))
        model.report = self._report(rows, present, data)
        return model

    def _present(self, model: gn.Model) -> Values:
        """For each array that may be cut, which of its weights are still there."""
        graph, masks = model.layers, model.masks
        nodes = {node.name for node in graph.select(self.nodes)}
        present = {
            name: masks.get(name, np.ones(graph.arrays[name].dims, bool))
            for name in model.prunable
            if graph.arrays[name].node in nodes
        }
        if not _count(present):
            where = "the model has" if self.nodes is None else f"the nodes {list(self.nodes)} have"
            raise gn.SpecError(
                f"nothing to prune: {where} no trainable weight of two or more axes."
            )
        return present

    def _cut(
        self,
        model: gn.Model,
        present: Values,
        keep: int,
        sample: gn.Dataset,
        rng: np.random.Generator,
    ) -> tuple[Values, float | None]:
        """Masks all but `keep` weights. Also gives the rise in loss that curvature predicts."""
        weights = {name: values for name, values in model.weights.items() if name in present}
        curvature = cache(partial(model.curvature, sample))
        criterion = gn.lookup(gn.Criterion, self.criterion)()
        kept = most_salient(saliencies(criterion, weights, curvature, rng), present, keep)
        model.set_masks(kept)
        if not curvature.cache_info().currsize:
            return kept, None
        rises = (rise_in_loss(w, curvature()[name])[~kept[name]] for name, w in weights.items())
        return kept, sum(rise.sum() for rise in rises)

    def _report(self, rows: list[dict[str, Any]], kept: Values, data: gn.Examples) -> gn.Report:
        before, after = rows[0]["weights"], rows[-1]["weights"]
        summary = {
            "criterion": self.criterion,
            "asked": self.remove,
            "reached": 1 - after / before,
            "weights_before": before,
            "weights_after": after,
            "kept": {name: mask.sum() for name, mask in kept.items()},
            "measured_on": "validation" if data.validation else "training",
        }
        return gn.Report(title="Optimal Brain Damage", summary=summary, rows=rows)


def _sample(data: gn.Dataset, rng: np.random.Generator) -> gn.Dataset:
    if data.rows <= _SAMPLE_ROWS:
        return data
    return data.take(rng.choice(data.rows, _SAMPLE_ROWS, replace=False))


def _in_new_run(model: gn.Model, steps: int, schedule: str) -> gn.Model:
    """The same optimizer at its full rate, with no rule that could end the run early."""
    rules = {"early_stopping": None, "settle": None}
    return model.copy(steps=max(steps, 1), schedule={"name": schedule}, **rules)


def _count(masks: Values) -> int:
    return sum(int(mask.sum()) for mask in masks.values())


def _row(
    number: int, masks: Values, predicted: float | None, metrics: dict[str, float]
) -> dict[str, Any]:
    return {"round": number, "weights": _count(masks), "predicted_rise": predicted, **metrics}
