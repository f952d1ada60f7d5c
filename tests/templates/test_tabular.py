"""What the unedited templates for tables must get right."""

import numpy as np
import pandas as pd

import graphnet as gn


def trained(frame):
    model = gn.compile(gn.template("tabular"), data=frame, target="y", threads=1)
    model.fit(frame, "y")
    return model


def test_fine_detail_is_learned():
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-2, 2, (2, 7000))
    y = east + np.sin(3 * east) * np.cos(3 * north) + rng.normal(0, 0.3, 7000)
    frame = pd.DataFrame({"east": east, "north": north, "y": y})
    # The noise allows 0.946, and the trend alone gives 0.80.
    assert trained(frame[:6000]).evaluate(frame[6000:])["r2"] > 0.9


def test_a_rare_class_is_found():
    rng = np.random.default_rng(0)
    is_rare = rng.random(16000) < 0.005
    x = rng.normal(size=(16000, 8)) + np.outer(is_rare, [2, 2, 2, 0, 0, 0, 0, 0])
    frame = pd.DataFrame(x, columns=list("abcdefgh")).assign(y=np.where(is_rare, "fraud", "ok"))
    found = trained(frame[:8000]).predict_label(frame[8000:]) == "fraud"
    assert found[is_rare[8000:]].mean() > 0.25
    assert found[~is_rare[8000:]].mean() < 0.005
