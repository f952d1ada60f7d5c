"""`python specs/gpt_sample.py TEXT_FILE` trains gpt.json on a text, and then writes more of it."""

import json
import sys
from pathlib import Path

import numpy as np

import graphnet as gn

LENGTH = 64  # the spec's max_length


def trained(codes, symbols, steps=2000):
    """On pieces from random places. Each position's target is the symbol after it."""
    spec = json.loads(Path(__file__).with_name("gpt.json").read_bytes())
    spec["nodes"][0]["vocabulary"] = spec["nodes"][-1]["units"] = symbols
    pieces = np.lib.stride_tricks.sliding_window_view(codes, LENGTH + 1)
    rows = steps * spec["train"]["batch_size"]
    pieces = pieces[np.random.default_rng(0).integers(len(pieces), size=rows)]
    model = gn.compile(spec)
    model.fit(pieces[:, :-1], pieces[:, 1:])
    return model


def continued(model, prompt, count, temperature=0.8):
    codes, rng = list(prompt), np.random.default_rng(0)
    for _ in range(count):
        logits = model.predict(np.array([codes[-LENGTH:]]))[0, -1]
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        codes.append(np.argmax(logits / temperature + rng.gumbel(size=len(logits))))
    return codes


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_text(encoding="utf-8")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    model = trained(codes, len(alphabet))
    print("".join(alphabet[continued(model, codes[:LENGTH], 500)]))
