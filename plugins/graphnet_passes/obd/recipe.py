"""The settings of retraining. They follow from the model, the data and the depth of the cut."""

from dataclasses import dataclass
from math import ceil, log2, prod

import numpy as np

import graphnet as gn

_DEEP_HALVINGS = 2, 6  # Between these, a cut goes from mild to deep.
_RATE_FACTOR = 70
_HIGHEST_RATES = 0.01, 0.02  # for a mild cut and for a deep one
_WEIGHT_DECAY = 0.05
_L1_TOTAL, _HIGHEST_L1 = 0.12, 2e-4  # in nats: over all weights that will be left, and for one
_L1_WITH_FILTERS = 1 / 3  # A layer has far fewer filters to spare than neurons.
_HALVINGS_WITH_DROPOUT, _LEAST_DROPOUT = 5, 0.25
_ADDED_DROPOUT = 0.05
_ROWS_A_WEIGHT, _TEACHERS_SHARES = (1, 10), (0.9, 0.3)
_LARGEST_BATCH, _LEAST_EPOCH_STEPS, _MOST_BATCH_FLOPS = 256, 200, 2**29


@dataclass(frozen=True)
class Recipe:
    """`model` is not yet pruned. `share_left` of its weights, units or features will stay."""

    model: gn.Model
    rows: int
    share_left: float
    is_sparse: bool  # whether single weights go

    @property
    def halvings(self) -> float:
        return -log2(self.share_left)

    @property
    def depth(self) -> float:
        """0 for a mild cut, and 1 for a deep one."""
        return float(np.interp(self.halvings, _DEEP_HALVINGS, (0, 1)))

    @property
    def weights_left(self) -> float:
        arrays, masks = self.model.layers.arrays, self.model.masks
        counts = (
            int(masks[name].sum()) if name in masks else prod(arrays[name].dims)
            for name in self.model.prunable
        )
        return max(self.share_left * sum(counts), 1)

    @property
    def rate(self) -> float:
        """With few rows for each weight, retraining must stay near what the model has learnt."""
        gentle = self.model.fine_tuning_rate
        rate = gentle * _RATE_FACTOR * (self.rows / self.weights_left) ** (2 / 3)
        return float(np.clip(rate, gentle, np.interp(self.depth, (0, 1), _HIGHEST_RATES)))

    @property
    def weight_decay(self) -> float:
        return _WEIGHT_DECAY * self.depth

    @property
    def l1(self) -> float:
        """In nats. It starves weak units early, so that the weights gather in strong ones."""
        total = _L1_TOTAL * (_L1_WITH_FILTERS if self.is_convolutional else 1)
        return self.is_sparse * self.depth * min(total / self.weights_left, _HIGHEST_L1)

    @property
    def dropout_scale(self) -> float:
        """A thin network has little to spare, but still learns its rows by heart with none."""
        return max(1 - self.halvings / _HALVINGS_WITH_DROPOUT, _LEAST_DROPOUT)

    @property
    def added_dropout(self) -> float:
        """For hidden layers that have none. Its noise would spoil a regression, or a max pool."""
        is_wanted = self.is_sparse and self.classifies and not self.is_convolutional
        return is_wanted * self.depth * _ADDED_DROPOUT

    @property
    def teachers_share(self) -> float:
        """Of a loss. Where labels abound, the student can do better than a poor teacher."""
        return float(np.interp(self.rows / self.weights_left, _ROWS_A_WEIGHT, _TEACHERS_SHARES))

    @property
    def classifies(self) -> bool:
        return all(head.classifies for head in self.model.heads)

    @property
    def is_convolutional(self) -> bool:
        return any(use.is_convolution for use in self.model.weight_uses)

    @property
    def batch_size(self) -> int:
        """The model's own, or more if the data is large and a batch is cheap."""
        own = self.model.spec.train.batch_size
        if self.model.layers.example_sizes:  # A row of any length has no known cost.
            return own
        affordable = _MOST_BATCH_FLOPS // max(self.model.costs.flops, 1)
        most = min(_LARGEST_BATCH, self.rows // _LEAST_EPOCH_STEPS, affordable)
        return max(own, 1 << most.bit_length() >> 1)  # a power of 2

    @property
    def epoch_steps(self) -> int:
        return ceil(self.rows / self.batch_size)
