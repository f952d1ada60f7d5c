"""Judges and calibrates an ensemble on the training rows that its members hold out."""

from dataclasses import replace
from itertools import product

import numpy as np

from graphnet.data import Dataset
from graphnet.data.arrays import Array
from graphnet.data.splitting import folds_of
from graphnet.graph.losses import cross_validated
from graphnet.runtime import on_host
from graphnet.state.inference import node_values, run_chunks
from graphnet.state.model_state import ModelState
from graphnet.transforms.cross_validation import lower_cross_validation, temperatures

# Of a larger table, only this many rows or a quarter are measured after each epoch.
_MEASURED_ROWS = 10_000
# A few rows that are all answered rightly must not make a model certain. So a temperature below 1
# is charged for one more row, whose logits are wrong by this much.
_UNSEEN_MISTAKE = 2.0
_RARE, _MOST_OFFSET = 0.05, 1.0  # a share of the rows; a logit
_STANDARD_ERRORS = 3  # A member this far above the median loss is left out of the mean.


class CrossValidation:
    """`data` is the training data, with each row's fold. Folds follow from the rows and seed."""

    def __init__(self, model: ModelState, data: Dataset):
        self._model = model
        graph, seed = model.graph, model.train.seed
        members = max(graph.shapes[graph[node].inputs[0]][0] for node in cross_validated(graph))
        folds = folds_of(data.strata(), members, seed, data.split_keys)
        self._measured = self.data = replace(data, folds=folds)
        if data.rows > _MEASURED_ROWS:
            count = max(_MEASURED_ROWS, data.rows // 4)
            chosen = np.random.default_rng(seed).choice(data.rows, count, replace=False)
            self._measured = self.data.take(np.sort(chosen))

    def calibrate(self) -> float:
        """Sets each ensemble's temperature, offset and shares. Returns the held-out loss."""
        model, data, sums = self._model, self._measured, self._sums()
        weight = 1.0 if data.row_weights is None else float(data.row_weights.mean())
        total = 0.0
        for node in cross_validated(model.graph):
            losses, choices = sums[f"loss/{node}"], temperatures(model.graph, node)
            best = (losses + weight * _UNSEEN_MISTAKE * np.maximum(1 / choices, 1)).argmin()
            has_failed = self._failed(sums[f"members/{node}"], sums[f"squares/{node}"])
            arrays = {f"{node}.temperature": choices[best], f"{node}.shares": 1.0 - has_failed}
            offset = self._offset(node, choices[best], ~has_failed)
            model.parameters.set_weights(arrays | {f"{node}.offset": offset})
            total += float(losses[best]) / data.rows
        return total

    def _offset(self, node: str, temperature: float, is_kept: Array) -> Array:
        """Gives a rare one of two classes the probability that averaging logits takes from it.

        The mean of logits is a geometric mean of odds, which lies below the members' calibrated
        ones. On the rows of the common class, the offset makes the two agree in total.
        """
        model, data = self._model, self._measured
        losses, [outputs] = cross_validated(model.graph)[node], model.graph.shapes[node]
        [target, *others] = {loss.target for loss in losses}
        offset, tasks = np.zeros(outputs), {loss.plugin.task for loss in losses}
        has_two = (tasks, outputs) in (({"classes"}, 2), ({"binary"}, 1))
        if others or not has_two or target not in data.targets:
            return offset
        is_second = np.asarray(data.targets[target]).reshape(data.rows, -1)[:, -1] > 0.5
        sign = 1 if is_second.mean() < 0.5 else -1  # toward the rare class
        common = np.flatnonzero(is_second == (sign < 0))
        if not (1 - _RARE) * data.rows < len(common) < data.rows:
            return offset
        [name] = model.graph[node].inputs
        votes = on_host(node_values(model, data, (name,))[name])[common].astype(np.float64)
        logits = sign * (votes[..., -1] - votes[..., :-1].sum(axis=-1)) / temperature
        held_out = logits[np.arange(len(common)), np.asarray(data.folds)[common] % len(is_kept)]
        wanted, found = (
            np.logaddexp.reduce(-np.logaddexp(0, -x))
            for x in (held_out, logits[:, is_kept].mean(1))
        )
        offset[-1] = sign * np.clip(wanted - found, 0, _MOST_OFFSET)
        return offset

    def _sums(self) -> dict[str, Array]:
        model = self._model
        compiled = model.programs.with_loss(lower_cross_validation, self._measured)
        names = product(("loss/", "members/", "squares/"), cross_validated(model.graph))
        sums = {kind + node: np.zeros(1) for kind, node in names}
        for _, _, executable in run_chunks(model, compiled, self._measured):
            sums = {name: x + on_host(executable.result(name)) for name, x in sums.items()}
        return sums

    def _failed(self, by_member: Array, squares: Array) -> Array:
        """The members whose loss lies further above the median than the luck of a fold explains."""
        folds, rows = np.asarray(self._measured.folds), self._measured.rows
        counts = np.bincount(folds % len(by_member), minlength=len(by_member))
        means = by_member / np.maximum(counts, 1)
        variance = max(squares.sum() / rows - (by_member.sum() / rows) ** 2, 0)
        excess = (means - np.median(means[counts > 0])) * np.sqrt(counts)
        return np.asarray(excess > _STANDARD_ERRORS * np.sqrt(variance))
