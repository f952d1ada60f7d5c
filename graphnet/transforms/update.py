"""Turns gradients into new weights, through masks, gradient passes, decay and the optimizer."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from operator import add
from typing import Protocol, runtime_checkable

from graphnet.errors import PluginError, SpecError
from graphnet.graph import Graph
from graphnet.ir import (
    Operand,
    Tensor,
    ancestors,
    apply,
    as_tensor,
    attributed_to,
    constant,
    is_named,
)
from graphnet.math import broadcast_to, where
from graphnet.plugin import Declaration, Optimizer, UpdateContext, blamed_on
from graphnet.transforms.curvature import sampled_curvature
from graphnet.transforms.objective import BatchFormat, LossTerm

ACCUMULATED = "(accumulated)"  # ends the names of the sums that `train.accumulate` keeps
LAG = "(lag)"  # ends the name of a weight's running average, which is stored less the weight
_RECENCY = 6  # In that average, step t counts about as t to this power.


@runtime_checkable
class EditsGradients(Protocol):
    """A pass that changes the gradients before the optimizer gets them."""

    def edit_gradients(
        self, gradients: dict[str, Tensor], weights: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Returns new gradients.

        Each dict has the trained arrays of the pass's `nodes`, by name.
        """


def penalty(weight: Tensor, optimizer: Optimizer) -> Tensor:
    """The L1 and L2 terms that a weight adds to the loss."""
    l1 = optimizer.l1 * abs(weight).sum() if optimizer.l1 else constant(0)
    return l1 + optimizer.l2 * (weight * weight).sum() if optimizer.l2 else l1


def without_pruned(tensors: Mapping[str, Tensor], masked: frozenset[str]) -> dict[str, Tensor]:
    """Zeroes each tensor wherever the array of the same name is pruned."""
    kept = dict(tensors)
    for name in sorted(masked & kept.keys()):
        with attributed_to(kept[name].origin):
            mask = apply("array", name=f"mask/{name}", dims=kept[name].dims)
            kept[name] = where(mask, kept[name], 0)
    return kept


