"""Compresses pretrained models, and times the results beside the peers' int8, on 16 rows.

python -m tests.benchmarks.compression compress FOLDER DATA OUT [--models NAME ...]
python -m tests.benchmarks.compression time FOLDER OUT [--models NAME ...]

FOLDER holds distilbert.onnx, minilm.onnx and resnet18.onnx with their trained weights, and for a
text model NAME.tokenizer.json. DATA holds text/sst2-{train,dev}.tsv, text/stsb-{train,test}.csv
and images/cifar10-test.zip. `compress` sees no label and no row that it is scored on. It saves
each result in OUT, with its ONNX export, and `time` reads those.
"""

import argparse
import statistics
import time
import zipfile
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np

from . import measure, pretrained, zoo
from .int8_accuracy import IMAGENET, table_rows
from .quantizers import quantized
from .race import VoidRaceError, call, fresh_process
from .report import duration, machine, print_table, times

ROWS = 16
SIDE, TRAINING_IMAGES = 96, 8000
# What `compress` is asked for: the speed-up over graphnet's float32.
SPEEDUPS = {"distilbert": 11, "minilm": 6.5, "resnet18": 6}
# By name: the quantizer, and what runs its file.
PEERS = {
    "ONNX Runtime": ("ONNX Runtime", pretrained.with_onnxruntime, {}),
    "OpenVINO": ("OpenVINO", pretrained.with_openvino, {}),
    "OpenVINO, with bfloat16": ("OpenVINO", pretrained.with_openvino, {"precision": "bf16"}),
}

_predict = None  # of this process's contender


def text_model(folder, name, threads):
    import graphnet as gn

    tokenizer = folder / f"{name}.tokenizer.json"
    return gn.from_onnx(zoo.file_in(folder, name), tokenizer=tokenizer, threads=threads)


def sst2(folder, data, out, threads):
    train, dev = (table_rows(data / "text" / f"sst2-{x}.tsv", "\t")[1:] for x in ("train", "dev"))
    texts, labels = [text for text, _ in dev], [int(label) for _, label in dev]
    model = text_model(folder, "distilbert", threads)
    return model, [text for text, _ in train], lambda model: accuracy(model, texts, labels)


def stsb(folder, data, out, threads):
    from scipy.stats import spearmanr

    train, test = (table_rows(data / "text" / f"stsb-{x}.csv", ",")[1:] for x in ("train", "test"))

    def score(model):
        tokens = model.predict([text for row in test for text in row[:2]])
        vectors = np.stack([each.mean(0) for each in tokens])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = (vectors[::2] * vectors[1::2]).sum(1)
        return spearmanr(cosines, [float(row[2]) for row in test]).statistic

    texts = list(dict.fromkeys(text for row in train for text in row[:2]))
    return text_model(folder, "minilm", threads), texts, score


