import runpy

import numpy as np

import graphnet as gn
from tests.examples.helpers import SPECS, digit_images, example, trained


def test_the_gpt_continues_a_text_that_needs_context():
    script = runpy.run_path(str(SPECS / "gpt_sample.py"))
    alphabet, codes = np.unique(list("a cat, a bat, a rat; " * 20), return_inverse=True)
    model = script["trained"](codes, len(alphabet), steps=100)
    written = script["continued"](model, codes[:62], 30, temperature=0.1)
    assert written == list(codes[:92])


def test_the_lstm_tells_texts_apart_by_the_order_of_their_words():
    rng = np.random.default_rng(0)
    rows = [
        rng.permutation(["cat", "dog", *["and"] * n]).tolist() for n in rng.integers(6, size=400)
    ]
    texts = [" ".join(row) for row in rows]
    first = [min(("cat", "dog"), key=row.index) for row in rows]
    model = gn.compile(example("bilstm"), data=(texts[:300], first[:300]))
    model.fit(texts[:300], first[:300])
    assert model.predict_label(texts[300:]).tolist() == first[300:]


def test_the_unet_finds_strokes_in_noise_at_another_size():
    def noisy(side):
        images = digit_images(side, 64)[0][..., None]
        return images + np.random.default_rng(0).normal(0, 100, images.shape), images > 127

    model = trained("unet", *noisy(24))
    x, masks = noisy(32)
    assert np.mean((model.predict(x) > 0.5) != masks) < np.mean((x > 127) != masks) / 3
