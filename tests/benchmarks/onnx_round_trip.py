"""Imports ONNX files and exports them again: agreement, memory, and ONNX Runtime's time for both.

python -m tests.benchmarks.onnx_round_trip FILE.onnx ...
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import graphnet as gn

LENGTH = 32


def memory_rise(path):
    """In MB, on Linux. It runs in a new process."""
    read = gn.from_onnx if path.suffix == ".onnx" else gn.load
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    read(path)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def batch(model, rows, length):
    """Texts are padded to `length` from a random one."""
    rng, inputs = np.random.default_rng(0), {}
    for name, given in model.spec.inputs.items():
        shape = (rows, *(length if isinstance(size, str) else size for size in given.shape))
        if "mask" in name:
            inputs[name] = (np.arange(length) < rng.integers(2, length + 1, (rows, 1))).astype(int)
        elif name in model.layers.index_limits:
            inputs[name] = rng.integers(model.layers.index_limits[name], size=shape)
        else:
            inputs[name] = rng.normal(size=shape).astype(np.float32)
    return inputs


def session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def cpu_times(sessions, x, laps):
    """The medians of alternating laps, in ms."""
    times = [[] for _ in sessions]
    for _ in range(laps):
        for each, own in zip(sessions, times, strict=True):
            start = time.thread_time()
            each.run(None, x)
            own.append((time.thread_time() - start) * 1000)
    return list(map(median, times))


def report(path, folder, measurer, laps):
    saved, again = folder / "model.safetensors", folder / "again.onnx"
    gn.from_onnx(path).save(saved)
    model = gn.load(saved)
    model.to_onnx(again)
    sessions, errors = [session(path), session(again)], []
    for rows, length in (1, 9), (3, 21):
        x = batch(model, rows, length)
        expected, exported = (each.run(None, x)[0] for each in sessions)
        errors.append([np.abs(found - expected).max() for found in (model.predict(x), exported)])
    size = sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*")) / 1e6
    rises = " and ".join(f"{rise:.0f}" for rise in measurer.map(memory_rise, [path, saved]))
    print(f"{path.name}: {size:.0f} MB; importing and loading take {rises} MB")
    print("  largest difference: imported {:.0e}, exported {:.0e}".format(*np.max(errors, 0)))
    for rows in 1, 16:
        original, ours = cpu_times(sessions, batch(model, rows, LENGTH), laps)
        print(f"  {rows} rows: original {original:.1f} ms, export {ours:.1f} ms", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--laps", type=int, default=9)
    arguments = parser.parse_args()
    # A process inherits its parent's peak, so these come from a server that stays small.
    pool = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    pool.submit(int).result()
    for file in arguments.files:
        with TemporaryDirectory() as place:
            report(file, Path(place), pool, arguments.laps)
