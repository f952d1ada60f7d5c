"""What int8 costs pretrained models, with graphnet's quantizer and with each peer's own.

python -m tests.benchmarks.int8_accuracy FOLDER DATA [--models NAME ...]

FOLDER holds NAME.onnx, and for a text model NAME.tokenizer.json. DATA holds text/sst2-train.tsv,
text/sst2-dev.tsv, text/stsb-{train,test}.csv and images/imagenet-sample.zip, whose images are
named by their class. All contenders calibrate on the same rows, and are judged on others.
"""

import argparse
import csv
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from . import pretrained, zoo
from .quantizers import quantized
from .report import print_table

_TEXTS_TO_CALIBRATE = 256
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def images(path, data, mean=0.5, std=0.5, every=1):
    """Batches to calibrate on, batches to judge on, and a function from outputs to answers."""
    from PIL import Image

    with zipfile.ZipFile(data / "images" / "imagenet-sample.zip") as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith("/"))[::every]
        pixels = np.stack([Image.open(archive.open(name)).convert("RGB") for name in names])
    x = ((pixels / np.float32(255) - np.float32(mean)) / np.float32(std)).transpose(0, 3, 1, 2)
    labels = np.array([int(Path(name).stem.split("_")[0]) for name in names])
    [name], is_seen = pretrained.input_names(path), np.arange(len(x)) % 8 == 0
    seen, others = ([{name: row[None].copy()} for row in x[rows]] for rows in (is_seen, ~is_seen))
    return seen, others, partial(_classes, labels[~is_seen])


def sst2(path, data):
    train, dev = (table_rows(data / "text" / f"sst2-{x}.tsv", "\t")[1:] for x in ("train", "dev"))
    labels = np.array([int(label) for _, label in dev])
    return _calibration(path, train), _tokens(path, [x for x, _ in dev]), partial(_classes, labels)


def next_word(path, data):
    """The last token of each of 400 sentences, from those before it."""
    train, dev = (table_rows(data / "text" / f"sst2-{x}.tsv", "\t")[1:] for x in ("train", "dev"))
    rows = _tokens(path, [text.rstrip(" .") for text, _ in dev[:400]])
    labels = np.array([x["input_ids"][0, -1] for x in rows])
    starts = [{name: values[:, :-1] for name, values in x.items()} for x in rows]
    return _calibration(path, train), starts, partial(_classes, labels)


def stsb(path, data):
    from scipy.stats import spearmanr

    train, test = (table_rows(data / "text" / f"stsb-{x}.csv", ",")[1:] for x in ("train", "test"))

    def judge(outputs, exact):
        vectors = np.stack([y.mean(1)[0] for y in outputs])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = (vectors[::2] * vectors[1::2]).sum(1)
        score = spearmanr(cosines, [float(row[2]) for row in test]).statistic
        return vectors, score, 1 if exact is None else (vectors * exact).sum(1).mean()

    return _calibration(path, train), _tokens(path, [x for row in test for x in row[:2]]), judge


TASKS = {
    "resnet18": partial(images, mean=IMAGENET[0], std=IMAGENET[1]),
    "mobilenetv2": partial(images, mean=IMAGENET[0], std=IMAGENET[1]),
    "distilbert": sst2,
    "minilm": stsb,
    "vit": partial(images, every=5),
    "distilgpt2": next_word,
}


def _classes(labels, outputs, exact):
    answers = np.array([y.reshape(-1, y.shape[-1])[-1].argmax() for y in outputs])
    return answers, np.mean(answers == labels), 1 if exact is None else np.mean(answers == exact)


def table_rows(path, delimiter):
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter, quoting=quoting))


def _calibration(path, rows):
    return _tokens(path, [row[0] for row in rows[:: len(rows) // _TEXTS_TO_CALIBRATE]])


def _tokens(path, texts):
    """A batch for each text, so that no contender sees padding."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path.parent / f"{path.name.split('.')[0]}.tokenizer.json"))
    tokenizer.no_padding()
    names = pretrained.input_names(path)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: np.array([getattr(each, fields[name])]) for name in names}
        for each in tokenizer.encode_batch(texts)
    ]


def rows_for(name, path, data, runtimes):
    seen, others, judge = TASKS[name](path, data)
    runners = {"graphnet": pretrained.with_graphnet, "OpenVINO": pretrained.with_openvino}
    exact = None
    for runtime in ["float32", *runtimes]:
        file = path if runtime == "float32" else quantized(runtime, path, seen)
        predict = runners.get(runtime, pretrained.with_onnxruntime)(file, None)
        # Of a language model's scores, only the last position's are kept.
        outputs = [(y[:, -1:] if name == "distilgpt2" else y).copy() for y in map(predict, others)]
        answers, score, agreement = judge(outputs, exact)
        exact = answers if exact is None else exact
        size = (file.with_suffix(".bin") if file.suffix == ".xml" else file).stat().st_size
        figures = {"score": f"{100 * score:.2f}", "agreement": f"{100 * agreement:.2f}"}
        yield {"model": name, "quantizer": runtime, **figures, "MB": f"{size / 1e6:.1f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--only", nargs="+", default=["graphnet", "export", "ONNX Runtime", "OpenVINO"]
    )
    options = parser.parse_args()
    for name in options.models:
        rows = rows_for(name, zoo.file_in(options.folder, name), options.data, options.only)
        print_table("Accuracy or Spearman's correlation, and agreement with float32.", rows)


if __name__ == "__main__":
    main()
