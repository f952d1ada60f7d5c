"""Imports an ONNX model for MNIST, removes units, exports it, and times ONNX Runtime on both.

    python -m tests.benchmarks.onnx_pruning MODEL.onnx mnist/ small.onnx conv1=0.5 --epochs 2

The model takes [rows, 1, 28, 28], as pixels / 255. With no cuts, it only times small.onnx.
"""

import argparse
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np
import onnxruntime

import graphnet as gn
from graphnet.data.idx import read_idx

LAPS, LAP_SECONDS = 9, 0.05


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

    def answers(self, images: np.ndarray) -> np.ndarray:
        """A file that fixes its batch at 1 gets the rows one by one."""
        parts = images[:, None] if self.input.shape[0] == 1 else [images]
        return np.concatenate([self.session.run(None, {self.input.name: x})[0] for x in parts])

    def lap(self, rows: int) -> float:
        """CPU microseconds a row."""
        rows = 1 if self.input.shape[0] == 1 else rows
        feed, calls, start = {self.input.name: self.images[:rows]}, 0, process_time()
        while (spent := process_time() - start) < LAP_SECONDS:
            self.session.run(None, feed)
            calls += 1
        return spent / calls / rows * 1e6


def race(options: argparse.Namespace) -> None:
    pixels = read_idx(options.data, "test", "images")[:, None].astype(np.float32)
    labels = read_idx(options.data, "test", "labels")
    # The exported file divides by 255 itself.
    files = {"original": Served(options.model, pixels / 255), "pruned": Served(options.out, pixels)}
    for title, served in files.items():
        found = np.concatenate([served.answers(part) for part in np.split(served.images, 100)])
        print(f"{title} in ONNX Runtime: {np.mean(found.argmax(1) == labels):.2%}")
    for rows in 1, 256:
        laps = [[served.lap(rows) for served in files.values()] for _ in range(LAPS)]
        before, after = map(median, zip(*laps, strict=True))
        print(f"{rows} a call: {before:.1f} and {after:.1f} µs a row, {before / after:.2f}×")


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
