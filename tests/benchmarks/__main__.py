"""Measure graphnet beside its peers on this machine's CPU, and print the results as Markdown."""

import argparse
import sys

from .contenders import CONTENDERS
from .race import VoidRaceError
from .report import machine
from .sections import inference, steadiness, training
from .settings import Settings
from .workloads import workloads

SECTIONS = {
    "training": training.training,
    "bfloat16": training.bfloat16,
    "predict": inference.predict,
    "curvature": inference.curvature,
    "memory": training.memory,
    "long-run": steadiness.long_run,
    "sharing": steadiness.sharing,
    "scaling": steadiness.scaling,
}
DRAWS = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add, names = parser.add_argument, [*SECTIONS, *workloads()]
    contenders = {"nargs": "+", "choices": CONTENDERS, "metavar": "CONTENDER"}
    add("names", nargs="*", metavar="NAME", help=f"sections and workloads: {', '.join(names)}")
    add("--only", **contenders, default=list(CONTENDERS), help="any of %(choices)s")
    add("--without", **contenders, default=[], help="such as torch-compile, which is slow to start")
    add("--rounds", type=int, default=1, metavar="N", help="keep each one's best of N medians")
    add("--vary", type=int, metavar="SEED", help="draw other widths, depths and batch sizes")
    add(
        "--draw",
        type=int,
        nargs="+",
        metavar=("SEED", "COUNT"),
        help=f"race the networks drawn from COUNT ({DRAWS}) seeds, from SEED on",
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in names:
            parser.error(f"no section or workload {name!r}; choose from {', '.join(names)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.draw and len(arguments.draw) > 2:
        parser.error("--draw takes a seed and at most one count")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    settings = Settings(
        workloads(arguments.vary),
        named=[name for name in arguments.names if name not in SECTIONS],
        contenders=[name for name in arguments.only if name not in arguments.without],
        rounds=arguments.rounds,
    )
    sections = [name for name in SECTIONS if name in arguments.names]
    print(machine())
    try:
        for name in sections or ([] if arguments.draw else SECTIONS):
            SECTIONS[name](settings)
        if arguments.draw:
            seed, count, *_ = *arguments.draw, DRAWS
            training.draws(settings, range(seed, seed + count))
    except VoidRaceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
