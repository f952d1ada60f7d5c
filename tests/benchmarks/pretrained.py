"""Times prediction with pretrained models, for 1 row and 16, beside ONNX Runtime and OpenVINO.

python -m tests.benchmarks.pretrained [FOLDER] [--models NAME ...]

FOLDER holds NAME.onnx for each model. Those that it lacks are made there, by `zoo`.
"""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

from . import measure, zoo
from .quantizers import quantized
from .race import TOLERANCE, VoidRaceError, call, fresh_process, fresh_processes
from .report import durations, machine, print_table, speedup, times

ROWS = (1, 16)
BATCHES = 4  # that take turns, so that no call repeats the one before

_predict = None  # of this process's contender


def with_graphnet(path, example, precision=None):
    import graphnet as gn

    model = (gn.load if gn.is_model_file(path) else gn.from_onnx)(path, precision=precision)

    def predict(x):
        y = model.predict(x)
        return next(iter(y.values())) if isinstance(y, dict) else y

    return predict


def with_onnxruntime(path, example, fuses_transformers=False):
    import onnxruntime

    from graphnet.system import usable_cores

    source = str(path)
    if fuses_transformers:
        from onnxruntime.transformers.optimizer import optimize_model

        source = optimize_model(source, "bert", opt_level=0).model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, x)[0]


def with_openvino(path, example, precision="f32"):
    """Compiled for the example's shapes, which is its fastest way."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if example:
        model.reshape({name: list(x.shape) for name, x in example.items()})
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True)[0]


def in_int8(quantizer, contender, **options):
    """`contender` on the quantizer's model. One that is not there yet calibrates on random rows."""

    def make(path, example):
        batches = [zoo.batch(list(example), 1, seed) for seed in range(32)]
        return contender(quantized(quantizer, path, batches), example, **options)

    return make


# By precision and name: what makes a function that predicts, from a file and a batch.
CONTENDERS = {
    "float32": {
        "graphnet": with_graphnet,
        "ONNX Runtime": with_onnxruntime,
        "ONNX Runtime, fused": partial(with_onnxruntime, fuses_transformers=True),
        "OpenVINO": with_openvino,
    },
    "int8": {
        "graphnet": in_int8("graphnet", with_graphnet),
        "ONNX Runtime": in_int8("ONNX Runtime", with_onnxruntime),
        "OpenVINO": in_int8("OpenVINO", with_openvino),
        "OpenVINO, with bfloat16": in_int8("OpenVINO", with_openvino, precision="bf16"),
    },
    "bfloat16": {
        "graphnet": partial(with_graphnet, precision="bfloat16"),
        "OpenVINO": partial(with_openvino, precision="bf16"),
    },
}
# As shares of the largest value. For int8 this only catches a broken model: see `int8_accuracy`.
TOLERANCES = {"float32": TOLERANCE, "bfloat16": 0.1, "int8": 0.6}


def input_names(path):
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    return [each.name for each in graph.input if each.name not in weights]


def enter(precision, contender, path, inputs, rows):
    """In the contender's process. Gives its answer for the first batch."""
    global _predict
    batches = [zoo.batch(inputs, rows, seed) for seed in range(BATCHES)]
    predict, turns = CONTENDERS[precision][contender](path, batches[0]), cycle(batches)
    _predict = lambda: predict(next(turns))  # noqa: E731
    return _predict()


def lap():
    _predict()
    return statistics.median(measure.samples(_predict))


def rows_for(name, path, precision, rounds):
    everyone, inputs = list(CONTENDERS[precision]), input_names(path)
    racing = [
        each
        for each in everyone
        if ("fused" not in each or "input_ids" in inputs)
        and ("OpenVINO" not in each or find_spec("openvino"))
    ]
    with fresh_processes(racing) as processes:
        for rows in ROWS:
            # One at a time, since two contenders may write the same quantized file.
            ours, *theirs = (
                call(processes[each], enter, precision, each, path, inputs, rows) for each in racing
            )
            for peer, answer in zip(racing[1:], theirs, strict=True):
                if (
                    not (error := abs(answer - ours).max() / abs(ours).max())
                    <= TOLERANCES[precision]
                ):
                    raise VoidRaceError(f"{name}: graphnet and {peer} differ by {error:.1e}")
            laps = [{each: call(processes[each], lap) for each in racing} for _ in range(rounds)]
            seconds = {each: min(one[each] for one in laps) for each in racing}
            ratio = times(speedup(seconds, "graphnet", racing[1:]))
            yield {
                "model": name,
                "rows": str(rows),
                **durations(seconds, everyone),
                "speed-up": ratio,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--models", nargs="+", default=list(zoo.MODELS), metavar="NAME")
    parser.add_argument("--precision", choices=list(CONTENDERS), default="float32")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(machine())
    with ExitStack() as stack:
        folder = options.folder or stack.enter_context(tempfile.TemporaryDirectory())
        paths = {name: zoo.file_in(folder, name) for name in options.models}
        missing = [name for name, path in paths.items() if not path.exists()]
        if unknown := set(missing) - zoo.MODELS.keys():
            parser.error(f"{folder} has no {min(unknown)}.onnx; only {list(zoo.MODELS)} are made")
        if missing:
            with fresh_process() as process:
                list(process.map(zoo.export, missing, map(paths.get, missing)))
        print_table(
            f"Prediction in {options.precision}; texts have {zoo.TOKENS} tokens.",
            (
                row
                for name, path in paths.items()
                for row in rows_for(name, path, options.precision, options.rounds)
            ),
        )


if __name__ == "__main__":
    main()
