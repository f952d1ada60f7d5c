"""Makes sure, before any work is done, that a result can be written and will destroy nothing."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path

from graphnet.errors import GraphnetError
from graphnet.model import is_model_file


def model_paths(
    out: Path | None, stem: str, tags: Sequence[str], inputs: Sequence[Path], force: bool
) -> list[Path]:
    """A path for each tag: "" gives m.safetensors, and ".unpruned" m.unpruned.safetensors."""
    if out is None:
        out = next(path for path in _usual_names(stem) if not _is_taken(path, tags))
    _require_file(out)
    if out.suffix.lower() == ".onnx":
        raise GraphnetError(
            f"cannot write {out}: a model is saved as .safetensors. graphnet export makes it ONNX."
        )
    paths = _tagged(out, tags)
    for path in paths:
        _check(path, inputs)
        if path.exists() and not force:
            raise GraphnetError(
                f"{path} exists. Choose another --out, --resume it, or replace it with --force."
            )
    return paths


def latest_model_path(stem: str) -> Path:
    """The last name that `model_paths` has chosen by itself; or the first that it would."""
    *_, latest = next(_usual_names(stem)), *takewhile(Path.exists, _usual_names(stem))
    return latest


def check_result_path(out: Path, inputs: Sequence[Path]) -> None:
    """Predictions and pictures are quickly made again, so they may replace earlier ones."""
    _check(out, inputs)
    if out.exists() and is_model_file(out):
        raise GraphnetError(f"{out} is a model. Choose another --out.")


def _usual_names(stem: str) -> Iterator[Path]:
    return (Path(f"{stem}{f'-{number}' * (number > 1)}.safetensors") for number in count(1))


def _is_taken(path: Path, tags: Iterable[str]) -> bool:
    return any(map(Path.exists, _tagged(path, tags)))


def _tagged(path: Path, tags: Iterable[str]) -> list[Path]:
    return [path.with_name(f"{path.stem}{tag}{path.suffix}") for tag in tags]


def _require_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise GraphnetError(f"cannot write {path}: --out must name a file, not a folder or device.")


def _check(path: Path, inputs: Sequence[Path]) -> None:
    _require_file(path)
    sources = (file for source in inputs for file in _files_in(source))
    if path.exists() and any(map(path.samefile, sources)):
        raise GraphnetError(f"{path} is an input of this command. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise GraphnetError(f"cannot write {path}: {error.strerror}.") from error


def _files_in(source: Path) -> list[Path]:
    paths = [*source.glob("*idx*"), *source.glob("*idx*/*")] if source.is_dir() else [source]
    return [path for path in paths if path.exists()]
