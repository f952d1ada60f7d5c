"""Trains networks in float32 and in bfloat16, and compares their accuracy on the test images.

python -m tests.benchmarks.bfloat16_accuracy FOLDER [--networks NAME ...]

FOLDER holds the IDX files of MNIST or Fashion-MNIST.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

import graphnet as gn

from . import workloads
from .report import print_table

SEEDS = 3


def lenet300():
    spec = json.loads((Path(__file__).parents[2] / "specs" / "lenet300.json").read_bytes())
    spec.pop("data", None)
    spec["train"].pop("early_stopping", None)
    return spec | {"train": spec["train"] | {"epochs": 5}}


def resnet():
    spec = workloads.resnet()
    train = spec["train"] | {"epochs": 1, "schedule": {"name": "cosine"}}
    return spec | {"inputs": {"x": {"shape": [28, 28, 1]}}, "train": train}


NETWORKS = {"lenet300": lenet300, "resnet": resnet}


def accuracy(spec, folder, seed, **options):
    model = gn.compile(spec | {"train": spec["train"] | {"seed": seed}}, **options)
    assert model.backend.precision == options["precision"], "this processor gains nothing by it"
    model.fit(folder, progress=False)
    return 100 * model.evaluate(folder, metrics=["accuracy"])["accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()

    def cell(name, precision):
        settings = {"precision": precision, "threads": options.threads}
        found = [accuracy(NETWORKS[name](), options.folder, n, **settings) for n in range(SEEDS)]
        return f"{mean(found):.2f} ({min(found):.2f} to {max(found):.2f})"

    rows = (
        {"network": name} | {each: cell(name, each) for each in ("float32", "bfloat16")}
        for name in options.networks
    )
    print_table(f"Test accuracy in percent: the mean and the range of {SEEDS} seeds.", rows)


if __name__ == "__main__":
    main()
