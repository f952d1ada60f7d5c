"""Judges and calibrates an ensemble on the training rows that its members hold out."""

from dataclasses import replace

import numpy as np

from graphnet.data import Dataset
from graphnet.data.splitting import folds_of
from graphnet.graph.losses import cross_validated
from graphnet.runtime import on_host
from graphnet.state.inference import run_chunks
from graphnet.state.model_state import ModelState
from graphnet.transforms.cross_validation import lower_cross_validation, temperatures

# Of a larger table, only this many rows or a quarter are measured after each epoch.
_MEASURED_ROWS = 20_000


class CrossValidation:
    """`data` is the training data, with each row's fold. The same rows and seed give the same."""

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
        """Gives each ensemble the temperature of its least held-out loss. Returns that loss."""
        model, data = self._model, self._measured
        compiled = model.programs.with_loss(lower_cross_validation, data)
        choices = {node: temperatures(model.graph, node) for node in cross_validated(model.graph)}
        sums = {node: np.zeros(len(each)) for node, each in choices.items()}
        for _, chunk, executable in run_chunks(model, compiled, data):
            for node in sums:
                sums[node] += on_host(executable.result(f"loss/{node}")) * chunk.rows
        best = {f"{node}.temperature": choices[node][sums[node].argmin()] for node in sums}
        model.parameters.set_weights(best)
        return float(sum(losses.min() for losses in sums.values())) / data.rows
