"""Thins an ensemble to the few members that together answer most like all of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import graphnet as gn
from graphnet_passes.structure import select_ops

_MOST_ROWS = 4096  # on which the members are compared


@gn.register("keep_members")
class KeepMembers(gn.Pass):
    """Keeps those members of an ensemble whose mean is nearest to the mean of all."""

    needs_targets = False

    count: gn.Count = Field(1, description="How many members stay.")

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        graph, train = model.layers, data.require()
        starts, ends = (select_ops(graph, None, [op]) for op in ("ensemble", "ensemble_mean"))
        if len(starts) != 1 or len(ends) != 1 or self.nodes:
            raise gn.SpecError(
                "it needs one node 'ensemble' and one 'ensemble_mean', and takes no `nodes`."
            )
        [votes] = ends[0].inputs
        if self.count > (members := graph.shapes[votes][0]):
            raise gn.SpecError(f"`count` is {self.count}, but the ensemble has {members} members.")
        sample = train.take(slice(0, None, -(-train.rows // _MOST_ROWS)))
        shares = model.weights[f"{ends[0].name}.shares"]
        kept = _nearest(model.activations(sample, [votes])[votes], shares, self.count)

        thinned = model.rebuild(self._thinned(model.spec, starts[0].name, ends[0].name))
        shapes = {name: values.shape for name, values in thinned.weights.items()}
        thinned.set_weights({n: _of_members(x, shapes[n], kept) for n, x in model.weights.items()})
        thinned.set_masks({n: _of_members(x, shapes[n], kept) for n, x in model.masks.items()})
        thinned.report = gn.Report(title="Kept members", summary={"kept": kept, "of": members})
        return thinned

    def _thinned(self, spec: gn.Spec, start: str, end: str) -> gn.Spec:
        """New folds would hold rows that the members have seen, so cross-validation ends here."""
        changes: dict[str, dict[str, Any]] = {
            start: {"members": self.count},
            end: {"cross_validate": None},
        }
        nodes = [node.replace(**changes.get(node.name, {})) for node in spec.nodes]
        return spec.replace(nodes=nodes)


def _nearest(votes: NDArray[Any], shares: NDArray[Any], count: int) -> list[int]:
    """Chosen one at a time, by squared distance. `votes` is [rows, members, outputs].

    Members that have no share in the mean come last.
    """
    gaps = votes - np.average(votes, axis=1, weights=shares, keepdims=True)
    kept: list[int] = []
    for _ in range(count):
        distances = np.square(gaps + gaps[:, kept].sum(axis=1, keepdims=True)).sum(axis=(0, 2))
        ranked = np.lexsort((distances, shares == 0)).tolist()
        kept.append(next(member for member in ranked if member not in kept))
    return sorted(kept)


def _of_members(values: NDArray[Any], shape: tuple[int, ...], kept: list[int]) -> NDArray[Any]:
    """The members lie along whichever axis has changed its size."""
    for axis in np.flatnonzero(np.not_equal(values.shape, shape)):
        values = values.take(kept, int(axis))
    return values
