"""The layer graph, and the edits that passes make to it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import SpecError, suggest
from graphnet.graph.analysis import Analysis, analyse
from graphnet.graph.blocks import Expansion
from graphnet.graph.inits import initial_array
from graphnet.graph.losses import Target
from graphnet.graph.outputs import check_outputs, find_outputs
from graphnet.graph.requirements import Requirement, example_sizes
from graphnet.graph.topology import Topology, duplicate_name, matches
from graphnet.graph.tracing import acts_as_activation
from graphnet.ir import Dims
from graphnet.ir.sizes import value_of
from graphnet.plugin import Declaration, Op, lookup
from graphnet.spec import Node, Spec
from graphnet.spec.auto import require_filled_in
from graphnet.spec.limits import MAX_NODES, TOO_MANY_NODES

if TYPE_CHECKING:
    import networkx as nx

_DERIVED = ("spec", "network", "_analysis")


class Graph(Topology):
    """A spec's nodes, checked, with blocks expanded and every input explicit.

    `graph[name]` gives a node. Passes edit the graph with `insert_after`, `update` and `remove`. An
    edit is cheap: what follows from the nodes, such as `shapes`, is worked out again only when it
    is next read. Nodes are never renamed.
    """

    def __init__(self, spec: Spec):
        require_filled_in(spec)
        expansion = Expansion(spec)
        super().__init__(spec, expansion.nodes, expansion.places)
        self.editor = "edit"  # the running pass, which new nodes record as `inserted_by`
        self._known_shapes: dict[str, Dims] = {}  # as last traced
        self.outputs, self.losses = find_outputs(self, spec, expansion.final_name)
        self.verify()
        self._drop_unused_shares()

    @cached_property
    def spec(self) -> Spec:
        """The graph as a spec with no blocks, from which the same graph is built again."""
        losses = tuple(self.losses) if isinstance(self._source.loss, tuple) else None
        return self._source.replace(
            blocks=None,
            nodes=self.nodes,
            outputs=self.outputs,
            loss=losses or next(iter(self.losses), None),
        )

    @cached_property
    def network(self) -> nx.DiGraph[str]:
        """A networkx graph of inputs and nodes, with `op`, `shape`, `parameters`, `inserted_by`."""
        import networkx as nx  # It is slow to import, and prediction does without it.

        parameters: Counter[str] = Counter()
        for array in self.arrays.values():
            parameters[array.node] += prod(array.dims) * array.trainable
        network: nx.DiGraph[str] = nx.DiGraph()
        for name, shape in self.shapes.items():
            node = self._nodes.get(name)
            op, pass_ = (node.op, node.inserted_by) if node else ("input", None)
            network.add_node(
                name, op=op, shape=shape, parameters=parameters[name], inserted_by=pass_
            )
        network.add_edges_from((name, node.name) for node in self.nodes for name in node.inputs)
        return network

    @property
    def shapes(self) -> dict[str, Dims]:
        """The shape of one row of each input and node, by name."""
        return self._analysis.shapes

    @property
    def targets(self) -> dict[str, Target]:
        """The targets that `y` must supply, by name. Other losses take theirs from the graph."""
        return self._analysis.targets

    @property
    def arrays(self) -> dict[str, Declaration]:
        """Every array's declaration, by full name. A shared array appears under its owner only."""
        return self._analysis.arrays

    @property
    def trained_arrays(self) -> dict[str, Declaration]:
        """The declarations of the arrays that a training step updates, by full name."""
        return {n: x for n, x in self.arrays.items() if x.trainable and not self.is_frozen(x.node)}

    @property
    def fixed_masks(self) -> dict[str, NDArray[np.bool_]]:
        """The masks that the spec gives, by array. False marks an absent connection."""
        return self._analysis.fixed_masks

    @property
    def min_rows(self) -> dict[str, int]:
        """The fewest rows in a training batch, for each node that needs more than one."""
        return self._analysis.min_rows

    @property
    def index_bounds(self) -> dict[str, NDArray[np.float64]]:
        """For each input that holds indices, the number that each entry must stay below.

        The bound is inf for an entry that is no index.
        """
        return self._analysis.index_bounds

    @property
    def signed_inputs(self) -> frozenset[str]:
        """The inputs whose indices may be negative, and then count from the end."""
        return self._analysis.signed_inputs

    @property
    def index_limits(self) -> dict[str, int]:
        """For each input that holds nothing but indices, the greatest of their bounds."""
        bounds = self.index_bounds.items()
        return {name: int(each.max()) for name, each in bounds if np.isfinite(each).all()}

    @property
    def requirements(self) -> list[Requirement]:
        """The conditions that the named sizes of any data must meet."""
        return self._analysis.requirements

    @property
    def example_sizes(self) -> dict[str, int]:
        """A value for each named size that the graph accepts, as for costs and profiles."""
        return example_sizes(self.shapes.values(), self.requirements)

    @property
    def example_shapes(self) -> dict[str, Dims]:
        """The `shapes`, with the `example_sizes` in place of named sizes."""
        sizes = self.example_sizes
        return {name: tuple(value_of(n, sizes) for n in dims) for name, dims in self.shapes.items()}

    def initial_values(self, seed: int) -> dict[str, NDArray[np.float64]]:
        """Returns every array's starting values for `seed`, by full name."""
        values = {name: initial_array(array, seed) for name, array in self.arrays.items()}
        for name, mask in self.fixed_masks.items():
            values[name][~mask] = 0
        return values

    def require_loss(self) -> None:
        """Raises a SpecError if the graph has no loss, and so can only predict."""
        if not self.losses:
            raise SpecError(
                'this spec has no loss, so its model only predicts. Add one, such as "loss": '
                '{"op": "cross_entropy"} for classes or {"op": "mse"} for numbers.'
            )

    @property
    def is_quantized(self) -> bool:
        """Whether any array is stored in int8."""
        return any(node.int8 for node in self.nodes)

    def require_floats(self, purpose: str = "trained further") -> None:
        """Raises a SpecError if the graph is quantized, and so can only predict."""
        if self.is_quantized:
            raise SpecError(
                f"an int8 model cannot be {purpose}. Use the float model that it was made from, "
                "and quantize the result."
            )

    def check_freeze(self) -> None:
        """Raises a SpecError if `train.freeze` names no node, or leaves nothing to train."""
        if patterns := self._source.train.freeze:
            self.select([pattern.removeprefix("!") for pattern in patterns])
            if not self.trained_arrays:
                raise SpecError(f"freezing {list(patterns)} leaves nothing to train. Add '!NODE'.")

    def verify(self) -> None:
        """Raises a SpecError unless the nodes, as edited, fit together."""
        self._known_shapes = dict(self.shapes)

    def copy(self) -> Graph:
        """Returns a copy that can be edited without changing this graph."""
        duplicate = copy.copy(self)
        for name in ("inputs", "outputs", "losses", "_nodes", "_ranks", "_known_shapes"):
            setattr(duplicate, name, getattr(self, name).copy())
        duplicate._readers = {name: readers.copy() for name, readers in self._readers.items()}
        return duplicate

    def select(self, patterns: Sequence[str] | None) -> list[Node]:
        """Returns the nodes that match any of the names or globs, or all nodes for None.

        A node also matches by the name of a block node that it is in and, if a pass inserted it, by
        that of the node that it follows. A pattern that matches nothing is a SpecError.
        """
        if patterns is None:
            return list(self.nodes)
        chosen: set[str] = set()
        for pattern in patterns:
            found = {node.name for node in self.nodes if matches(self.lineage(node.name), pattern)}
            if not found:
                raise SpecError(f"no node matches {pattern!r}. {suggest(pattern, self._nodes)}")
            chosen |= found
        return [node for node in self.nodes if node.name in chosen]

    def is_activation(self, name: str) -> bool:
        """Whether the node's op is elementwise, non-linear and not random, on its one input."""
        if name in self.inputs or len(self[name].inputs) != 1:
            return False
        return acts_as_activation(self[name].plugin, name, self._known_shapes[name])

    def free_name(self, wanted: str) -> str:
        """Returns `wanted`, or if that is taken, the first free one of `wanted_2` and so on."""
        names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
        return next(name for name in names if name not in self)

    def insert_after(self, source: str, name: str, op: str, /, **keys: Any) -> Node:
        """Adds and returns a node `name` that applies `op` to `source`. `keys` are its options.

        The nodes, outputs and losses that read `source` now read the new node. Targets do not move.
        """
        if name in self:
            raise SpecError(f"{duplicate_name(name)} `graph.free_name` finds one.")
        if len(self._nodes) >= MAX_NODES:
            raise SpecError(TOO_MANY_NODES)
        source = source if source in self.inputs else self[source].name
        node = Node(
            **{"name": name, "op": op, "inputs": [source], "inserted_by": self.editor} | keys
        )
        self._ranks[name] = self._ranks[source]
        self._known_shapes[name] = self._known_shapes[source]
        self._redirect(source, name)
        self._put(node)
        return node

    def update(self, name: str, /, **keys: Any) -> None:
        """Changes keys or options of the node `name`. A value of None removes the key."""
        if keys.keys() & {"name", "block"}:
            raise SpecError(f"node {name!r} cannot be renamed, or be made a block")
        node = self[name]
        if keys.get("op") and keys["op"] != node.op:
            dropped = node.options.keys() - lookup(Op, keys["op"]).model_fields.keys()
            keys = dict.fromkeys(dropped) | keys
        self._put(node.replace(**keys))

    def remove(self, name: str) -> None:
        """Removes a node that has one input. Whatever read the node now reads that input."""
        if len(inputs := self[name].inputs) != 1:
            raise SpecError(f"node {name!r} cannot be removed: it has {len(inputs)} inputs, not 1")
        self.losses = [
            loss.replace(target=inputs[0])
            if loss.target == name and self.takes_target_from_graph(loss)
            else loss
            for loss in self.losses
        ]
        self._redirect(name, inputs[0])
        self._unlink(self._nodes.pop(name))
        self._forget()

    @cached_property
    def _analysis(self) -> Analysis:
        check_outputs(self)
        return analyse(self)

    def _redirect(self, old: str, new: str) -> None:
        def moved(names: Iterable[str]) -> list[str]:
            return [new if name == old else name for name in names]

        for reader in self.readers(old):
            self._put(reader.model_copy(update={"inputs": tuple(moved(reader.inputs))}))
        self.outputs = moved(self.outputs)
        self.losses = [
            loss.replace(input=new) if loss.input == old else loss for loss in self.losses
        ]

    def _forget(self) -> None:
        super()._forget()
        for name in _DERIVED:
            vars(self).pop(name, None)

    def _drop_unused_shares(self) -> None:
        """Removes `share` from nodes without arrays. A block that shares sets it on all."""
        for node in self.nodes:
            if node.share and node.name not in self._analysis.nodes_with_arrays:
                self._nodes[node.name] = node.replace(share=None)
        self.nodes = [self._nodes[node.name] for node in self.nodes]
