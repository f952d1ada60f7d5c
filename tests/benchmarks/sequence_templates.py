"""How well the templates `text` and `forecast` do, trained as `graphnet train` does by default.

python -m tests.benchmarks.sequence_templates sms_spam.csv ETTh1.csv
"""

import sys

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import graphnet as gn

from .report import print_table

SEEDS = 0, 1, 2
WINDOW, HORIZON = 96, 24
ALPHAS = 1, 10, 100, 1000, 10_000


def trained(template, frame, target, seed):
    spec = gn.template(template)
    spec = spec.replace(train=spec.train.replace(seed=seed))
    model = gn.compile(spec, data=frame, target=target, validation=0.1)
    model.fit(model.split(model.dataset(frame))[0], progress=False)
    return model


def text(path):
    frame = pd.read_csv(path, keep_default_na=False)
    for first in 0, 4:
        is_test = np.arange(len(frame)) % 5 == first
        models = (trained("text", frame[~is_test], "label", seed) for seed in SEEDS)
        scores = [model.evaluate(frame[is_test])["accuracy"] for model in models]
        yield {
            "rows": f"every fifth, from {first}",
            "accuracy": ", ".join(f"{x:.2%}" for x in scores),
        }


def windows(values):
    whole = sliding_window_view(values, WINDOW + HORIZON, axis=0).swapaxes(1, 2)
    return whole[:, :WINDOW], whole[:, WINDOW:]


def ridge_error(x, y, test_x, test_y):
    """At the strength that suits the test rows best, which flatters it."""
    centred, mean = x - x.mean(0), y.mean(0)
    gram, moments = centred.T @ centred, centred.T @ (y - mean)
    fits = (np.linalg.solve(gram + alpha * np.eye(len(gram)), moments) for alpha in ALPHAS)
    return min(np.mean(((test_x - x.mean(0)) @ fit + mean - test_y) ** 2) for fit in fits)


def forecast(path):
    frame = pd.read_csv(path)
    values, cut = frame.select_dtypes("number").to_numpy(), len(frame) * 4 // 5
    mean, std = values[:cut].mean(0), values[:cut].std(0)
    parts = [*windows((values[:cut] - mean) / std), *windows((values[cut - WINDOW :] - mean) / std)]
    *_, x, y = parts
    models = (trained("forecast", frame[:cut], None, seed) for seed in SEEDS)
    answers = ((model.predict(frame[cut - WINDOW : -HORIZON]) - mean) / std for model in models)
    errors = {
        "the last day again": [np.mean((x[:, -HORIZON:] - y) ** 2)],
        "ridge, from all the variables": [ridge_error(*(a.reshape(len(a), -1) for a in parts))],
        "ridge, from each variable's own past": [
            ridge_error(*(a.swapaxes(1, 2).reshape(-1, a.shape[1]) for a in parts))
        ],
        "`forecast`": [np.mean((each - y) ** 2) for each in answers],
    }
    for name, each in errors.items():
        yield {"method": name, "mean squared error": ", ".join(f"{x:.4f}" for x in each)}


if __name__ == "__main__":
    print_table(f"`text`, for the seeds {SEEDS}.", text(sys.argv[1]))
    print_table("The last fifth of the series, in standard deviations.", forecast(sys.argv[2]))
