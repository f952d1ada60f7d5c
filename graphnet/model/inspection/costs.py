"""What it costs to keep a model and to run it."""

from math import prod

from graphnet.ir import Kind, Tensor, ancestors
from graphnet.ir.primitives.attention import without_attention
from graphnet.ir.primitives.products import term_count
from graphnet.ir.sizes import value_of
from graphnet.model.saving import files, saved
from graphnet.schedule.views import base_of
from graphnet.schedule.work import Work, work_by_node
from graphnet.state.dummy_batch import random_batch
from graphnet.train.trainer import Trainer
from graphnet.transforms import lower_prediction
from graphnet.transforms.simplify import narrow_positions


class Costs:
    """A model's size and work, each computed when it is read. Masked weights are not counted."""

    def __init__(self, trainer: Trainer):
        self._trainer, self._model = trainer, trainer.model

    @property
    def parameters(self) -> int:
        """The number of trainable weights that are not masked."""
        arrays, masks = self._model.graph.arrays, self._model.parameters.read_masks()
        return sum(
            int(masks[name].sum()) if name in masks else prod(array.dims)
            for name, array in arrays.items()
            if array.trainable
        )

    @property
    def flops(self) -> int:
        """The multiplications and additions of the products that predict one row.

        A named size counts as in `layers.example_sizes`: 32, if the graph can take that.
        """
        shares = {name: mask.mean() for name, mask in self._model.parameters.read_masks().items()}

        sizes = self._model.graph.example_sizes

        def share_left(operand: Tensor) -> float:
            base = base_of(operand)
            return float(shares.get(base.attrs["name"], 1)) if base.op == "array" else 1

        def operations(product: Tensor) -> int:
            terms = value_of(term_count(product) * _iteration_count(product), sizes)
            return round(2 * int(terms) * prod(map(share_left, product.operands)))

        program = narrow_positions(lower_prediction(self._model.graph))
        results = without_attention(program.roots).values()
        return sum(
            operations(x) for x in ancestors(results) if x.kind is Kind.PRODUCT and x.batched
        )

    @property
    def bytes(self) -> int:
        """The size of the model's file, without the optimizer's state."""
        return files.size(saved.pack(self._trainer, optimizer=False))

    def work(self, rows: int = 1) -> dict[str, Work]:
        """The compiler's estimate of the time that each node takes to predict `rows` rows.

        Named sizes count as in `flops`. A node that is fused into another's kernel is left out.
        """
        prediction = self._model.programs.prediction(self._model.outputs)
        schedule = prediction.schedule(random_batch(self._model, 1), fixed_sizes=True)
        return work_by_node(schedule, rows)

    def __repr__(self) -> str:
        return (
            f"<Costs: {self.parameters:,} parameters, {self.flops:,} flops, {self.bytes:,} bytes>"
        )


def _iteration_count(tensor: Tensor) -> int:
    return tensor.loop.length if tensor.loop else 1
