"""Makes sure, before any work is done, that a result can be written and will destroy nothing."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import graphnet as gn
from graphnet.files import atomic_write, is_signed, require_writable


@dataclass(frozen=True)
class ModelPaths:
    """Where a run saves its model and, if a pass follows training, the model before that pass."""

    out: Path
    tags: Sequence[str] = ()  # ".unpruned" stands for NAME.unpruned.safetensors

    @property
    def files(self) -> list[Path]:
        return [self.out, *map(self._tagged, self.tags)]

    @property
    def unfinished(self) -> "ModelPaths":
        """Where a run saves while it must leave these files as they are."""
        return ModelPaths(self._tagged(".unfinished"), self.tags)

    @property
    def existing(self) -> list[Path]:
        return [path for path in [*self.files, *self.unfinished.files] if path.exists()]

    def move_to(self, final: "ModelPaths") -> None:
        """The main file moves last, so that a run which is cut off here can still be resumed."""
        for source, target in reversed(list(zip(self.files, final.files, strict=True))):
            if source != target and source.exists():
                # Unlike a rename, this keeps the target's permissions, and follows its link.
                with source.open("rb") as old, atomic_write(target) as new:
                    shutil.copyfileobj(old, new)
                source.unlink()

    def _tagged(self, tag: str) -> Path:
        return self.out.with_name(f"{self.out.stem}{tag}{self.out.suffix}")


def model_paths(
    out: Path | None,
    stem: str,
    inputs: Sequence[Path],
    *,
    tags: Sequence[str] = (),
    force: bool = False,
    resume: bool | None = None,
) -> ModelPaths:
    """With no `out`, the first free name after `stem`; or on resuming, the last that is taken.

    `resume` is None for a command that has no such flag.
    """
    if out is None:
        taken = sum(1 for _ in takewhile(lambda each: each.existing, _numbered(stem, tags)))
        out = _numbered_path(stem, max(taken, 1) if resume else taken + 1)
    _check(out, inputs)
    if out.suffix.lower() == ".onnx":
        raise gn.GraphnetError(
            f"cannot write {out}: a model is saved as .safetensors. graphnet export makes it ONNX."
        )
    paths = ModelPaths(out, tags)
    for path in paths.existing:
        _check(path, inputs)
        if not (force or resume):
            choices = "Choose another --out, " + "--resume it, " * (resume is not None)
            raise gn.GraphnetError(f"{path} exists. {choices}or replace it with --force.")
    return paths


def check_result_path(
    out: Path, inputs: Sequence[Path], force: bool, models: Sequence[Path] = ()
) -> None:
    """Checks the path of a result that is not a model.

    Without `force`, it may replace only an empty file, or a picture or report that graphnet made.
    `models` are those that the same command is going to write.
    """
    _check(out, inputs)
    if out.resolve() in map(Path.resolve, models):
        raise gn.GraphnetError(f"{out} cannot hold both the model and the report.")
    if not out.exists():
        return
    if gn.is_model_file(out):
        raise gn.GraphnetError(f"{out} is a model. Choose another name.")
    if not (force or is_signed(out) or not out.stat().st_size):
        raise gn.GraphnetError(f"{out} exists. Choose another name, or replace it with --force.")


def _numbered(stem: str, tags: Sequence[str]) -> Iterator[ModelPaths]:
    return (ModelPaths(_numbered_path(stem, number), tags) for number in count(1))


def _numbered_path(stem: str, number: int) -> Path:
    return Path(f"{stem}{f'-{number}' * (number > 1)}.safetensors")


def _check(path: Path, inputs: Iterable[Path]) -> None:
    sources = (file for source in inputs for file in _files_in(source))
    if path.exists() and any(map(path.samefile, sources)):
        raise gn.GraphnetError(f"{path} is an input of this command. Choose another --out.")
    try:
        require_writable(path)
    except OSError as error:
        raise gn.GraphnetError(f"cannot write {path}: {error.strerror}.") from error


def _files_in(source: Path) -> Iterator[Path]:
    """The input files. In a folder only IDX files count, since others may be earlier results."""
    paths = [*source.glob("*idx*"), *source.glob("*idx*/*")] if source.is_dir() else [source]
    return filter(Path.is_file, paths)
