"""Has PyTorch export a module, with its batch and the length of its texts left open."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphnet.errors import ModelFileError


def export_module(module: Any, example: Any, path: Path, axes: Mapping[int, str] | None) -> None:
    """Writes `module` as ONNX at `path`. `example` and `axes` are as for `gn.from_torch`."""
    import torch

    if not isinstance(module, torch.nn.Module):
        raise ModelFileError(f"a torch.nn.Module is needed, not a {type(module).__name__}.")
    inputs = {name: torch.as_tensor(x) for name, x in _by_name(module, example).items()}
    # PyTorch takes a size of 1 to be fixed.
    inputs = {name: torch.cat([x, x]) if x.shape[:1] == (1,) else x for name, x in inputs.items()}
    named = {name: {0: "batch"} | _open_axes(x, axes) for name, x in inputs.items()}
    with _for_export(module), warnings.catch_warnings(action="ignore"):
        try:
            outputs = list(module(**inputs))
            names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
            torch.onnx.export(
                module, (), path, kwargs=inputs, dynamic_shapes=named, verbose=False, **names
            )
        except torch.onnx.errors.OnnxExporterError as error:
            try:  # The older exporter takes some modules that the newer does not, such as nn.RNN.
                torch.onnx.export(
                    module, (), path, kwargs=inputs, dynamic_axes=named, dynamo=False, **names
                )
            except RuntimeError:
                raise ModelFileError(f"PyTorch cannot export the module: {error}") from error
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise ModelFileError(f"the module fails on the example: {error}") from error


def _by_name(module: Any, example: Any) -> dict[str, Any]:
    """The example's tensors by name, in the order of the arguments of `forward`."""
    signature = inspect.signature(module.forward)
    try:
        if isinstance(example, Mapping):
            signature.bind(**example)
            ordered = {name: example[name] for name in signature.parameters if name in example}
            return ordered | dict(example)
        return dict(signature.bind(*example if isinstance(example, tuple) else [example]).arguments)
    except TypeError as error:
        raise ModelFileError(f"the example does not fit the module's `forward`: {error}.") from None


def _open_axes(x: Any, axes: Mapping[int, str] | None) -> dict[int, str]:
    is_text = x.ndim == 2 and not x.is_floating_point()
    chosen = {1: "time"} if axes is None and is_text else axes or {}
    return {axis: name for axis, name in chosen.items() if axis < x.ndim}


@contextmanager
def _for_export(module: Any) -> Iterator[None]:
    """Puts the module in inference mode, and has it return a flat dict of tensors, for a while."""
    modes = {each: each.training for each in module.modules()}
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    hook = module.register_forward_hook(lambda _, __, y: dict(_tensors("output", y)))
    logger.setLevel(logging.ERROR)
    module.eval()
    try:
        yield
    finally:
        hook.remove()
        logger.setLevel(level)
        for each, mode in modes.items():
            each.training = mode


def _tensors(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    """The tensors in a module's result, with names. Others, such as a cache, are left out."""
    if isinstance(result, Mapping):
        for key, each in result.items():
            yield from _tensors(str(key), each)
    elif isinstance(result, tuple | list):
        for place, each in enumerate(result):
            yield from _tensors(f"{name}_{place}", each)
    elif hasattr(result, "dtype"):
        yield name, result
