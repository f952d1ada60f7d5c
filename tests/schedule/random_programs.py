"""Seeded programs that use every primitive at awkward sizes, and a plain way to evaluate them."""

import random
from dataclasses import dataclass
from math import prod

import numpy as np

from graphnet import math
from graphnet.ir import ROWS, Kind, ancestors, apply, constant
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.ir.tensor import literal_values
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate

SIZES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 33]

SMOOTH = [
    lambda x: -x,
    lambda x: math.tanh(x),
    lambda x: math.erf(x),
    lambda x: math.exp(math.tanh(x)),
    lambda x: math.expm1(math.sin(x)),
    lambda x: math.log(x * x + 1),
    lambda x: math.log1p(x**2),
    lambda x: math.sqrt(x * x + 1),
    lambda x: (x * x + 1) ** -0.3,
    lambda x: 2 ** math.cos(x),
    lambda x: math.sigmoid(x),
    lambda x: math.softplus(x),
]
KINKED = [
    lambda x: abs(x),
    lambda x: math.maximum(x, 0.1),
    lambda x: math.where(x <= 0.3, x, 0.5 * x),
    lambda x: x * 0.5 + math.floor(x * 0.37 + 0.41) * 0.1,
]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: math.tanh(a) * b,
    lambda a, b: a / (b * b + 1),
]


@dataclass
class Case:
    program: Program
    inputs: dict
    arrays: dict
    params: RuntimeParams


