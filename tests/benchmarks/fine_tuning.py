"""Times a step of fine-tuning all layers, and measures its peak memory, beside PyTorch.

python -m tests.benchmarks.fine_tuning [--workloads NAME ...] [--compile]

Both use float32, plain Adam and no dropout, from the same weights. An ONNX export usually has
its batch norms folded into the convolutions, so ResNet-18 races with them and without.
"""

import argparse
import statistics
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np

from . import measure, zoo
from .race import (
    CONVOLUTIONAL_TOLERANCE,
    TOLERANCE,
    VoidRaceError,
    call,
    fresh_process,
    fresh_processes,
)
from .report import durations, machine, print_table, speedup, times

ROWS, RATE, CHECKED_STEPS = 16, 1e-5, 3
# The model, and whether its batch norms are folded.
WORKLOADS = {
    "distilbert": ("distilbert", True),
    "resnet18": ("resnet18", False),
    "resnet18-folded": ("resnet18", True),
}

_step = None  # of this process's contender


def with_graphnet(workload, file):
    import graphnet as gn

    load = gn.load  # The name is imported on first use.
    yield
    yield load(file).step


def with_torch(workload, file, compiles=False):
    import torch
    import transformers

    name, _ = WORKLOADS[workload]
    kind, head, _ = zoo.MODELS[name]
    config = type(transformers.AutoConfig.for_model(kind))
    getattr(transformers, f"AutoModel{head}")._model_mapping[config]  # imports its module
    yield
    net = zoo.module(*WORKLOADS[workload]).train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), RATE, fused=True)
    forward = torch.compile(net) if compiles else net

    def step(x, y):
        inputs = [torch.from_numpy(each) for each in x.values()]
        inputs = [t.to(memory_format=torch.channels_last) if t.ndim == 4 else t for t in inputs]
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(*inputs), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return loss.item()

    yield step


# Each yields once its libraries are imported, and then gives a function that makes a step.
CONTENDERS = {
    "graphnet": with_graphnet,
    "PyTorch": with_torch,
    "PyTorch, compiled": lambda workload, file: with_torch(workload, file, compiles=True),
}


def prepare(workload, file):
    """What `graphnet import` makes of PyTorch's export."""
    import graphnet as gn

    name, folded = WORKLOADS[workload]
    zoo.export(name, onnx := file.with_suffix(".onnx"), folded)
    gn.from_onnx(onnx).copy(optimizer={"name": "adam", "lr": RATE}).save(file)


def enter(contender, workload, file):
    """The first losses, and the peak memory in bytes: after the imports, and in the end."""
    global _step
    inputs, rng = zoo.inputs_of(WORKLOADS[workload][0]), np.random.default_rng(0)
    batches = [(zoo.batch(inputs, ROWS, n), rng.integers(0, 2, ROWS)) for n in range(CHECKED_STEPS)]
    stages, turns = CONTENDERS[contender](workload, file), cycle(batches)
    next(stages)
    before, step = measure.peak_so_far(), next(stages)
    _step = lambda: step(*next(turns))  # noqa: E731
    return np.array([_step() for _ in batches]), before, measure.peak_so_far()


def lap():
    return statistics.median(measure.samples(_step))


def row_for(workload, file, racing, rounds):
    with fresh_processes(racing) as processes:
        entries = {each: processes[each].submit(enter, each, workload, file) for each in racing}
        ours, *theirs = (entry.result()[0] for entry in entries.values())
        tolerance = TOLERANCE if workload in zoo.TEXT_MODELS else CONVOLUTIONAL_TOLERANCE
        for losses in theirs:
            if not abs(losses - ours).max() <= tolerance * ours.max():
                raise VoidRaceError(f"{workload}: the losses are {ours} and {losses}")
        laps = [{each: call(processes[each], lap) for each in racing} for _ in range(rounds)]
    seconds = {each: min(one[each] for one in laps) for each in racing}
    row = {"workload": workload, **durations(seconds, racing)}
    row["speed-up"] = times(speedup(seconds, "graphnet", racing[1:]))
    for each in racing[:2]:
        with fresh_process(allocator={}) as process:  # One that keeps no freed memory.
            _, before, peak = call(process, enter, each, workload, file)
        row[f"{each}'s memory"] = f"{peak / 1e6:,.0f} MB ({(peak - before) / 1e6:,.0f})"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--compile", action="store_true", help="also torch.compile: minutes more")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    racing = list(CONTENDERS)[: 2 + options.compile]
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.safetensors") for name in options.workloads}
        with fresh_process() as process:
            list(process.map(prepare, files, files.values()))
        print_table(
            f"A step of fine-tuning on {ROWS} rows. Memory: the peak (and its rise after imports).",
            (row_for(name, file, racing, options.rounds) for name, file in files.items()),
        )


if __name__ == "__main__":
    main()
