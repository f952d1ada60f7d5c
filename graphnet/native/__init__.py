"""Writes a model as a native library: the Plan of `predict`, a `main` and the packed weights."""

from collections.abc import Mapping
from pathlib import Path

from graphnet.collector import collector_paused
from graphnet.errors import ModelFileError
from graphnet.files import PathName, atomic_write
from graphnet.native.entry import library_module
from graphnet.native.header import header_text
from graphnet.native.linking import linked, linker_for
from graphnet.native.platforms import platform_for
from graphnet.native.signature import Signature
from graphnet.runtime import Backend
from graphnet.state.model_state import ModelState


@collector_paused()
def write_library(
    model: ModelState,
    path: PathName,
    target: str | None,
    sizes: Mapping[str, int],
    max_sizes: Mapping[str, int],
) -> None:
    """Writes the library, of the kind that the suffix names, and its header beside it."""
    path = Path(path)
    platform = platform_for(path.suffix.lower(), target)
    linker = linker_for(path, platform)  # first, since compiling takes a while
    signature = Signature(model, path.stem, sizes, max_sizes)
    precision = model.backend.precision if platform.target.gains_by_bfloat16 else None
    backend = Backend(dtype=model.backend.dtype, threads=1, precision=precision)
    module = library_module(
        model.rebuild(model.graph, backend), signature, platform, is_shared=bool(linker)
    )
    code = module.object_code()
    library = linked(code, linker, path.name) if linker else code
    try:
        with atomic_write(path.with_suffix(".h")) as header, atomic_write(path) as file:
            header.write(header_text(signature, platform).encode("ascii"))
            file.write(library)
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}.") from error