class Builder:
    """Grows a random program.

    Each op's method returns a new tensor, or None if shapes forbid it.
    """

    def __init__(self, seed, kinks=True, mixes_rows=True):
        self.choose = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.rows = self.choose.choice([1, 2, 3, 7, 13, 20])
        self.kinks, self.mixes_rows = kinks, mixes_rows
        self.inputs, self.arrays, self.weights = {}, {}, {}
        self.pool = [self.input(self.dims()) for _ in range(self.choose.randint(1, 2))]

    def dims(self):
        rank = self.choose.choice([1, 1, 2, 3])
        return tuple(self.choose.choice(SIZES[: len(SIZES) - 2 * rank + 2]) for _ in range(rank))

    def input(self, dims, values=None):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = self.rng.normal(size=(self.rows, *dims)) if values is None else values
        return apply("input", name=name, dims=dims, batched=True)

    def weight(self, dims, scale=1.0):
        used = [weight for weight in self.weights.values() if weight.dims == dims]
        if used and self.choose.random() < 0.3:
            return self.choose.choice(used)
        name = f"weight{len(self.arrays)}"
        self.arrays[name] = self.rng.normal(size=dims) * scale
        self.weights[name] = apply("array", name=name, dims=dims)
        return self.weights[name]

    def indices(self, dims, size):
        return self.input(dims, self.rng.integers(size, size=(self.rows, *dims)))

    def unary(self, x):
        return self.choose.choice(SMOOTH + KINKED * self.kinks)(x)

    def binary(self, x):
        other = self.choose.choice([y for y in self.pool if y.dims == x.dims])
        return self.choose.choice(BINARY)(x, other)

    def scale(self, x):
        kept = x.dims[self.choose.randint(0, len(x.dims)) :]
        dims = tuple(self.choose.choice([1, size, size]) for size in kept)
        factor = self.choose.choice([self.weight(dims), math.tensor(self.rng.normal(size=dims))])
        return self.choose.choice(BINARY)(x, math.tanh(factor))

    def dense(self, x):
        if not x.dims:
            return None
        dims = (x.dims[-1], self.choose.choice([*SIZES, 50]))
        if self.choose.random() < 0.3:
            return x @ self.weight(dims[::-1], dims[0] ** -0.5).T
        return x @ self.weight(dims, dims[0] ** -0.5)

    def self_product(self, x):
        return math.contract("ik,jk->ij", x, math.tanh(x)) / x.dims[1] if x.ndim == 3 else None

    def windows(self, x):
        rank = len(x.dims) - 1
        if rank not in (1, 2):
            return None
        x = math.pad(x, [(self.choose.randint(0, 2), self.choose.randint(0, 1))] * rank)
        gaps = [self.choose.randint(1, 2) for _ in range(rank)]
        size = [min(self.choose.randint(1, 3), (x.dims[i] - 1) // gaps[i] + 1) for i in range(rank)]
        return math.windows(x, size, [self.choose.randint(1, 2) for _ in range(rank)], gaps)

    def convolve(self, x):
        if (windows := self.windows(x)) is None:
            return None
        rank = len(x.dims) - 1
        places, taps, kernel = "hw"[:rank], "ij"[:rank], windows.dims[rank:]
        if self.choose.random() < 0.3:
            rule, dims = f"{places}{taps}c,{taps}c->{places}c", kernel
        else:
            rule, dims = (
                f"{places}{taps}c,{taps}cf->{places}f",
                (*kernel, self.choose.choice(SIZES)),
            )
        return math.contract(rule, windows, self.weight(dims, prod(kernel) ** -0.5))

    def pool_windows(self, x):
        if (windows := self.windows(x)) is None:
            return None
        axes = range(len(x.dims), 2 * len(x.dims) - 1)
        return windows.max(axes) if self.kinks else windows.mean(axes)

    def reduce(self, x):
        axes = [axis for axis in range(not self.mixes_rows, x.ndim) if self.choose.random() < 0.5]
        reduce = x.max if self.kinks and self.choose.random() < 0.4 else x.mean
        if 0 not in axes and self.choose.random() < 0.5:
            return reduce(axes)
        return x - 0.7 * reduce(axes, keepdims=True)

    def softmax(self, x):
        return math.softmax(x, self.choose.randint(1, len(x.dims))) if x.dims else None

    def transpose(self, x):
        return x.transpose(0, *self.choose.sample(range(1, x.ndim), len(x.dims)))

    def reshape(self, x):
        first = self.choose.choice([n for n in range(1, 10) if x.row_size % n == 0])
        return x.reshape(ROWS, first, -1) if self.choose.random() < 0.5 else x.reshape(ROWS, -1)

    def slice(self, x):
        steps = [self.choose.choice([1, 1, 2, -1]) for _ in x.dims]
        starts = [self.choose.randrange(size) for size in x.dims]
        return x[:, *(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]

    def concat(self, x):
        others = [y for y in self.pool if y.dims and y.dims[:-1] == x.dims[:-1]]
        return math.concat([x, self.choose.choice(others)]) if x.dims else None

    def drop(self, x):
        batched = self.choose.random() < 0.8
        draw = apply("uniform", dims=x.dims, stream=self.choose.getrandbits(32), batched=batched)
        return math.where(draw >= 0.3, x, 0) + math.one_hot(self.indices((), 3), 3).max(1)

    def embed(self, x):
        table = self.weight((5, *x.dims[1:]))
        return x + math.take(table, self.indices(x.dims[:1], 5))

    def pick(self, x):
        return math.take(x, self.indices((3,), x.dims[0])) if x.dims else None

    def count(self, x):
        whole = (x * 5).astype(self.choose.choice(["int8", "int32", "int64"]))
        is_chosen = ((whole // 2 * 2 < whole) & (x > -1)) | (math.round(x) > 1)
        return math.where(is_chosen, x, 0.1 * math.maximum(whole, -2)) if self.kinks else None

    def grow(self, steps):
        moves = [self.unary, self.unary, self.binary, self.scale, self.dense, self.dense]
        moves += [self.self_product, self.convolve, self.convolve, self.pool_windows, self.reduce]
        moves += [self.reduce, self.softmax, self.transpose, self.reshape, self.slice, self.concat]
        moves += [self.drop, self.embed, self.pick, self.count]
        self.pool = [x * self.weight(x.dims[-1:]) for x in self.pool]
        while len(self.pool) < steps:
            made = self.choose.choice(moves)(self.choose.choice(self.pool[-3:]))
            if made is not None and made.row_size <= 3000:
                self.pool.append(made)
        return self.pool

    def case(self, program):
        params = RuntimeParams(self.rows, self.rows + 2, row_offset=1, seed=5, step=3, lr=0.1)
        return Case(program, self.inputs, self.arrays, params)


def training_case(seed, kinks=True, steps=10):
    """A loss, its gradients, a guard, and an update that is scaled by the gradients' norm."""
    builder = Builder(seed, kinks)
    pool = builder.grow(steps)
    loss = sum((math.sin(x).mean() for x in (pool[-1], pool[-2], pool[-4])), constant(0))
    found = backpropagate({loss: constant(1)}, set(builder.weights.values()))
    gradients = {name: found[w] for name, w in builder.weights.items() if w in found}
    rate = apply("runtime", name="lr") / (1 + math.norm(gradients.values()))
    updates = {name: builder.weights[name] - rate * g for name, g in gradients.items()}
    guard = sum(((g * 0).sum() for g in gradients.values()), loss * 0)
    return builder.case(Program({"loss": loss, "last": pool[-1]}, gradients, guard, updates))


def evaluate(tensors, case, **changed_arrays):
    """Each primitive's array function in float64, with nothing simplified, fused or planned."""
    given = {name: array[None] for name, array in (case.arrays | changed_arrays).items()}
    given |= case.inputs
    values = {}
    for x in ancestors(tensors.values()):
        operands = [values[operand] for operand in x.operands]
        if x.op == "with_derivative":
            value = operands[0]
        elif x.op == "tiny":
            value = np.finfo(np.float64).tiny
        elif x.op == "literal":
            value = literal_values(x)
        elif x.kind is Kind.BUFFER:
            value = given[x.attrs["name"]]
        else:
            with np.errstate(all="ignore"):
                value = x.primitive.compute(np, *operands or [case.params], **x.attrs)
        shape = (case.params.rows if x.batched else 1, *x.dims)
        values[x] = np.broadcast_to(
            np.asarray(value, np.float64 if x.dtype == "float" else x.dtype), shape
        )
    return {name: values[x] if x.batched else values[x][0] for name, x in tensors.items()}
