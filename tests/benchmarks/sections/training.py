"""Training beside PyTorch and JAX: time, start-up and memory, and time on drawn networks."""

import statistics
from dataclasses import replace

from .. import measure
from ..contenders.with_graphnet import starting_weights
from ..draws import drawn
from ..floor import work
from ..race import call, fresh_process, fresh_processes, race_training
from ..report import duration, durations, print_table, share, speedup, times
from ..settings import Settings

# A scan, like `fit`, stays out of Python for a whole epoch, which a single step cannot do.
STEP_PEERS = ["torch", "torch-compile", "jax"]
PEERS = {"step": STEP_PEERS, "fit": [*STEP_PEERS, "jax-scan"]}
TARGETS = {
    "online": 3,
    "tabular": 6,
    "lenet300": 2,
    "deep": 4,
    "lenet5": 3.5,
    "resnet": 2.2,
    "wide": 1.6,
    "gpt": 3,
    "gpt-long": 3,
    "lstm": 3,
    "gru": 4,
    "recommender": 3,
}


def training(settings: Settings) -> None:
    contenders, starts = settings.among([*PEERS["fit"], *PEERS]), {}

    def row(name, workload):
        # XLA's convolutions run several times slower inside a loop.
        racing = [each for each in contenders if each != "jax-scan" or not workload.convolutional]
        with fresh_processes(racing) as processes:
            result = race_training(processes, workload, settings.rounds)
        starts[workload.name], seconds = result.start, result.batch
        floor = settings.floor(workload.rows * work(workload.spec).training)
        return {
            "workload": workload.name,
            **durations(seconds, contenders),
            **{f"{ours} ratio": times(speedup(seconds, ours, PEERS[ours])) for ours in PEERS},
            "target": f"{TARGETS[name]}×",
            "floor": duration(floor),
            **{f"{ours} share": share(floor, seconds.get(ours)) for ours in PEERS},
        }

    print_table(
        "One training step. A ratio is the fastest peer's time over graphnet's; "
        "only `fit` races the scan.",
        (row(*each) for each in settings.chosen(TARGETS).items()),
    )
    print_table(
        "From the spec to the end of the first step, with nothing cached and imports left out. "
        "The ratio is against JAX, the quicker of the peers that compile.",
        (
            {"workload": name}
            | durations(seconds, contenders)
            | {"step ratio": times(speedup(seconds, "step", ["jax"])), "target": "3×"}
            for name, seconds in starts.items()
        ),
    )


def bfloat16(settings: Settings) -> None:
    peers = [*STEP_PEERS, *(f"{peer}-bf16" for peer in STEP_PEERS)]
    contenders = settings.among([*peers, "step", "step-bf16"])

    def row(workload):
        with fresh_processes(contenders) as processes:
            seconds = race_training(processes, workload, settings.rounds).batch
        return {
            "workload": workload.name,
            **durations(seconds, contenders),
            "over float32": times(speedup(seconds, "step-bf16", ["step"])),
            "over the peers": times(speedup(seconds, "step-bf16", peers)),
        }

    print_table(
        "One training step in bfloat16, beside graphnet's own float32 and the fastest peer in "
        "either precision.",
        map(row, settings.chosen(["wide", "lenet300", "gpt", "resnet"]).values()),
    )


def memory(settings: Settings) -> None:
    def peak(contender, workload):
        with fresh_process(allocator={}) as process:  # which then gives back what is freed
            few = replace(workload, batches=measure.CHECKED_STEPS)
            return call(process, measure.peak_bytes, contender, few, starting_weights(workload))

    def row(workload):
        theirs, ours = peak("torch", workload), peak("step", workload)
        return {
            "workload": workload.name,
            "torch": f"{theirs / 2**20:.0f} MiB",
            "step": f"{ours / 2**20:.0f} MiB",
            "step / torch": f"{ours / theirs:.2f}",
            "target": "below 1" if workload.convolutional else "at most 0.6",
        }

    if settings.among(["torch"]):
        print_table(
            "The peak resident memory of a process that takes a few steps, libraries included.",
            map(row, settings.chosen(["tabular", "deep", "lenet5", "resnet", "wide"]).values()),
        )


def draws(settings: Settings, seeds: range) -> None:
    contenders, ratios = settings.among(["torch", "jax", "step"]), {}

    def row(workload):
        seconds = race_training(processes, workload, settings.rounds).batch
        ratio = speedup(seconds, "step", STEP_PEERS)
        if ratio:
            ratios[workload.name] = ratio
        return {
            "seed and network": workload.name,
            **durations(seconds, contenders),
            "ratio": times(ratio),
        }

    with fresh_processes(contenders) as processes:
        print_table(
            "One training step on drawn networks: the fastest peer's time over graphnet's.",
            (row(drawn(seed)) for seed in seeds),
        )
    if ratios:
        worst = min(ratios, key=ratios.get)
        print(f"\nThe worst is {times(ratios[worst])} ({worst}), against a target of 1×.")
        print(f"The median is {times(statistics.median(ratios.values()))}, against 3×.")
