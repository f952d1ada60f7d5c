"""Draws how much sooner a sigmoid network learns with batch norm, after Ioffe and Szegedy (2015).

Run it as `python batch_norm_curves.py mnist/ curves.png`.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import graphnet as gn

SPECS = {"with batch norm": "sigmoid_batch_norm.json", "without": "sigmoid.json"}


def accuracy_curves(data: str, epochs: int | None = None) -> dict[str, list[float]]:
    """The accuracy on a held-out tenth, after each epoch."""
    models = {label: gn.compile(Path(__file__).with_name(name)) for label, name in SPECS.items()}
    return {
        label: model.fit(data, validation=0.1, epochs=epochs).val_accuracy
        for label, model in models.items()
    }


def draw(curves: dict[str, list[float]], path: str) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, accuracies in curves.items():
        axes.plot(range(1, len(accuracies) + 1), [100 * a for a in accuracies], label=label)
    axes.set(xlabel="epoch", ylabel="held-out accuracy (%)", ylim=(80, 100))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    found = accuracy_curves(sys.argv[1])
    draw(found, sys.argv[2])
    for label, accuracies in found.items():
        print(label, *(f"{accuracy:.2%}" for accuracy in accuracies))
