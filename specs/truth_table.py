"""Any truth table as two layers of threshold neurons: an AND for each row, then an OR."""

from collections.abc import Sequence
from itertools import product

import numpy as np

import graphnet as gn


def network_for(answers: Sequence[int]) -> gn.Model:
    """`answers` has a 0 or 1 for each row of inputs, in counting order: 00, 01, 10, 11."""
    bits = len(answers).bit_length() - 1
    rows = np.array(list(product([0, 1], repeat=bits)))
    # A neuron for each row. It fires when all of the row's ones are on and all its zeros off.
    match = {"weight": 2 * rows.T - 1, "bias": 0.5 - rows.sum(axis=1)}
    answer = {"weight": np.reshape(answers, (-1, 1)), "bias": [-0.5]}
    spec = gn.Spec(
        inputs={"x": gn.Input(shape=[bits])},
        nodes=[
            gn.Node(name="match", op="dense", units=len(rows), activation="threshold", init=match),
            gn.Node(name="answer", op="dense", units=1, activation="threshold", init=answer),
        ],
    )
    return gn.compile(spec)


if __name__ == "__main__":
    majority = network_for([0, 0, 0, 1, 0, 1, 1, 1])
    for row in product([0, 1], repeat=3):
        print(*row, "->", int(majority.predict([row]).item()))
