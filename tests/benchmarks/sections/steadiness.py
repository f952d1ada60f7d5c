"""graphnet against itself: late in a run, beside another run, and on more nodes and rows."""

import statistics
from functools import partial
from itertools import cycle, islice
from math import ceil

import numpy as np

import graphnet as gn

from .. import measure
from ..measure import seconds
from ..race import call, fresh_process, fresh_processes
from ..report import Row, durations, print_table
from ..settings import Settings
from ..workloads import Workload, deep

EARLY, LATE = 100, 20_000
WINDOW = 300  # steps. Adam's moments take longer than this to decay to subnormal numbers.
SHARED_SECONDS = 1
ROWS = 50_000


def kill_units(model: gn.Model) -> None:
    """Shifts half of the hidden units so far down that no gradient passes their activation."""
    output = f"{model.spec.nodes[-1].name}.bias"
    for name, shift in model.weights.items():
        if name.endswith((".beta", ".bias")) and name != output:
            model.set_weights({name: np.where(every_other(shift), shift, -100)})


def prune_units(model: gn.Model) -> None:
    model.set_masks({name: every_other(model.weights[name]) for name in model.prunable[:-1]})


def every_other(array: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.arange(array.shape[-1]) % 2 == 0, array.shape)


def early_and_late(workload: Workload, disable) -> tuple[float, float]:
    model, batches = gn.compile(workload.spec), cycle(zip(*workload.data(), strict=True))

    def median_step(steps):
        return statistics.median(seconds(model.step, *batch) for batch in islice(batches, steps))

    median_step(EARLY // 2)  # so that the optimizer has moments to decay
    disable(model)
    median_step(EARLY // 2)
    early = median_step(WINDOW)
    median_step(LATE - EARLY - WINDOW)
    return early, median_step(WINDOW)


def long_run(settings: Settings) -> None:
    def row(workload, state, disable):
        with fresh_process() as process:
            early, late = call(process, early_and_late, workload, disable)
        sides = {f"step {EARLY}": early, f"step {LATE:,}": late}
        return comparison(f"{workload.name}, half the units {state}", sides, "at most 1.1")

    print_table(
        f"A step early and late in a run: the median of the {WINDOW} from there on.",
        (
            row(workload, *way)
            for workload in settings.chosen(["tabular"]).values()
            for way in {"dead": kill_units, "pruned": prune_units}.items()
        ),
    )


def sharing(settings: Settings) -> None:
    def row(workload):
        with fresh_processes(["one", "other"]) as processes:
            both = list(processes.values())
            for process in both:
                call(process, measure.enter, "fit", workload, {})
            epochs = ceil(SHARED_SECONDS / call(both[0], measure.lap))

            def together(group):
                futures = [process.submit(measure.run_epochs, epochs) for process in group]
                return seconds(lambda: [future.result() for future in futures])

            rounds = range(settings.rounds)
            in_turn = min(sum(together([process]) for process in both) for _ in rounds)
            at_once = min(together(both) for _ in rounds)
        return comparison(workload.name, {"in turn": in_turn, "at once": at_once}, "at most 1.3")

    print_table(
        "Two processes that each `fit` on all the cores.",
        map(row, settings.chosen(["tabular", "lenet300", "lenet5"]).values()),
    )


def start_seconds(nodes: int) -> float:
    spec = deep(units=32, blocks=nodes // 8, batch=32)
    return measure.enter("step", Workload("deep", spec, batches=1), {}).start


def fit_seconds(workload: Workload, rows: int) -> float:
    [x], [y] = workload.with_rows(rows, batches=1).data()
    model = gn.compile(workload.spec)
    return min(seconds(model.fit, x, y, epochs=1, progress=False) for _ in range(3))


def scaling(settings: Settings) -> None:
    def row(name, function, sizes, target):
        sides = {}
        for side, size in zip(["small", "large"], sizes, strict=True):
            with fresh_process() as process:
                sides[side] = call(process, function, size)
        return comparison(name.format(*sizes), sides, target)

    fit = partial(fit_seconds, settings.workloads["tabular"])
    cases = [
        ("deep, to the first step: {:,} and {:,} nodes", start_seconds, (250, 2000), "8, and 10 s"),
        ("tabular, an epoch of `fit`: {:,} and {:,} rows", fit, (ROWS, 10 * ROWS), "10"),
    ]
    print_table("Time should grow linearly with nodes and rows.", (row(*case) for case in cases))


def comparison(name: str, sides: dict[str, float], target: str) -> Row:
    (first, usual), (second, tested) = sides.items()
    return {
        "workload": name,
        **durations(sides, sides),
        f"{second} / {first}": f"{tested / usual:.2f}",
        "target": target,
    }