def cifar10(folder, data, out, threads):
    """The original is first fine-tuned on 8,000 of the images, with `with_head`'s defaults."""
    from PIL import Image

    import graphnet as gn

    with zipfile.ZipFile(data / "images" / "cifar10-test.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        names = [names[each] for each in np.random.default_rng(0).permutation(len(names))]
        images = (Image.open(archive.open(name)).convert("RGB") for name in names)
        pixels = np.stack([x.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for x in images])
    mean, std = np.float32(IMAGENET)
    x = np.ascontiguousarray(((pixels / np.float32(255) - mean) / std).transpose(0, 3, 1, 2))
    y = np.unique([Path(name).parent.name for name in names], return_inverse=True)[1]
    (x, test_x), (y, test_y) = (np.split(each, [TRAINING_IMAGES]) for each in (x, y))
    if not (path := out / "resnet18.original.safetensors").exists():
        model = gn.from_onnx(zoo.file_in(folder, "resnet18"), threads=threads)
        model = model.with_head((x, y), image_size=SIDE)
        model.fit(x, y, progress=False)
        model.save(path, optimizer=False)
    model = gn.load(path, threads=threads)
    model.to_onnx(out / "resnet18.onnx")
    return model, x, lambda model: accuracy(model, test_x, test_y)


TASKS = {"distilbert": sst2, "minilm": stsb, "resnet18": cifar10}


def accuracy(model, x, labels):
    return np.mean(model.predict(x).argmax(-1) == labels)


def compressed(name, options):
    model, rows, score = TASKS[name](options.folder, options.data, options.out, options.threads)
    speedup, start = options.speedup or SPEEDUPS[name], time.monotonic()
    small = model.apply("compress", rows, speedup=speedup, time_limit=options.time_limit)
    seconds = time.monotonic() - start
    small.save(options.out / f"{name}.compressed.safetensors", optimizer=False)
    small.to_onnx(options.out / f"{name}.compressed.onnx")
    return {
        "model": name,
        "time": duration(seconds),
        "over float32": times(small.report.summary["speedup"]),
        "fewer flops": times(model.costs.flops / small.costs.flops),
        "MB": f"{model.costs.bytes / 1e6:.0f} → {small.costs.bytes / 1e6:.1f}",
        "score": f"{100 * score(model):.2f} → {100 * score(small):.2f}",
    }


def batch(inputs, rows, seed):
    full = zoo.batch(inputs, rows, seed)
    return {k: x[..., :SIDE, :SIDE].copy() if x.ndim == 4 else x for k, x in full.items()}


def enter(peer, path, inputs, quantizes):
    """In the contender's process. Gives its answer for the first batch."""
    global _predict
    batches = [batch(inputs, ROWS, seed) for seed in range(pretrained.BATCHES)]
    quantizer, contender, settings = PEERS.get(peer, (None, pretrained.with_graphnet, {}))
    if quantizes:
        path = quantized(quantizer, path, [batch(inputs, 1, seed) for seed in range(32)])
    predict, turns = contender(path, batches[0], **settings), cycle(batches)
    _predict = lambda: predict(next(turns))  # noqa: E731
    return _predict()


def lap():
    _predict()
    return statistics.median(measure.samples(_predict))


def timed(name, options):
    out = options.out
    original = zoo.file_in(out if name == "resnet18" else options.folder, name)
    export, inputs = out / f"{name}.compressed.onnx", pretrained.input_names(original)
    peers = [peer for peer in PEERS if "OpenVINO" not in peer or find_spec("openvino")]
    ours = "graphnet", out / f"{name}.compressed.safetensors"
    entries = [ours, *((peer, path) for path in (original, export) for peer in peers)]
    with ExitStack() as stack:
        processes = {entry: stack.enter_context(fresh_process()) for entry in entries}
        answers = {x: call(processes[x], enter, *x, inputs, x[1] == original) for x in entries}
        for peer in peers:
            error = np.linalg.norm(answers[peer, export] - answers[ours])
            if not error <= pretrained.TOLERANCES["int8"] * np.linalg.norm(answers[ours]):
                raise VoidRaceError(f"{name}: graphnet and {peer} differ on the compressed model")
        laps = [{x: call(processes[x], lap) for x in entries} for _ in range(options.rounds)]
    seconds = {entry: min(each[entry] for each in laps) for entry in entries}
    before, after = (min((seconds[x, path], x) for x in peers) for path in (original, export))
    return {
        "model": name,
        "fastest peer, original": f"{duration(before[0])} ({before[1]})",
        "fastest peer, compressed": f"{duration(after[0])} ({after[1]})",
        "graphnet, compressed": duration(seconds[ours]),
        "speed-up": times(before[0] / seconds[ours]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    steps = parser.add_subparsers(required=True)
    compressing, timing = steps.add_parser("compress"), steps.add_parser("time")
    for step, paths in (compressing, ["folder", "data", "out"]), (timing, ["folder", "out"]):
        for path in paths:
            step.add_argument(path, type=Path)
        step.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    compressing.add_argument("--time-limit", type=float, default=900)
    compressing.add_argument("--speedup", type=float)
    compressing.add_argument("--threads", type=int)
    compressing.set_defaults(row=compressed, caption="Accuracy, or Spearman's correlation × 100.")
    timing.add_argument("--rounds", type=int, default=3)
    timing.set_defaults(row=timed, caption=f"{ROWS} rows in int8; texts have {zoo.TOKENS} tokens.")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print(machine())
    print_table(options.caption, (options.row(name, options) for name in options.models))


if __name__ == "__main__":
    main()
