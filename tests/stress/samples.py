"""Sound files for the fuzzers to mutate. Each is made once in a process, in the current folder."""

import json
import random
from functools import cache
from pathlib import Path

import numpy as np

import graphnet as gn
from tests.stress import test_format2
from tests.stress.excesses import dense, embedding, net, positions, sequence
from tests.stress.graphs import OPS, small_spec
from tests.stress.isolation import ROOT
from tests.stress.test_format1 import FOLDER, IMAGES, LABELS

TEXTS = ["the cat sat", "a dog, 2 cats!", "thé cat " * 9, "no"]
_POOL = {"op": "global_avg_pool"}
TEXT_SPEC = sequence(embedding("auto", 2), positions(12), _POOL, dense(3))
TEXT_SPEC["loss"] = {"op": "cross_entropy"}

# Each model gives its file's bytes, and data that suits it.


def trained():
    return (FOLDER / "trained.safetensors").read_bytes(), IMAGES, LABELS


def sparse():
    return (FOLDER / "sparse.safetensors").read_bytes(), IMAGES, LABELS


def old_table():
    return (FOLDER / "table.safetensors").read_bytes(), FOLDER / "rows.csv", "grade"


def int8():
    x, y = (np.array(test_format2.EXPECTED[key]) for key in ("x", "int8"))
    return (test_format2.FOLDER / "int8.safetensors").read_bytes(), x, y


@cache
def table():
    rng = np.random.default_rng(0)
    columns = {
        "size": [f"{value:.2f} %".replace(".", ",") for value in rng.normal(size=60)],
        "town": rng.choice([*"abcdefghijklmnopqrstuvwxyz", ""], 60),
        "sold": [f"{day % 28 + 1}.{day % 12 + 1}.2020" for day in range(60)],
        "at": [f"{hour % 24}:30" for hour in range(60)],
        "new": rng.choice(["yes", "no"], 60),
        "price": rng.normal(size=60),
    }
    members = [
        {"op": "ensemble", "members": 2},
        {"op": "ensemble_dense", "units": "auto"},
        {"op": "ensemble_mean", "cross_validate": True},
    ]
    return _saved(net(*members, inputs={"x": {"shape": "auto"}}, loss="auto"), columns, "price")


@cache
def text():
    return _saved(TEXT_SPEC, {"message": TEXTS * 3, "kind": [*"abc"] * 4}, "kind")


@cache
def forecast():
    series = {"day": np.arange(40).astype("datetime64[D]"), "load": np.sin(np.arange(40.0))}
    data = {"window": 4, "horizon": 2, "time": "day", "target": "load"}
    return _saved(gn.template("forecast").to_dict() | {"data": data}, series, None)


def _saved(spec, data, target):
    model = gn.compile(spec, data=data, target=target, jit=False)
    model.fit(data, target, steps=1)
    model.save("sample.safetensors")
    return Path("sample.safetensors").read_bytes(), data, target


MODELS = [trained, sparse, old_table, int8, int8, table, table, text, forecast]


@cache
def learned_tokenizer():
    return gn.compile(TEXT_SPEC, data=(TEXTS * 5, np.arange(20) % 3)).tokenizer.to_str()


@cache
def word_pieces():
    """As BERT's."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "##s", "a", "dog", "!"]
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}))
    tokenizer.add_special_tokens(pieces[:4])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding()
    return json.dumps(json.loads(tokenizer.to_str()))


TOKENIZERS = [learned_tokenizer, word_pieces]

# What the exporters of other frameworks write: computed shapes, merged axes, masks and branches.
_ONNX_TEXTS = [
    """net (float[N, 2, 6] x) => (float[N, 6] y)
    <int64[1] zero = {0}, int64[1] rest = {-1}, int64[2] size = {12, 6}, int64[2] wide = {1, 6}> {
        shape = Shape(x)
        rows = Gather(shape, zero)
        target = Concat<axis = 0>(rows, rest)
        flat = Reshape(x, target)
        weight = ConstantOfShape<value = float[1] {0.5}>(size)
        half = Constant<value = float {0.5}>()
        bias = Expand(half, wide)
        y = Gemm(flat, weight, bias)
    }""",
    """net (int64[N, T] x) => (float[N, T, 4] y)
    <float[3, 4] words = {1, 2, 3, 4, 0, 1, 0, 1, -1, 2, -3, 4}, int64[4] heads = {0, 0, 2, 2},
     int64[3] joined = {0, 0, 4}, int64 zero = {0}, int64 one = {1}, int64[1] last = {1},
     float low = {-1e9}, float[4] gain = {1, 2, 1, 2}> {
        shape = Shape(x)
        length = Gather(shape, one)
        keys = Range(zero, length, one)
        queries = Unsqueeze(keys, last)
        is_seen = LessOrEqual(keys, queries)
        embedded = Gather(words, x)
        split = Reshape(embedded, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(split)
        k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)
        masked = Where(is_seen, scores, low)
        shares = Softmax<axis = -1>(masked)
        mixed = MatMul(shares, q)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        merged = Reshape(back, joined)
        y = LayerNormalization(merged, gain)
    }""",
    """net (float[N, T, 2] x) => (float[N, 2] y)
    <int64[1] two = {2}, int64[1] from = {-1}, int64[1] to = {9223372036854775807},
     int64[1] axis = {1}, int64[2] flat = {-1, 2}> {
        width = Shape<start = 2>(x)
        is_two = Equal(width, two)
        z = If(is_two) <
            then_branch = yes () => (float[N, T, 2] a) { a = Tanh(x) },
            else_branch = no () => (float[N, T, 2] b) { b = Relu(x) }>
        latest = Slice(z, from, to, axis)
        y = Reshape(latest, flat)
    }""",
]


def onnx_file(choose):
    match choose.randrange(10):
        case 0 | 1 | 2:
            return _parsed(choose.choice(_ONNX_TEXTS))
        case 3:
            return _exported(choose.choice([FOLDER / "spec.json", ROOT / "specs/attention.json"]))
        case 4:
            return _exported(test_format2.FOLDER / "int8.safetensors")
        case 5:
            return _exported(choose.choice(["lstm", "gru", "rnn", "attention"]))
    return _exported(choose.choice(OPS))


@cache
def _parsed(text):
    import onnx

    header = '<ir_version: 9, opset_import: ["": 18]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


@cache
def _exported(source):
    """From an op's name, a spec's path or a model's."""
    source = small_spec(random.Random(source), source) if source in OPS else source
    is_model = isinstance(source, Path) and source.suffix == ".safetensors"
    (gn.load if is_model else gn.compile)(source, jit=False).to_onnx("sample.onnx")
    return Path("sample.onnx").read_bytes()
