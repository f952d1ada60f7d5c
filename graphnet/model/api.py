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
    """Checks a spec and runs its graph passes. Machine code is made when it is first needed.

    `data`, a table, a folder or (x, y), fills in "auto" and fits the encoding, on all its rows
    but the share `validation`. `fit` with no arguments then trains on it, if it is a path.
    `tokenizer`, a tokenizer.json or a Hugging Face tokenizer, turns text into the inputs.
    The ranks of `comm`, an mpi4py communicator, share the rows of each batch.
    `precision="bfloat16"` lets products round their factors, where the processor is faster so.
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
    """A saved model, in the float type that it had unless `dtype` is given.

    `precision` is as for `compile`, and so is `tokenizer`, for a model saved without one.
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
    """A model that takes the file's inputs, laid out as they are there.

    `loss` is a loss's name, or as in a spec. Left out, it is one that suits the output.
    `sizes` gives numbers for sizes that the file names; the others stay open.
    `tokenizer` is as for `compile`.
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
    """PyTorch's own ONNX export of `module`, read by `from_onnx`, which takes the `options`.

    `example` is a batch for its `forward`: a tensor, a tuple of them, or a dict by argument.
    `axes` names the axes that may vary besides the batch, as in `{1: "time"}`. Left out, that is
    axis 1 of the inputs that are matrices of integers.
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
    """Runs a step on each backend, on the first batch of the data or on a random one."""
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
    """Time, GFLOP/s and bytes for each kernel of a training step, or of `predict`."""
    trainer = _own_trainer(subject)
    if rows is not None and rows < 1:
        raise GraphnetError(f"rows must be at least 1, not {rows}.")
    return profile_kernels(trainer, rows or trainer.model.train.batch_size, predict, seconds)


def _tokenizer(given: object) -> Tokenizer | None:
    return None if given is None else Tokenizer.of(given)


def _own_trainer(subject: Model | SpecLike) -> Trainer:
    return (subject.copy() if isinstance(subject, Model) else compile(subject))._trainer
