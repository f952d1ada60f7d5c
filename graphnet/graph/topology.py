"""A graph's nodes and the links between them: all that is known before it is traced."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from graphlib import CycleError
from inspect import Parameter, signature
from typing import NamedTuple

from graphnet.errors import SpecError, suggest
from graphnet.graph.ordering import topological_order
from graphnet.plugin import Op
from graphnet.spec import LossSpec, Node, Problem, Spec
from graphnet.spec.problems import JsonPath, refuse
from graphnet.text import counted


class Topology:
    """The part of a `Graph` that tracing reads. `Graph` adds what tracing finds, and the edits."""

    def __init__(self, spec: Spec, nodes: Sequence[Node], places: Sequence[JsonPath]):
        """`nodes` have their blocks expanded, and `places` say where in `spec` each was written."""
        self.file = spec.file
        self.inputs = dict(spec.inputs)
        self.outputs: list[str] = []
        self.losses: list[LossSpec] = []
        self._source = spec
        self._nodes: dict[str, Node] = {}
        self._places: dict[str, JsonPath] = {name: ("inputs", name) for name in spec.inputs}
        self._ranks = dict.fromkeys(spec.inputs, -1)  # breaks ties in the topological order
        self._readers: dict[str, dict[str, None]] = {}  # ordered sets, by the name that is read
        for rank, (node, place) in enumerate(zip(nodes, places, strict=True)):
            if node.name in self:
                refuse([Problem((*place, "name"), duplicate_name(node.name), node.name)], self.file)
            self._places[node.name], self._ranks[node.name] = place, rank
            self._put(node)

    def __getitem__(self, name: str) -> Node:
        if name not in self._nodes:
            raise SpecError(f"there is no node {name!r}. {suggest(name, self._nodes)}")
        return self._nodes[name]

    def __contains__(self, name: object) -> bool:
        """Whether a node or an input has this name."""
        return name in self._nodes or name in self.inputs

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes in topological order, and otherwise in the order in which they were written."""
        problems = list(_link_problems(self, list(self._nodes.values())))
        sources = {
            name: [source for source in node.inputs if source in self._nodes]
            for name, node in self._nodes.items()
        }
        try:
            names = topological_order(sources, self._ranks.__getitem__)
        except CycleError as error:
            problems.append(_cycle_problem(self, error.args[1][:-1]))
        refuse(problems, self.file)
        return [self._nodes[name] for name in names]

    def lineage(self, name: str) -> Iterator[str]:
        """Yields `name`, and then each node's input for as long as a pass inserted that node."""
        yield name
        while (node := self._nodes.get(name)) and node.inserted_by and node.inputs:
            yield (name := node.inputs[0])

    def is_frozen(self, name: str) -> bool:
        """Whether training leaves the node unchanged, by its `frozen` or by `train.freeze`."""
        for pattern in reversed(self._source.train.freeze):
            if matches(self.lineage(name), pattern.removeprefix("!")):
                return self[name].frozen or not pattern.startswith("!")
        return self[name].frozen

    def readers(self, name: str) -> list[Node]:
        """Returns the nodes that read the node or input `name`."""
        names = sorted(self._readers.get(name, ()), key=self._ranks.__getitem__)
        return [self._nodes[each] for each in names]

    def is_output(self, name: str) -> bool:
        """Whether this node is an output, or is read by a loss."""
        is_judged = any(name == loss.input for loss in self.losses)
        return name in self.outputs or is_judged or (name in self._nodes and self._is_target(name))

    def takes_target_from_graph(self, loss: LossSpec) -> bool:
        """Whether the loss's target is a node or input, as in an autoencoder, and not in `y`."""
        return loss.target in self and loss.target not in self.lineage(loss.input)

    def problem(self, name: str, message: str, *path: str | int) -> Problem:
        """Returns a `Problem` with a node or an input, at the place in the spec that defines it."""
        place = (*self._places.get(name, ()), *path)
        return Problem(place, message, None if name in self.inputs else name)

    def loss_problem(self, place: int, message: str, *path: str) -> Problem:
        """Returns a `Problem` with the loss whose number is `place`."""
        is_listed = isinstance(self._source.loss, tuple)
        return Problem(("loss", *[place] * is_listed, *path), message)

    def _is_target(self, name: str) -> bool:
        return any(self.takes_target_from_graph(x) for x in self.losses if x.target == name)

    def _put(self, node: Node) -> None:
        if old := self._nodes.get(node.name):
            self._unlink(old)
        for source in node.inputs:
            self._readers.setdefault(source, {})[node.name] = None
        self._nodes[node.name] = node
        self._forget()

    def _unlink(self, node: Node) -> None:
        for source in set(node.inputs):
            del self._readers[source][node.name]

    def _forget(self) -> None:
        """Drops what was worked out from the nodes."""
        vars(self).pop("nodes", None)


