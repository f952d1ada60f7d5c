"""Reads a folder of images, with one subfolder for each class. Pixels arrive as 0 to 255."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array
from graphnet.data.idx import Part
from graphnet.errors import DataError
from graphnet.ir import Dims

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SAMPLED = 200


def find_images(path: Path, part: Part) -> tuple[Path, list[Path]]:
    """The folder that holds the classes, and the images in it in order. None, if it has none."""
    if not path.is_dir():
        return path.parent, [path] if path.suffix.lower() in SUFFIXES else []
    if (path / "train").is_dir() and (path / "test").is_dir():
        path /= part
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(name.startswith((".", "__MACOSX")) for name in file.relative_to(path).parts)
    ]
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    if images and (others := sorted(set(files) - set(images))):
        message = f"{path}: skipped {len(others):,} files that are no images, such as {others[0]}."
        warnings.warn(message, stacklevel=1)
    return path, images


def labels_of(folder: Path, images: list[Path]) -> Array:
    for image in images:
        if image.parent == folder:
            raise DataError(f"{image} has no class. Put each class's images in a subfolder.")
    return np.array([image.relative_to(folder).parts[0] for image in images])


def read_images(images: list[Path], dims: Dims | None) -> Array:
    """[rows, height, width, channels]: of `dims` if those say, else as most of the images are."""
    from PIL import ImageOps

    if dims and len(dims) == 2:
        dims = (*dims, 1)
    if dims and len(dims) == 3 and dims[0] in _MODES and dims[2] not in _MODES:
        return np.moveaxis(read_images(images, (*dims[1:], dims[0])), -1, 1)  # channels first
    height, width, channels = dims if dims and len(dims) == 3 else _usual_dims(images)
    if channels not in _MODES:
        raise DataError(f"an image has 1, 3 or 4 channels, but the input has {channels}.")
    pixels, resized = storage.allocate((len(images), height, width, channels), np.uint8), 0
    for row, path in enumerate(images):
        with _opened(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
                image = image.point(lambda value: value / 257)
            image = image.convert(_MODES[channels])
            resized += image.size != (width, height)
            pixels[row] = np.asarray(image.resize((width, height))).reshape(pixels.shape[1:])
    if resized:
        message = f"{resized:,} of {len(images):,} images were resized to {width}×{height}."
        warnings.warn(message, stacklevel=1)
    return pixels


def _usual_dims(images: list[Path]) -> Dims:
    sizes, channels = Counter[tuple[int, int]](), 1
    for path in images[:: max(1, len(images) // _SAMPLED)]:
        with _opened(path) as image:
            sizes[image.size] += 1
            channels = channels if image.mode.startswith(("1", "L", "I")) else 3
    [((width, height), _)] = sizes.most_common(1)
    return height, width, channels


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}. Remove it.") from error
