"""The test error of deeply pruned networks, with default settings and no augmentation.

python -m tests.benchmarks.pruning MNIST FASHION [--tasks NAME ...] [--criteria NAME ...]

MNIST and FASHION are folders of four IDX files. A tenth of the training images is held out.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import graphnet as gn

from .report import print_table

_SPECS = Path(__file__).parents[2] / "specs"


def _unshifted(name):
    spec = json.loads((_SPECS / f"{name}.json").read_text(encoding="utf-8"))
    return spec | {"nodes": [node for node in spec["nodes"] if node["op"] != "random_crop"]}


_LENET300 = _unshifted("lenet300")
# The same layers with no norm, dropout, decay or schedule, and Adam at its default rate.
_PLAIN = _LENET300 | {"passes": [], "train": {"batch_size": 128, "epochs": 20}}


class Task(NamedTuple):
    spec: dict
    data: str
    times_fewer: int


TASKS = {
    "lenet300": Task(_LENET300, "mnist", 136),
    "plain": Task(_PLAIN, "mnist", 100),
    "lenet5": Task(_unshifted("lenet5"), "mnist", 300),
    "fashion": Task(_PLAIN, "fashion", 50),
}


def trained(name, seed, folder, kept):
    """The dense model, which `kept` holds for later runs."""
    path, spec = kept / f"{name}-{seed}.safetensors", TASKS[name].spec
    if not path.exists():
        model = gn.compile(spec | {"train": spec["train"] | {"seed": seed}}, threads=1)
        model.fit(folder, validation=0.1, progress=False)
        model.save(path, optimizer=False)
    return gn.load(path, threads=1)


def runs(name, seed, folder, kept, criteria, options):
    """The figures of the dense model, and of its cut by each criterion."""
    dense = trained(name, seed, folder, kept)
    train, held_out = dense.split(dense.dataset(folder))
    test = dense.dataset(folder, part="test")

    def figures(model):
        found = {
            f"{part} error %": 100 * (1 - model.evaluate(rows, metrics="accuracy")["accuracy"])
            for part, rows in (("test", test), ("held-out", held_out))
        }
        weights = sum(int((model.weights[array] != 0).sum()) for array in model.prunable)
        return found | {"weights": weights, "kB": model.costs.bytes / 1000}

    yield "dense", figures(dense)
    options = {"remove": 1 - 1 / TASKS[name].times_fewer} | options
    for criterion in criteria:
        start = time.process_time()
        small = dense.apply(
            "obd", train, validation=held_out, progress=False, criterion=criterion, **options
        )
        seconds = time.process_time() - start
        before, after = (each["latency_ms"] for each in small.report.summary["costs"])
        yield criterion, figures(small) | {"times as fast": before / after, "CPU s": seconds}


def table(name, seeds, *arguments):
    by_model = {}
    for seed in seeds:
        for model, figures in runs(name, seed, *arguments):
            print(name, seed, model, figures, file=sys.stderr)
            by_model.setdefault(model, []).append(figures)
    for model, each in by_model.items():
        medians = {key: f"{median(run[key] for run in each):,.6g}" for key in each[0]}
        errors = " ".join(f"{run['test error %']:.2f}" for run in each)
        yield {"model": model, "times as fast": "", "CPU s": "", **medians, "by seed": errors}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mnist", type=Path)
    parser.add_argument("fashion", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--criteria", nargs="+", default=["obs"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--options", type=json.loads, default={}, help="more for obd, as JSON")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the dense models")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        kept = given.keep or Path(temporary)
        kept.mkdir(parents=True, exist_ok=True)
        for name in given.tasks:
            folder = getattr(given, TASKS[name].data)
            rows = table(name, given.seeds, folder, kept, given.criteria, given.options)
            print_table(f"{name}: medians over the seeds.", rows)


if __name__ == "__main__":
    main()
