"""`python -m tests.benchmarks.native`: a native library beside `predict` on one thread."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import graphnet as gn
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
    void *x = malloc(bytes), *y = malloc(rows << 12), *work = malloc(net_workspace_bytes(COUNTS));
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


def best_time(function, *arguments, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def from_c(program, x, calls):
    command = [program, *map(str, (len(x), calls, x.nbytes))]
    return float(subprocess.run(command, input=x.tobytes(), capture_output=True, check=True).stdout)


def main(folder):
    (folder / "main.c").write_text(_PROGRAM)
    program = folder / "main"
    for name, model, inputs in workloads():
        export = best_time(model.to_library, folder / "net.so", calls=1)
        counts = "rows,32" if inputs(1).dtype == np.int64 else "rows"
        command = ["cc", "-O2", f"-DCOUNTS={counts}", "main.c", folder / "net.so", "-o", program]
        subprocess.run(command, cwd=folder, check=True)
        start = best_time(from_c, program, inputs(1), 1, calls=20)
        size = (folder / "net.so").stat().st_size
        print(
            f"{name}: {size / 1e3:,.0f} kB in {export:.1f} s; a process takes {start * 1e3:.1f} ms"
        )
        for rows in 1, 3, 4, 16, 40, 256:
            x, calls = inputs(rows), max(10, 1000 // rows)
            ours, library = best_time(model.predict, x, calls=calls), from_c(program, x, calls)
            print(f"{rows:5} rows: {library * 1e6:8.1f} µs, {library / ours:.2f} of predict's time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
