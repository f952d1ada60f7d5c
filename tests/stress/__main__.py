"""The long stress runs, of which the tests take a slice. The status is 1 if any seed fails."""

import argparse
import os
import sys
from collections import Counter
from itertools import groupby

from tests.stress import conversions, fuzzing
from tests.stress.excesses import CASES, Excess
from tests.stress.isolation import outcomes
from tests.stress.narrow import DepthwiseTrial, NarrowTrial, WinogradTrial
from tests.stress.trials import Trial

_KINDS = {
    "graphs": Trial,
    "narrow": NarrowTrial,
    "depthwise": DepthwiseTrial,
    "winograd": WinogradTrial,
    "quantized": conversions.QuantizedTrial,
    "imported": conversions.ImportedTrial,
    "libraries": conversions.LibraryTrial,
    "specs": fuzzing.SpecFile,
    "options": fuzzing.Option,
    "idx": fuzzing.IdxFolder,
    "models": fuzzing.ModelFile,
    "tokenizers": fuzzing.TokenizerFile,
    "onnx": fuzzing.OnnxFile,
    "cache": fuzzing.CacheFolder,
    "limits": Excess,
}
_SEEDS_A_CHILD = 500


def run(name, seeds):
    found = []
    for start in range(0, len(seeds), _SEEDS_A_CHILD):
        for outcome in outcomes(_KINDS[name], seeds[start : start + _SEEDS_A_CHILD]):
            found.append(outcome)
            if outcome.problem:
                print(f"{name}, seed {outcome.seed}: {outcome.problem}")
        print(f"{name}: up to seed {found[-1].seed}", flush=True)
    return found


def summarise(name, found):
    failed = [outcome.seed for outcome in found if outcome.problem]
    slowest = max(found, key=lambda outcome: outcome.seconds)
    reached = Counter(tag for outcome in found for tag in outcome.reached)
    print(f"{name}: {len(found):,} seeds, of which {len(failed):,} failed", *failed[:20])
    print(f"  CPU time: {sum(outcome.seconds for outcome in found):.0f} s in all;", end=" ")
    print(f"{slowest.seconds:.2f} s for the slowest, seed {slowest.seed}")
    for group, tags in groupby(sorted(reached), lambda tag: tag.split()[0]):
        print(f"  {group}:", ", ".join(f"{tag.partition(' ')[2]} {reached[tag]}" for tag in tags))


def main():
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_KINDS, default=_KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000, help="how many seeds of each kind")
    parser.add_argument("--step", type=int, default=1, help="from one seed to the next")
    asked = parser.parse_args()
    os.environ["GRAPHNET_CACHE"] = ""  # Random kernels would evict those that the user needs.
    seeds, has_failed = range(asked.first, sys.maxsize, asked.step)[: asked.count], False
    for name in asked.only:
        found = run(name, seeds[: len(CASES)] if name == "limits" else seeds)
        summarise(name, found)
        has_failed |= any(outcome.problem for outcome in found)
    sys.exit(has_failed)


main()
