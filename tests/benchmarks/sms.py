"""An epoch of a two-block encoder on texts of different lengths. The peers pad each batch.

python -m tests.benchmarks.sms sms_spam.csv [--width 64] [--heads 4] [--batch 32]
"""

import argparse
from functools import partial

import numpy as np

import graphnet as gn

from . import measure
from .race import TOLERANCE, VoidRaceError, call, fresh_processes
from .report import duration, machine, print_table, speedup, times
from .workloads import Network, Workload

BLOCKS = 2
LONGEST = 512
JAX_MULTIPLE = 16  # JAX compiles for each length, so its batches are padded to a multiple of this.
PEERS = ["torch", "torch-compile", "jax"]

_epoch = None


def encoder(width, heads, batch):
    net = Network("time")
    net.add("embedding", vocabulary="auto", units=width)
    net.add("position_embedding", max_length=LONGEST)
    for _ in range(BLOCKS):
        net.transformer_block(width, heads=heads, causal=False)
    net.add("layer_norm")
    net.add("global_avg_pool")
    return net.finish(batch, outputs=2)


def padded(rows, multiple=1):
    """The ids, and which of them are real."""
    lengths = np.array([len(row) for row in rows])
    is_real = np.arange(-(-lengths.max() // multiple) * multiple) < lengths[:, None]
    ids = np.zeros(is_real.shape, np.int64)
    ids[is_real] = np.concatenate(rows)
    return ids, is_real


def with_step(workload, weights, batches):
    model = gn.compile(workload.spec)  # Its seed gives those weights.
    return lambda: [model.step(*batch) for batch in batches]


def with_fit(workload, weights, batches):
    model, (x, y) = gn.compile(workload.spec), zip(*batches, strict=True)
    rows, labels = [row for batch in x for row in batch], np.concatenate(y)
    return lambda: model.fit(rows, labels, epochs=1, shuffle=False, progress=False).loss[-1:]


def with_torch(workload, weights, batches, compiles=False):
    import torch

    from .contenders.with_torch import Eager

    runner = Eager(workload, weights)
    if compiles:
        runner.loss = torch.compile(runner.loss, dynamic=True)
    ready = [tuple(map(torch.from_numpy, (*padded(x), y))) for x, y in batches]
    return lambda: [runner.step(x, y, is_real) for x, is_real, y in ready]


def with_jax(workload, weights, batches):
    import jax

    from .contenders.with_jax import starting_state, train_step

    step, state = (
        jax.jit(partial(train_step, workload.spec), donate_argnums=0),
        starting_state(workload, weights),
    )
    ready = [(padded(x, JAX_MULTIPLE), y) for x, y in batches]
    ready = jax.device_put([(x, y, is_real) for (x, is_real), y in ready])

    def epoch():
        nonlocal state
        losses = []
        for batch in ready:
            state, loss = step(state, batch)
            losses.append(loss)
        return jax.device_get(losses)

    return epoch


CONTENDERS = {"torch": with_torch, "torch-compile": partial(with_torch, compiles=True)}
CONTENDERS |= {"jax": with_jax, "step": with_step, "fit": with_fit}


def enter(name, workload, weights, batches):
    """The mean loss of a first epoch, in which the contender compiles all that it needs."""
    global _epoch
    _epoch = CONTENDERS[name](workload, weights, batches)
    return np.mean(_epoch())


def lap():
    return measure.seconds(_epoch)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.sms", description=__doc__)
    parser.add_argument("file", help="a table with a column of text, and the classes in `label`")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    for name, usual in {"width": 64, "heads": 4, "batch": 32, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    given = parser.parse_args()
    model = gn.compile(
        encoder(given.width, given.heads, given.batch), data=given.file, target="label"
    )
    data = model.dataset(given.file)
    rows, [labels] = list(data.inputs["x"]), data.targets.values()
    order = np.random.default_rng(0).permutation(data.rows)[: -(data.rows % given.batch) or None]
    batches = [([rows[n] for n in at], labels[at]) for at in order.reshape(-1, given.batch)]
    spec = encoder(given.width, given.heads, given.batch)
    spec["nodes"][0]["vocabulary"] = model.tokenizer.get_vocab_size()

    with fresh_processes(given.only) as processes:
        work = Workload("sms", spec, len(batches)), dict(model.weights), batches
        losses = {name: call(each, enter, name, *work) for name, each in processes.items()}
        if np.ptp(list(losses.values())) > 10 * TOLERANCE * max(losses.values()):
            raise VoidRaceError(f"the first epoch's losses differ: {losses}")
        laps = [
            {name: call(processes[name], lap) for name in processes} for _ in range(given.rounds)
        ]
    seconds = {name: min(each[name] for each in laps) for name in processes}
    row = {name: duration(each) for name, each in seconds.items()}
    row |= {f"{ours} ratio": times(speedup(seconds, ours, PEERS)) for ours in ("step", "fit")}
    real = np.mean([padded(x)[1].mean() for x, _ in batches])
    print(machine())
    caption = f"An epoch of {len(batches)} batches. Of a padded batch, {real:.0%} is real."
    print_table(caption, [row | {"target": "4×"}])


if __name__ == "__main__":
    main()
