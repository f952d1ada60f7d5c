"""Imports an ONNX model for MNIST, removes units, exports it, and times ONNX Runtime on both.

    python -m tests.benchmarks.onnx_pruning MODEL.onnx mnist/ small.onnx conv1=0.5 --epochs 2

The model takes [rows, 1, 28, 28], as pixels / 255. With no cuts, it only times small.onnx.
The model is also timed as graphnet exports it uncut, which shows what the cuts alone gain.
"""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import onnxruntime

import graphnet as gn
from graphnet.data.idx import read_idx

LAPS, LAP_SECONDS, BATCHES = 15, 0.05, (1, 256)


def shrink(options: argparse.Namespace) -> None:
    small = model = gn.from_onnx(options.model, divide=255, threads=1)
    for nodes, share in (cut.split("=") for cut in options.cuts):
        recipe = {"nodes": nodes.split(","), "remove": float(share), "retrain_epochs": 0}
        small = small.apply("obd", options.data, level="unit", **recipe)
    small = small.copy(epochs=options.epochs, batch_size=64, schedule={"name": "cosine"})
    small.fit(options.data)
    for title, each in ("imported", model), ("pruned", small):
        accuracy, costs = each.evaluate(options.data)["accuracy"], each.costs
        print(f"{title}: {accuracy:.2%}, {costs.parameters:,} parameters, {costs.flops:,} FLOPs")
        print("  filters:", [node.options["filters"] for node in each.layers.select(["conv*"])])
    small.to_onnx(options.out)


class Served:
    """A file in ONNX Runtime, on one thread."""

    def __init__(self, file: Path, images: np.ndarray):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = settings.inter_op_num_threads = 1
        self.session, self.images = onnxruntime.InferenceSession(file, settings), images
        [self.input] = self.session.get_inputs()

    def takes(self, rows: int) -> bool:
        """A file may fix its batch."""
        return self.input.shape[0] == rows or isinstance(self.input.shape[0], str)

    def accuracy(self, labels: np.ndarray) -> float:
        found = [self.session.run(None, {self.input.name: x[None]})[0] for x in self.images]
        return float(np.mean(np.concatenate(found).argmax(1) == labels))

    def lap(self, rows: int) -> float:
        """CPU microseconds a call."""
        feed, calls, start = {self.input.name: self.images[:rows]}, 0, process_time()
        while (spent := process_time() - start) < LAP_SECONDS:
            self.session.run(None, feed)
            calls += 1
        return spent / calls * 1e6


def median_times(files: dict[str, Served], rows: int) -> dict[str, float]:
    """The files take turns, so that a change in the machine's speed meets all alike."""
    able = {title: served for title, served in files.items() if served.takes(rows)}
    laps = [{title: served.lap(rows) for title, served in able.items()} for _ in range(LAPS)]
    return {title: median(lap[title] for lap in laps) for title in able}


def race(options: argparse.Namespace) -> None:
    pixels = read_idx(options.data, "test", "images")[:, None].astype(np.float32)
    labels = read_idx(options.data, "test", "labels")
    with TemporaryDirectory() as folder:
        uncut = Path(folder, "uncut.onnx")
        gn.from_onnx(options.model, divide=255, jit=False).to_onnx(uncut)
        files = {  # The exported files divide by 255 themselves.
            "original": Served(options.model, pixels / 255),
            "exported uncut": Served(uncut, pixels),
            "pruned": Served(options.out, pixels),
        }
    times = [median_times(files, rows) for rows in BATCHES]
    print("| file | accuracy | 1 row | 256 rows |\n| --- | --- | --- | --- |")
    for title, served in files.items():
        cells = [f"{each[title]:,.0f} µs" if title in each else "" for each in times]
        print(f"| {title} | {served.accuracy(labels):.2%} | {' | '.join(cells)} |")
    gains = [min(each[t] for t in each if t != "pruned") / each["pruned"] for each in times]
    print(f"| gain over the faster | | {' | '.join(f'{gain:.2f}×' for gain in gains)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "data", "out":
        parser.add_argument(name, type=Path)
    parser.add_argument("cuts", nargs="*", metavar="NODE[,NODE]=SHARE")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    if options.cuts:
        shrink(options)
    race(options)