def matches(names: Iterable[str], pattern: str) -> bool:
    """Whether any of the names matches a name or glob.

    "stage" and "stage/*" each match both `stage` and `stage/conv`. An imported node's name has dots
    between its modules, so "stage" also matches `stage.conv`.
    """
    globs = (pattern, f"{pattern}/*", f"{pattern}.*")
    return any(
        name == pattern or any(fnmatchcase(f"{name}/", glob) for glob in globs) for name in names
    )


def _link_problems(graph: Topology, nodes: list[Node]) -> Iterator[Problem]:
    """Unknown inputs and owners of arrays, and wrong numbers of inputs."""
    names = [*graph.inputs, *(node.name for node in nodes)]
    for node in nodes:
        for place, name in enumerate(node.inputs):
            if name not in graph:
                yield graph.problem(node.name, unknown_input(name, names), "inputs", place)
        if not (counts := input_counts(node.plugin)).allows(len(node.inputs)):
            gets = f"gets {len(node.inputs)}: {list(node.inputs)}"
            message = f"{node.op!r} takes {counts}, but {gets}. Name them in 'inputs'."
            yield graph.problem(node.name, message)
        if (op := node.activation_plugin) and not input_counts(op).allows(1):
            message = f"{op.registered_as!r} takes {input_counts(op)}, so it is no activation."
            yield graph.problem(node.name, message, "activation")
        for owner in _owners(node):
            if owner not in graph or owner in graph.inputs:
                advice = suggest(owner, names[len(graph.inputs) :])
                yield graph.problem(node.name, f"there is no node {owner!r}. {advice}", "share")


def _cycle_problem(graph: Topology, cycle: list[str]) -> Problem:
    start = cycle.index(min(cycle))
    loop = cycle[start:] + cycle[:start]
    route = " -> ".join([*loop[:8], *["..."] * (len(loop) > 8), loop[0]])
    advice = "A node without 'inputs' reads the one before it; to recur, repeat a block."
    return graph.problem(loop[0], f"its value depends on itself: {route}. {advice}")


def _owners(node: Node) -> list[str]:
    if isinstance(node.share, dict):
        return [name.rpartition(".")[0] for key, name in node.share.items() if key != "transpose"]
    return [node.share] if isinstance(node.share, str) else []


def unknown_input(name: str, known: Collection[str]) -> str:
    return f"there is no input or node {name!r}. {suggest(name, known)}"


def duplicate_name(name: str) -> str:
    return f"the name {name!r} is already taken. Give each input and node its own."


class InputCounts(NamedTuple):
    """How many inputs an op takes. `most` is None for any number."""

    least: int
    most: int | None

    def allows(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"{self.least} or more inputs"
        most = counted(self.most, "input")
        return most if self.least == self.most else f"{self.least} to {most}"


def input_counts(op: Op) -> InputCounts:
    """Reads how many inputs an op takes from the signature of its `forward`."""
    return _counts(type(op))


@cache
def _counts(op: type[Op]) -> InputCounts:
    parameters = signature(op.forward).parameters.values()
    named = [each for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    inputs = named[2:]  # after self and ctx
    required = sum(each.default is Parameter.empty for each in inputs)
    if any(each.kind is Parameter.VAR_POSITIONAL for each in parameters):
        return InputCounts(max(required, 1), None)
    return InputCounts(required, len(inputs))
