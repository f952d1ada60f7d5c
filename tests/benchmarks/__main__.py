"""Time graphnet's training against PyTorch's and JAX's, and print the results as Markdown."""

import argparse
import sys

from .contenders import CONTENDERS
from .race import DisagreementError, race
from .report import report
from .workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    add("--only", nargs="+", choices=CONTENDERS, metavar="CONTENDER", help="any of %(choices)s")
    add("--rounds", type=int, default=1, metavar="N", help="keep each one's best of N medians")
    add("--vary", type=int, metavar="SEED", help="draw other widths, depths and batch sizes")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        if name not in WORKLOADS:
            parser.error(f"no workload {name!r}; choose from {', '.join(WORKLOADS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    contenders = [name for name in CONTENDERS if name in (arguments.only or CONTENDERS)]
    workloads = [WORKLOADS[name] for name in arguments.workloads or WORKLOADS]
    if arguments.vary is not None:
        workloads = [workload.varied(arguments.vary) for workload in workloads]
    try:
        results = [(each, race(each, contenders, arguments.rounds)) for each in workloads]
    except DisagreementError as error:
        sys.exit(str(error))
    print(report(results, contenders))


if __name__ == "__main__":
    main()
