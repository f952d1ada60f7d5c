"""graphnet, as a user would call it: NumPy arrays in, default settings."""

import graphnet as gn


def starting_weights(spec):
    return dict(gn.compile(spec).weights)


class Step:
    def __init__(self, spec, weights):
        self.model = gn.compile(spec)  # the spec's seed gives it those very weights

    def epoch(self, x, y):
        batches = list(zip(x, y, strict=True))
        return lambda: [self.model.step(*batch) for batch in batches]


class Fit(Step):
    def epoch(self, x, y):
        rows, labels = x.reshape(-1, *x.shape[2:]), y.reshape(-1)
        options = {"epochs": 1, "progress": False, "shuffle": False}  # the peers do not shuffle
        return lambda: self.model.fit(rows, labels, **options).loss[-1:]
