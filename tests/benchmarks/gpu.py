"""Race graphnet's CuPy backend against PyTorch with CUDA graphs and JAX, all with TF32 off."""

import subprocess
from importlib.util import find_spec

from . import race
from .report import durations, machine, print_table, speedup, times
from .workloads import workloads

STEP_PEERS = ["torch-graph", "jax"]
PEERS = {"step-gpu": STEP_PEERS, "fit-gpu": [*STEP_PEERS, "jax-scan"]}
# The quickest first, in case time runs out.
TARGETS = {"tabular": 2, "lenet300": 2, "deep": 2, "wide": 1, "online": 1, "lenet5": 1, "resnet": 1}
ENVIRONMENT = {
    "JAX_PLATFORMS": "cuda",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or else the first JAX takes most of the GPU
}


def main() -> None:
    race.ENVIRONMENT.update(ENVIRONMENT)
    contenders = [*(x for x in PEERS["fit-gpu"] if find_spec(x.partition("-")[0])), *PEERS]
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    print(machine())

    def row(workload):
        racing = {  # To save the time of compiling convolutions twice.
            name: process
            for name, process in processes.items()
            if name != "jax-scan" or not workload.convolutional
        }
        seconds = race.race_training(racing, workload, rounds=1).batch
        return {
            "workload": workload.name,
            **durations(seconds, contenders),
            **{f"{ours} ratio": times(speedup(seconds, ours, PEERS[ours])) for ours in PEERS},
            "target": f"{TARGETS[workload.name]}×",
        }

    with race.fresh_processes(contenders) as processes:  # Once: each takes seconds to reach a GPU.
        print_table(
            "One training step. A ratio is the fastest peer's time over graphnet's.",
            (row(workloads()[name]) for name in TARGETS),
        )


if __name__ == "__main__":
    main()
