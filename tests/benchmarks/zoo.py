"""Well-known architectures, as PyTorch modules and ONNX files, and batches for them.

They are built with random weights, which take as long as trained ones, so nothing is downloaded.
"""

import warnings
from pathlib import Path

import numpy as np

TOKENS, SIDE = 32, 224
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_RESNET = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
_NO_DROPOUT = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}

# Hugging Face's model type, the class that adds a head, and the settings.
MODELS = {
    "resnet18": ("resnet", "ForImageClassification", _RESNET | {"num_labels": 1000}),
    "mobilenetv2": (
        "mobilenet_v2",
        "ForImageClassification",
        {"tf_padding": False, "num_labels": 1000},
    ),
    "distilbert": ("distilbert", "ForSequenceClassification", _NO_DROPOUT),
    "minilm": ("bert", "", _MINILM),
}
TEXT_MODELS = ("distilbert", "minilm")


def inputs_of(name):
    return ["input_ids", "attention_mask"] if name in TEXT_MODELS else ["pixel_values"]


def batch(inputs, rows, seed=0):
    """For the inputs of these names. Any that is not a text's takes images."""
    rng, shape = np.random.default_rng(seed), (rows, TOKENS)
    texts = {
        "input_ids": rng.integers(1000, 30000, shape),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }
    # Patches of colour, since white noise lies far outside the ranges of an int8 model.
    images = (
        rng.uniform(-1, 1, (rows, 3, 7, 7)).astype("f4").repeat(SIDE // 7, 2).repeat(SIDE // 7, 3)
    )
    return {name: texts.get(name, images) for name in inputs}


def module(name, folded=False):
    """The same weights each time, in inference mode. `folded` puts batch norms into the layers."""
    import torch
    import transformers

    from tests.onnx.architectures import FirstOutput

    kind, head, settings = MODELS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    net = FirstOutput(
        getattr(transformers, f"AutoModel{head}").from_config(config), inputs_of(name)
    )
    if norms := [each for each in net.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:  # Without their statistics, the values would vanish or explode.
            norm.momentum = 1
        with torch.no_grad():
            net.train()(*map(torch.tensor, batch(inputs_of(name), 2).values()))
        for norm in norms:
            norm.momentum = 0.1
    for layer in list(net.eval().modules()) if folded else ():
        if isinstance(getattr(layer, "normalization", None), torch.nn.BatchNorm2d):
            fused = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.convolution, layer.normalization = fused, torch.nn.Identity()
    return net.eval()


def export(name, file, folded=True):
    import torch

    example = batch(inputs_of(name), 2)
    axes = {0: "batch"} | ({1: "time"} if name in TEXT_MODELS else {})
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module(name, folded),
            tuple(map(torch.tensor, example.values())),
            file,
            input_names=list(example),
            dynamic_axes=dict.fromkeys(example, axes),
            do_constant_folding=folded,
            dynamo=False,
        )


def file_in(folder, name):
    """NAME.onnx, or else the last NAME.*.onnx. It may not exist yet."""
    plain = Path(folder, f"{name}.onnx")
    return plain if plain.exists() else max(Path(folder).glob(f"{name}.*.onnx"), default=plain)
