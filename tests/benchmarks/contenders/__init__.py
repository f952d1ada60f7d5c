"""Who races. A library is imported only in the process that runs it.

Each contender is built from a workload and graphnet's weights for it. Its `epoch(x, y)` converts
the batches to the library's own arrays, so that doing so is not timed, and returns a function
that works through them, waits for the last, and gives the results: losses, outputs or curvatures.
"""

import pkgutil

import numpy as np

Weights = dict[str, np.ndarray]

CONTENDERS = {
    "step": "with_graphnet:Step",
    "fit": "with_graphnet:Fit",
    "predict": "with_graphnet:Predict",
    "curvature": "with_graphnet:Curvature",
    "step-gpu": "with_cupy:Step",
    "fit-gpu": "with_cupy:Fit",
    "torch-graph": "with_torch_graphs:Graphed",
    "torch": "with_torch:Eager",
    "torch-compile": "with_inductor:Compiled",
    "jax": "with_jax:Jit",
    "jax-scan": "with_jax:Scan",
    "step-bf16": "with_graphnet:StepInBfloat16",
    "torch-bf16": "with_torch:Autocast",
    "torch-compile-bf16": "with_inductor:CompiledAutocast",
    "jax-bf16": "with_jax:JitInBfloat16",
    "onnxruntime": "with_onnxruntime:AllThreads",
    "onnxruntime-1": "with_onnxruntime:OneThread",
    "backpack": "with_backpack:Curvature",
}


def load(reference: str):
    return pkgutil.resolve_name(f"{__name__}.{reference}")
