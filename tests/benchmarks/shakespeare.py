"""Time to a validation loss, for a character GPT: `python -m tests.benchmarks.shakespeare TEXT`.

The recipe is the one that nanoGPT documents for a CPU. It runs in PyTorch and in graphnet, on the
same batches, and then specs/gpt.json runs with its own settings for fewer steps. The last tenth of
the text is held out, and all of it is scored. A time includes compiling, but not importing.
"""

import argparse
import json
import math
from pathlib import Path
from time import perf_counter

import numpy as np

from .race import call, fresh_process
from .report import machine, print_table

SPEC = Path(__file__).parents[2] / "specs" / "gpt.json"
LENGTH, BATCH, WIDTH, BLOCKS, HEADS = 64, 12, 128, 4, 4
STEPS, WARMUP, RATE, FLOOR, DEVIATION = 2000, 100, 1e-3, 0.1, 0.02
EXAMPLE_STEPS = 1000


def with_torch(train, held_out, symbols):
    import torch
    import torch._dynamo
    from torch import nn
    from torch.nn import functional as F

    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    def matrix(*shape, deviation=DEVIATION):
        return nn.Parameter(torch.randn(shape) * deviation)

    def normed(x, gamma):
        return F.layer_norm(x, [WIDTH], gamma)

    def loss_of(pieces):
        x = F.embedding(pieces[:, :-1], table) + places
        for number, (into, out_of, wide, narrow) in enumerate(blocks):
            heads = F.linear(normed(x, gammas[2 * number]), into).unflatten(2, (3, HEADS, -1))
            heads = (each.transpose(1, 2) for each in heads.unbind(2))
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + F.linear(mixed.transpose(1, 2).flatten(2), out_of)
            x = x + F.linear(F.gelu(F.linear(normed(x, gammas[2 * number + 1]), wide)), narrow)
        logits = F.linear(normed(x, gammas[-1]), table)
        return F.cross_entropy(logits.flatten(0, 1), pieces[:, 1:].flatten())

    start, small = perf_counter(), DEVIATION / math.sqrt(2 * BLOCKS)
    table, places = matrix(symbols, WIDTH), matrix(LENGTH, WIDTH)
    shapes = [(3, 1, DEVIATION), (1, 1, small), (4, 1, DEVIATION), (1, 4, small)]
    blocks = [
        [matrix(m * WIDTH, n * WIDTH, deviation=deviation) for m, n, deviation in shapes]
        for _ in range(BLOCKS)
    ]
    gammas = [nn.Parameter(torch.ones(WIDTH)) for _ in range(2 * BLOCKS + 1)]
    matrices = [table, places, *(each for block in blocks for each in block)]
    groups = [{"params": matrices}, {"params": gammas, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    for step, batch in enumerate(torch.from_numpy(train).split(BATCH)):
        fall = (1 + math.cos(math.pi * max(step - WARMUP, 0) / (STEPS - WARMUP))) / 2
        for group in optimizer.param_groups:
            group["lr"] = RATE * min((step + 1) / WARMUP, 1) * (FLOOR + (1 - FLOOR) * fall)
        loss_of(batch).backward()
        nn.utils.clip_grad_norm_([*matrices, *gammas], 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    seconds = perf_counter() - start
    with torch.no_grad():
        parts = torch.from_numpy(held_out).split(64)
        return seconds, sum(loss_of(x).item() * len(x) for x in parts) / len(held_out)


def recipe(spec):
    """No biases, small starting weights, and logits from the embedding's own table."""
    usual, small = ({"name": "normal", "std": DEVIATION / n} for n in (1, math.sqrt(2 * BLOCKS)))
    inits = dict.fromkeys(["symbols", "placed", "wide"], usual) | {"narrow": small}
    inits["attention"] = dict.fromkeys(["query", "key", "value"], usual) | {"output": small}
    for node in (*spec["nodes"], *spec["blocks"]["transformer"]["nodes"]):
        node |= {"init": inits[node["name"]]} if node["name"] in inits else {}
        node |= {"bias": False} if node.get("op") in ("dense", "attention", "layer_norm") else {}
    spec["nodes"][-1]["share"] = {"weight": "symbols.weight", "transpose": True}
    spec["train"]["optimizer"]["lr"] = RATE
    spec["train"]["schedule"] |= {"warmup": WARMUP / STEPS, "floor": FLOOR}
    return spec


def with_graphnet(train, held_out, symbols, edit=dict, precision=None):
    import graphnet as gn

    spec, compile = edit(json.loads(SPEC.read_bytes())), gn.compile
    spec["nodes"][0]["vocabulary"] = spec["nodes"][-1]["units"] = symbols
    start = perf_counter()
    model = compile(spec, precision=precision)
    model.fit(train[:, :-1], train[:, 1:], shuffle=False, progress=False)
    return perf_counter() - start, model.evaluate(held_out[:, :-1], held_out[:, 1:], metrics=[])[
        "loss"
    ]


def pieces_of(text):
    """Pieces from random places to train on, pieces that cover the rest, and the symbols."""
    alphabet, codes = np.unique(list(text), return_inverse=True)
    train, held_out = (
        np.lib.stride_tricks.sliding_window_view(part, LENGTH + 1)
        for part in np.split(codes, [len(codes) * 9 // 10])
    )
    starts = np.random.default_rng(0).integers(len(train), size=STEPS * BATCH)
    return train[starts], held_out[::LENGTH].copy(), len(alphabet)


RUNS = {
    "torch": (with_torch, STEPS),
    "graphnet": (with_graphnet, STEPS, recipe),
    "example": (with_graphnet, EXAMPLE_STEPS),
    "bfloat16": (with_graphnet, EXAMPLE_STEPS, dict, "bfloat16"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    train, held_out, symbols = pieces_of(arguments.text.read_text(encoding="utf-8"))

    def row(name):
        run, steps, *options = RUNS[name]
        with fresh_process() as process:
            seconds, loss = call(process, run, train[: steps * BATCH], held_out, symbols, *options)
        return {"run": name, "steps": steps, "time": f"{seconds:.1f} s", "loss": f"{loss:.3f}"}

    print(machine())
    print_table("Training a character GPT, and its validation loss.", map(row, arguments.only))


if __name__ == "__main__":
    main()
