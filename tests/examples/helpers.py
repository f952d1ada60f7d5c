from pathlib import Path

import numpy as np

import graphnet as gn
from graphnet.spec import load_spec

SPECS = Path(__file__).parents[2] / "specs"


def example(name, **train):
    spec = load_spec(SPECS / f"{name}.json")
    return spec.replace(train=spec.train.replace(**train))


def trained(name, x=None, y=None, **train):
    model = gn.compile(example(name, **train))
    model.fit(x, y)
    return model


def digit_images(side, rows):
    """Some of the 8×8 digits, enlarged threefold, framed to `side`, from 0 to 255."""
    table = np.loadtxt(SPECS / "digits.csv", np.uint8, delimiter=",", skiprows=1, max_rows=rows)
    images = (table[:, :64].reshape(-1, 8, 8) * 15).repeat(3, axis=1).repeat(3, axis=2)
    margin = (side - 24) // 2
    return np.pad(images, [(0, 0), (margin, margin), (margin, margin)]), table[:, 64]