def edited_gradients(
    graph: Graph, gradients: dict[str, Tensor], weights: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Runs the gradients through the spec's gradient passes, in order."""
    gradients = dict(gradients)
    for plugin in (entry.plugin for entry in graph.spec.passes):
        title, patterns = plugin.registered_as, plugin.nodes
        if not isinstance(plugin, EditsGradients):
            continue
        nodes = {node.name for node in graph.select(patterns)}
        given = {name: g for name, g in gradients.items() if graph.arrays[name].node in nodes}
        culprit = f"pass {title!r}"
        if patterns and not given:
            raise SpecError(f"{culprit}: `nodes` {list(patterns)} names nothing that is trained.")
        if not given:
            continue
        with attributed_to(f"({title})"), blamed_on(culprit):
            edited = plugin.edit_gradients(dict(given), {name: weights[name] for name in given})
        for name in given:
            found = edited.get(name) if isinstance(edited, Mapping) else None
            gradients[name] = _checked(weights[name], found, culprit)
    return gradients


def lookup_counts(table: Tensor, values: Iterable[Tensor]) -> Tensor | None:
    """How often the batch reads each entry of a table. None if an op reads the table whole."""
    readers = [x for x in ancestors(values) if table in x.operands]
    if not readers or any(x.op != "take" or x.loop or not x.batched for x in readers):
        return None
    counts = (
        apply(
            "scatter_add",
            broadcast_to(1, indices.shape),
            indices,
            size=table.dims[0],
            over_rows=False,
        ).sum(0)
        for _, indices in (x.operands for x in readers)
    )
    return reduce(add, counts)


class Update:
    """Collects the next value of each weight and of the optimizer's state for it."""

    def __init__(
        self, graph: Graph, batch_format: BatchFormat, optimizer: Optimizer, masked: frozenset[str]
    ):
        self._graph, self._batch_format, self._optimizer, self._masked = (
            graph,
            batch_format,
            optimizer,
            masked,
        )
        self.values: dict[str, Tensor] = {}
        self.slots: dict[str, Declaration] = {}
        # The curvature that the optimizer used, which the guard checks.
        self.estimates: list[Tensor] = []
        # With `train.accumulate`, this is false on a batch that only adds to the sums.
        self._is_update: Tensor | None = None

    def accumulated(self, gradients: dict[str, Tensor], terms: list[LossTerm]) -> dict[str, Tensor]:
        """Returns the mean gradients of the batches since the last update.

        Batches are weighted by their rows, or by their positions if every loss is a mean over
        those.
        """
        if self._graph.spec.train.accumulate == 1:
            return gradients
        with attributed_to("(accumulate)"):
            self._is_update = apply("runtime", name="optimizer_step") > 0
            count = apply("runtime", name="global_rows")
            if all(is_named(term.values.dims) for term in terms):
                count = terms[0].values.count()
            total = self._summed("(rows)", count)
        means = {}
        for name, gradient in gradients.items():
            with attributed_to(self._graph.arrays[name].node):
                means[name] = self._summed(name, gradient * count) / total
        return means

    def add(self, name: str, weight: Tensor, gradient: Tensor, uses: Tensor | None) -> None:
        """Runs the optimizer on one weight.

        For a sparse update, `uses` counts the look-ups of each entry, and unused entries are kept.
        """
        optimizer, array = self._optimizer, self._graph.arrays[name]
        culprit = f"optimizer {optimizer.registered_as!r}"
        with attributed_to(array.node), blamed_on(culprit):
            ctx = UpdateContext(f"optimizer/{name}", self._declare, lambda: self._estimate(name))
            if (scale := self._graph[array.node].lr_scale) != 1:
                ctx.lr = ctx.lr * scale
            decayed = weight
            if optimizer.weight_decay and array.is_weight:
                decayed = weight * (1 - ctx.lr * optimizer.weight_decay)
            new = _checked(weight, optimizer.update(ctx, decayed, gradient), culprit)
            if (rule := self._graph.spec.train.early_stopping) and rule.average:
                # As a difference, it starts at 0 and stays right when a caller sets the weights.
                lag = ctx.state(LAG, weight.dims)
                ctx.update(lag, (lag + weight - new) * ((ctx.step - 1) / (ctx.step + _RECENCY)))
            changes = {**dict(ctx.updates), weight: new}
            if uses is not None:
                uses = uses if self._is_update is None else self._summed(f"{name}/uses", uses)
                is_used = uses.with_dims((*uses.dims, *[1] * (len(weight.dims) - 1))) > 0
                changes |= {
                    x: where(is_used, changes[x], x) for x in changes if x.dims == weight.dims
                }
            values = {x.attrs["name"]: self._on_update(value, x) for x, value in changes.items()}
        self.values |= without_pruned(values, self._masked)

    def _on_update(self, new: Operand, old: Tensor) -> Tensor:
        """`new`, except on a batch that only accumulates."""
        return as_tensor(new) if self._is_update is None else where(self._is_update, new, old)

    def _summed(self, name: str, value: Tensor) -> Tensor:
        """Adds `value` to a running sum in the optimizer's state, which each update clears."""
        slot = Declaration(f"optimizer/{name}", ACCUMULATED, value.dims, 0.0, trainable=False)
        total = self._declare(slot) + value
        self.values[slot.full_name] = self._on_update(0, total)
        return total

    def _declare(self, slot: Declaration) -> Tensor:
        self.slots[slot.full_name] = slot
        return apply("array", name=slot.full_name, dims=slot.dims)

    def _estimate(self, name: str) -> Tensor:
        self.estimates.append(self._curvature[name])
        return self._curvature[name]

    @cached_property
    def _curvature(self) -> dict[str, Tensor]:
        return sampled_curvature(self._graph, self._batch_format)


def _checked(weight: Tensor, returned: object, culprit: str) -> Tensor:
    """What a plugin returned for `weight`, which must be a tensor of the same shape."""
    if not isinstance(returned, Tensor) or returned.shape != weight.shape:
        raise PluginError(f"{culprit} gave {returned!r} for an array of shape {list(weight.shape)}")
    return returned.astype(weight.dtype)
