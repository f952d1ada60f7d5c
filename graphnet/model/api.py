"""The functions that make models, and those that take either a model or a spec."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from graphnet.data import Split, Tokenizer
from graphnet.errors import GraphnetError
from graphnet.files import PathName
from graphnet.model.inspection.comparison import Comparison, compare_backends
from graphnet.model.inspection.profile import profile_kernels
from graphnet.model.model import Model
from graphnet.model.saving import files, saved
from graphnet.model.saving.interchange import PerChannel, import_onnx
from graphnet.runtime import Backend, available_backends, ranks_of
from graphnet.spec import SpecLike, load_spec
from graphnet.state.dummy_batch import random_batch
from graphnet.state.model_state import ModelState, initial_weights
from graphnet.state.report import Report
from graphnet.state.training_data import attach_tokenizer, graph_for, with_data
from graphnet.train.trainer import Trainer


def compile(
    spec: SpecLike,
    *,
    data: object = None,
    target: str | None = None,
    validation: float | None = None,
    tokenizer: object = None,
    backend: str = "numpy",
    jit: bool = True,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    tf32: bool = False,
    comm: object = None,
    precision: str | None = None,
) -> Model:
    """Checks a spec, runs its graph passes, and returns a model with new weights.

    Machine code is generated when it is first needed.

    Args:
        spec: A `Spec`, a dict, or the path of a JSON file.
        data: A table, a folder or a pair (x, y). It fills in the spec's "auto" values and fits the
            encoding. If it is a path, `fit` with no arguments trains on it.
        target: The column of `data` to predict.
        validation: The share of the rows to hold out. The encoding is fitted without them.
        tokenizer: A tokenizer.json or a Hugging Face tokenizer, which turns text into the inputs.
        backend: "numpy" for the CPU, or "cupy" for a GPU.
        jit: Whether to generate machine code. Without it, an interpreter runs the model.
        dtype: The type of the weights and the arithmetic, float32 or float64.
        threads: The most CPU threads to use. By default, one for each core.
        tf32: Whether a GPU's matrix products may use TensorFloat-32.
        comm: An mpi4py communicator, whose ranks share the rows of each batch.
        precision: "bfloat16" lets products round their factors, where the processor is faster so.
    """
    chosen = Backend(backend, jit, dtype, threads, tf32, comm, precision)
    spec = with_data(load_spec(spec), data, target)
    split = Split(float(validation), spec.train.seed) if validation else None
    given = _tokenizer(tokenizer)
    graph, encoding = graph_for(spec, data, split, given)
    model = ModelState(graph, chosen, initial_weights(graph), encoding=encoding)
    model.split = split
    attach_tokenizer(model, given)
    return Model(Trainer(model))


def load(
    path: PathName,
    *,
    tokenizer: object = None,
    backend: str = "numpy",
    jit: bool = True,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    tf32: bool = False,
    comm: object = None,
    precision: str | None = None,
) -> Model:
    """Reads the model file at `path`, and returns the model with its training state.

    The model has the float type that it was saved in, unless `dtype` is given. `tokenizer` is for a
    model that was saved without one. The other options are those of `compile`.
    """
    contents = ranks_of(comm).from_first("load a model", lambda: files.read(path))
    asked = dtype

    def backend_for(dtype: str) -> Backend:
        return Backend(
            backend, jit, dtype if asked is None else asked, threads, tf32, comm, precision
        )

    trainer = saved.unpack(contents, str(path), backend_for)
    attach_tokenizer(trainer.model, _tokenizer(tokenizer))
    return Model(trainer)


def from_onnx(
    path: PathName,
    *,
    divide: PerChannel = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    loss: object = None,
    sizes: Mapping[str, int] | None = None,
    tokenizer: object = None,
    backend: str = "numpy",
    jit: bool = True,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """Imports an ONNX file as a model that takes the file's inputs, in the file's layout.

    Args:
        path: The ONNX file.
        divide, mean, std: Make the model compute (x / divide - mean) / std from its input. Each is
            a number, or has one for each channel.
        loss: A loss's name, or a loss as in a spec. By default, one that suits the output.
        sizes: Numbers for sizes that the file names. The other named sizes stay variable.

    The other options are those of `compile`.
    """
    scaling = {"divide": divide, "mean": mean, "std": std}
    given = _tokenizer(tokenizer)
    model = import_onnx(
        path, scaling, loss, sizes or {}, Backend(backend, jit, dtype, threads, precision=precision)
    )
    attach_tokenizer(model, given)
    return Model(Trainer(model))


def from_torch(
    module: object, example: object, *, axes: Mapping[int, str] | None = None, **options: Any
) -> Model:
    """Imports a `torch.nn.Module`, by PyTorch's own ONNX export and then `from_onnx`.

    Args:
        module: The module. It is exported in inference mode, and left as it was.
        example: A batch for its `forward`: a tensor, a tuple of them, or a dict by argument.
        axes: The axes that may vary besides the batch, with their names, as in `{1: "time"}`. By
            default, axis 1 of each input that is a matrix of integers.
        options: Those of `from_onnx`.
    """
    from tempfile import TemporaryDirectory

    from graphnet.onnx.pytorch import export_module

    with TemporaryDirectory() as folder:
        export_module(module, example, path := Path(folder, f"{type(module).__name__}.onnx"), axes)
        return from_onnx(path, **options)


def compare(
    subject: Model | SpecLike,
    x: object = None,
    y: object = None,
    *,
    backends: Sequence[Backend] | None = None,
    show: bool = True,
) -> Comparison:
    """Runs a training step on several backends, and compares each kernel with the interpreter.

    It uses the first batch of `x` and `y`, or else a random one, and leaves `subject` unchanged.
    `backends` defaults to all that are available. With `show`, the result is also printed.
    """
    trainer = _own_trainer(subject)
    model = trainer.model
    rows = max(model.train.batch_size, model.min_rows)
    data = random_batch(model, rows) if x is None else model.preprocessor.examples(x, y)
    backends = backends or available_backends(model.backend.dtype, model.backend.threads)[1:]
    comparison = compare_backends(trainer, data.take(slice(rows)), backends)
    if show:
        print(comparison)
    return comparison


def profile(
    subject: Model | SpecLike, rows: int | None = None, predict: bool = False, seconds: float = 1.0
) -> Report:
    """Returns a report of each kernel's time, GFLOP/s and bytes, measured on random data.

    It times a training step, or with `predict` a prediction, for about `seconds`. `rows` defaults
    to the spec's batch size.
    """
    trainer = _own_trainer(subject)
    if rows is not None and rows < 1:
        raise GraphnetError(f"rows must be at least 1, not {rows}.")
    return profile_kernels(trainer, rows or trainer.model.train.batch_size, predict, seconds)


def _tokenizer(given: object) -> Tokenizer | None:
    return None if given is None else Tokenizer.of(given)


def _own_trainer(subject: Model | SpecLike) -> Trainer:
    """The trainer of a copy, so that the user's model does not change."""
    return (subject.copy() if isinstance(subject, Model) else compile(subject))._trainer
