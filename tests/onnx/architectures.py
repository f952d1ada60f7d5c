"""Small networks with random weights, and their export by both of PyTorch's exporters."""

import logging
import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

VOCABULARY = 50
_BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT |= {"intermediate_size": 24, "vocab_size": VOCABULARY, "max_position_embeddings": 40}
_LLAMA = _BERT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
_GPT = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": VOCABULARY, "n_positions": 40}
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": VOCABULARY}
_BART |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_BART |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
_VIT = _BERT | {"image_size": 16, "patch_size": 4}

# Hugging Face's model type, the class that adds a head, and the sizes.
TEXT = {
    "bert": ("ForSequenceClassification", _BERT),
    "distilbert": ("ForMaskedLM", _BERT | {"hidden_dim": 24}),
    "roberta": ("ForTokenClassification", _BERT),
    "albert": ("", _BERT | {"embedding_size": 8}),
    "electra": ("ForSequenceClassification", _BERT | {"embedding_size": 8}),
    "mpnet": ("", _BERT),
    "deberta-v2": ("", _BERT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "modernbert": ("", _BERT | {"local_attention": 4}),
    "convbert": ("", _BERT | {"embedding_size": 16, "conv_kernel_size": 3}),
    "gpt2": ("ForCausalLM", _GPT),
    "gpt_neox": ("ForCausalLM", _BERT),
    "gptj": ("ForCausalLM", _GPT | {"rotary_dim": 4}),
    "opt": ("ForCausalLM", _BERT | {"ffn_dim": 24, "word_embed_proj_dim": 16}),
    "bloom": ("ForCausalLM", _BERT),
    "llama": ("ForCausalLM", _LLAMA),
    "qwen3": ("ForSequenceClassification", _LLAMA),
    "gemma2": ("ForCausalLM", _LLAMA | {"sliding_window": 4}),
    "t5": ("ForTextEncoding", _T5 | {"vocab_size": VOCABULARY}),
    "bart": ("", _BART | {"max_position_embeddings": 40}),
}
IMAGES = {
    "vit": ("ForImageClassification", _VIT),
    "dinov2": ("", _VIT),
    "beit": ("", _VIT | {"use_relative_position_bias": True}),
    "swin": ("", {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
             | {"depths": [2, 1], "num_heads": [2, 2]}),
    "convnext": ("", {"hidden_sizes": [8, 12], "depths": [1, 1], "num_stages": 2}),
    "segformer": ("ForSemanticSegmentation", {"num_encoder_blocks": 2, "depths": [1, 1]}
                  | {"sr_ratios": [2, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2]}
                  | {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2]}
                  | {"decoder_hidden_size": 8}),
}  # fmt: skip


class FirstOutput(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, 6)
        self.rnn = kind(6, 5, batch_first=True, **options)
        self.head = nn.Linear(5 * (1 + self.rnn.bidirectional), 3)

    def forward(self, input_ids):
        states, _ = self.rnn(self.words(input_ids))
        return self.head(states[:, -1] + states.mean(1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, activation="gelu")

    def forward(self, input_ids, attention_mask):
        return self.block(self.words(input_ids), src_key_padding_mask=attention_mask == 0)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.middle = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), nn.InstanceNorm2d(6), nn.Mish())
        self.up = nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1)
        self.head = nn.Conv2d(14, 2, 3, padding=1, padding_mode="reflect")

    def forward(self, pixel_values):
        skip = self.down(pixel_values)
        low = self.middle(F.max_pool2d(skip, 2))
        smooth = F.interpolate(low, scale_factor=2, mode="bilinear")
        return self.head(torch.cat([self.up(low), smooth, skip], 1))


PLAIN = {
    "lstm": (lambda: Recurrent(nn.LSTM, num_layers=2, bidirectional=True), ["input_ids"]),
    "gru": (lambda: Recurrent(nn.GRU), ["input_ids"]),
    "rnn": (lambda: Recurrent(nn.RNN), ["input_ids"]),
    "encoder": (Encoder, ["input_ids", "attention_mask"]),
    "unet": (UNet, ["pixel_values"]),
}


def build(name):
    """The module, and the names of its inputs."""
    torch.manual_seed(0)
    if name in PLAIN:
        make, inputs = PLAIN[name]
        return make().eval(), inputs
    import transformers

    head, sizes = (TEXT | IMAGES)[name]
    tokens = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "use_cache": False}
    config = transformers.AutoConfig.for_model(name, **sizes, **tokens)
    model = getattr(transformers, f"AutoModel{head}").from_config(config)
    with torch.no_grad():  # Fresh weights are too small, and too alike, to show a mistake.
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    inputs = ["input_ids", "attention_mask"] if name in TEXT else ["pixel_values"]
    return FirstOutput(model, inputs).eval(), inputs


def batch(inputs, lengths, seed=0, side=16):
    """Rows of these lengths, padded at the end."""
    rng = np.random.default_rng(seed)
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    arrays = {
        "input_ids": np.where(mask, rng.integers(3, VOCABULARY, mask.shape), 1),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros(mask.shape, np.int64),
        "pixel_values": rng.normal(size=(len(lengths), 3, side, side)).astype(np.float32),
    }
    return {name: arrays[name] for name in inputs}


def export(module, example, file, dynamo, is_open=True, opset=None):
    """If it `is_open`, the batch and a text's length may vary."""
    named = {
        name: {0: "batch"} | ({} if name == "pixel_values" else {1: "time"}) for name in example
    }
    open_axes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in named.values()]
    open_axes = [tuple(open_axes)] if isinstance(module, FirstOutput) else open_axes
    options = {"dynamic_shapes": open_axes, "external_data": False} if dynamo else {}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(map(torch.tensor, example.values())),
            file,
            input_names=list(example),
            output_names=["y"],
            dynamo=dynamo,
            verbose=False,
            opset_version=opset,
            **(options or {"dynamic_axes": named}) if is_open else {},
        )
    return file
