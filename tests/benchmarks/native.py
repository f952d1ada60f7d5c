"""`python -m tests.benchmarks.native`: a native library beside `predict` on one thread.

Arguments are the seeds of drawn networks, to time in place of the usual ones.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import graphnet as gn
from tests.benchmarks.draws import drawn
from tests.native import models

_PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "net.h"

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

int main(int count, char **words) {
    long rows = atol(words[1]), calls = atol(words[2]), bytes = atol(words[3]);
    void *x = malloc(bytes), *y = malloc(atol(words[4]));
    void *work = malloc(net_workspace_bytes(COUNTS));
    if (!fread(x, bytes, 1, stdin)) return 1;
    double best = 1e9;
    while (calls--) {
        double start = now();
        if (net_predict(x, y, COUNTS, work)) return 1;
        double time = now() - start;
        best = time < best ? time : best;
    }
    printf("%g", best);
    return 0;
}
"""


def workloads():
    """Each name, model, and function from a number of rows to an input."""
    for name in "lenet300", "lenet5", "resnet":
        model = gn.compile(models.SPECS / f"{name}.json", threads=1)
        [shape] = (each.shape for each in model.spec.inputs.values())
        yield name, model, lambda rows, shape=shape: models.normal(rows, *shape)
    pruned = models.pruned_lenet(threads=1).model
    yield "lenet300, 4% of its weights", pruned, lambda rows: models.normal(rows, 784)
    transformer = models.int8_transformer(threads=1).model
    yield "int8 transformer", transformer, lambda rows: models.tokens(rows, 32)


def drawn_workloads(seeds):
    for workload in map(drawn, seeds):
        model, rows = gn.compile(workload.spec, threads=1), workload.with_rows(256, 1).data()[0][0]
        rows = rows.astype(np.int64 if rows.dtype.kind == "i" else np.float32)
        yield workload.name, model, lambda count, rows=rows: rows[:count]


def best_time(function, *arguments, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def from_c(program, x, y, calls):
    command = [program, *map(str, (len(x), calls, x.nbytes, y.nbytes))]
    return float(subprocess.run(command, input=x.tobytes(), capture_output=True, check=True).stdout)


def main(folder, seeds):
    (folder / "main.c").write_text(_PROGRAM)
    program = folder / "main"
    for name, model, inputs in drawn_workloads(seeds) if seeds else workloads():
        export = best_time(model.to_library, folder / "net.so", calls=1)
        counts = "rows,32" if model.layers.example_sizes else "rows"
        command = ["cc", "-O2", f"-DCOUNTS={counts}", "main.c", folder / "net.so", "-o", program]
        subprocess.run(command, cwd=folder, check=True)
        start = best_time(from_c, program, inputs(1), model.predict(inputs(1)), 1, calls=10)
        size, ratios = (folder / "net.so").stat().st_size, []
        for rows in 1, 3, 16, 40, 256:
            y = model.predict(x := inputs(rows))
            calls = min(max(3, round(0.02 / best_time(model.predict, x, calls=1))), 1000)
            ours, library = best_time(model.predict, x, calls=calls), from_c(program, x, y, calls)
            ratios.append(f"{rows}: {library / ours:.2f} ({library * 1e6:,.1f} µs)")
        print(f"{name}: {size / 1e3:,.0f} kB in {export:.1f} s; a process {start * 1e3:.1f} ms")
        print("  rows, and time over predict's:", "; ".join(ratios), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), list(map(int, sys.argv[1:])))
