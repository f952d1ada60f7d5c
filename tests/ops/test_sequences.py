"""Rows of different lengths, beside PyTorch with its masks and packed sequences."""

import numpy as np
import pytest

from graphnet import math
from graphnet.ir import Size, apply, constant
from graphnet.plugin import Context, Op, lookup
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.ops import torch_layers
from tests.transforms.support import (
    LAYOUTS,
    assert_close,
    each_alone,
    random_arrays,
    together,
    weight,
)

TIME = Size.named("time")


def program_of(op, options):
    x = apply("input", name="x", dims=(TIME, 4), batched=True)
    wanted = {"x": x}

    def declare(array):
        return wanted.setdefault(array.name, weight(array.name, *array.dims))

    y = lookup(Op, op)(**options).forward(Context("y", True, declare), x)
    found = backpropagate({math.sin(y).sum(): constant(1)}, set(wanted.values()))
    return Program({"y": y}, {name: found[tensor] for name, tensor in wanted.items()})


def random_rows(lengths):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(n, 4)) for n in lengths]


@pytest.mark.parametrize(("backend", "packs"), LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("attention", {"heads": 2}),
        ("attention", {"heads": 4, "kv_heads": 2, "head_size": 6, "causal": True, "rotary": True}),
        ("position_embedding", {"max_length": 12}),
        ("rnn", {"units": 3, "bidirectional": True}),
        ("gru", {"units": 3, "bidirectional": True, "output": "all"}),
        ("lstm", {"units": 3, "bidirectional": True}),
    ],
    ids=str,
)
def test_values_and_gradients_are_those_of_pytorch(op, options, backend, packs):
    torch = pytest.importorskip("torch")
    program, rows = program_of(op, options), random_rows([5, 1, 11, 4])
    arrays = random_arrays(program)
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in arrays.items()}
    inputs = [torch.tensor(x, requires_grad=True) for x in rows]
    padded, lengths = torch.nn.utils.rnn.pad_sequence(inputs, True), list(map(len, rows))
    y = torch_layers.reference(op, **options)(
        torch, padded, lengths=torch.tensor(lengths), **leaves
    )
    answers = [row[:n] if y.ndim == 3 else row for row, n in zip(y, lengths, strict=True)]
    sum(answer.sin().sum() for answer in answers).backward()

    expected = {name: leaf.grad.numpy() for name, leaf in leaves.items()}
    expected |= {"x": [x.grad.numpy() for x in inputs], "y": [a.detach().numpy() for a in answers]}
    assert_close(together(program, rows, arrays, backend, packs), expected)


@pytest.mark.parametrize(("backend", "packs"), LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("attention", {"heads": 2, "dropout": 0.4}),
        ("rms_norm", {}),
        ("group_norm", {"groups": 2}),
        ("conv_transpose1d", {"filters": 2, "kernel": 3, "stride": 2, "padding": "same"}),
        ("resize", {"scale": 2}),
        ("resize", {"scale": 0.75, "mode": "linear"}),
        ("resize", {"size": 6, "mode": "linear", "align_corners": True}),
    ],
    ids=str,
)
def test_a_row_gets_what_it_would_get_alone(op, options, backend, packs):
    program, rows = program_of(op, options), random_rows([5, 2, 11, 6])
    arrays = random_arrays(program)
    expected = each_alone(program, rows, arrays)
    assert_close(together(program, rows, arrays, backend, packs), expected)
