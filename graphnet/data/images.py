"""Reads a folder of images, with one subfolder for each class, as a viewer shows them."""

from __future__ import annotations

import re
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

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SAMPLED = 200  # images, from which "auto" takes its shape
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_OVERSHOOT = 0.25  # how far resampling may carry float pixels beyond 0 and 1

# Such as Train, valid, seg_test, test_set and val2017.
_SPLIT_NAME = re.compile(
    r"(.*[ _-])?((?P<train>train(ing)?)|(?P<test>test(ing)?)"
    r"|(?P<validation>val(id(ation|ate)?)?|dev|eval(uation)?))[ _-]?(set|data|images|\d+)?",
    re.IGNORECASE,
)
_PREFERRED_SPLITS = {"train": ["train"], "test": ["test", "validation", "train"]}


def find_images(path: Path, part: Part) -> tuple[Path, list[Path]]:
    """The folder that holds the classes, and the images in it in order. The list may be empty."""
    if not path.is_dir():
        return path.parent, [path] if path.suffix.lower() in SUFFIXES else []
    folder = _split_folder(path, part)
    files = list(_files_under(folder, frozenset()))
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    if images and (others := sorted(set(files) - set(images))):
        warnings.warn(
            f"{folder}: skipped {len(others):,} files that are no images, such as {others[0]}.",
            stacklevel=1,
        )
    return folder, images


def labels_of(folder: Path, images: list[Path]) -> Array:
    """Each image's class: the name of the subfolder of `folder` that it lies in."""
    for image in images:
        if image.parent == folder:
            raise DataError(f"{image} has no class. Put each class's images in a subfolder.")
    return np.array([image.relative_to(folder).parts[0] for image in images])


def read_images(images: list[Path], dims: Dims | None, is_raw: bool = False) -> Array:
    """[rows, height, width, channels], 0 to 255: of `dims` if given, else as most images are.

    `is_raw` is `Encoding.raw_pixels`.
    """
    from PIL import ImageOps

    if dims and len(dims) == 2:
        dims = (*dims, 1)
    if dims and len(dims) == 3 and dims[0] in _MODES and dims[2] not in _MODES:  # channels first
        return np.moveaxis(read_images(images, (*dims[1:], dims[0]), is_raw), -1, 1)
    height, width, channels = dims if dims and len(dims) == 3 else _usual_dims(images)
    if channels not in _MODES:
        raise DataError(f"an image has 1, 3 or 4 channels, but the input has {channels}.")
    pixels = storage.allocate((len(images), height, width, channels), np.uint8)
    resized, stretched = 0, list[Path]()
    for row, path in enumerate(images):
        with _opened(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if is_raw:
                image = image.point(lambda x: x / 257) if image.mode.startswith("I;16") else image
            elif image.mode.startswith(("I", "F")):
                levels = np.asarray(image)
                white = _white_level(levels, stored.format)
                stretched += [path] * (white is None)
                image = _to_8_bits(levels, white)
            elif image.has_transparency_data and channels != 4:
                image = _on_background(image)
            image = image.convert(_MODES[channels])
            resized += image.size != (width, height)
            pixels[row] = np.asarray(image.resize((width, height))).reshape(pixels.shape[1:])
    if resized:
        message = f"{resized:,} of {len(images):,} images were resized to {width}×{height}."
        warnings.warn(message, stacklevel=1)
    if stretched:
        warnings.warn(
            f"{len(stretched):,} images, such as {stretched[0]}, have no usual range of values, so "
            "each goes from black at its own least to white at its greatest. To keep the values, "
            "pass them as an array.",
            stacklevel=1,
        )
    return pixels


def _split_folder(path: Path, part: Part) -> Path:
    """The subfolder for `part` if `path` is divided into splits, and otherwise `path`."""
    folders = [entry for entry in _visible_entries(path) if entry.is_dir()]
    splits: dict[str, list[Path]] = {}
    for folder in folders:
        if match := _SPLIT_NAME.fullmatch(folder.name):
            [split] = (name for name, text in match.groupdict().items() if text)
            splits.setdefault(split, []).append(folder)
    # Beside `bus` and `car`, a folder `train` is a class.
    is_alone = len(folders) == 1 and any(map(Path.is_dir, _visible_entries(folders[0])))
    if "train" not in splits or not (len(splits) > 1 or is_alone):
        return path
    chosen, *rivals = next(splits[name] for name in _PREFERRED_SPLITS[part] if name in splits)
    if rivals:
        raise DataError(f"both {chosen} and {rivals[0]} could be the {part} data. Give one.")
    return chosen


def _files_under(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Follows links, but not one that leads back to a folder above it."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    for entry in _visible_entries(folder):
        if entry.is_dir():
            yield from _files_under(entry, ancestors | {real})
        elif entry.exists():
            yield entry
        else:
            raise DataError(f"{entry} is a link to {entry.readlink()}, which does not exist.")


def _visible_entries(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: entry.name)


def _white_level(levels: Array, file_format: str | None) -> float | None:
    """The value that shows as white, in an image of over 8 bits; None if nothing tells."""
    if levels.dtype.kind == "u" or (file_format == "PPM" and levels.dtype.kind == "i"):
        return 65535  # Pillow scales a deep PGM to 16 bits, and holds it in 32.
    finite = levels[np.isfinite(levels)]
    least, greatest = finite.min(initial=0), finite.max(initial=0)
    if levels.dtype.kind == "f" and least >= -_OVERSHOOT and greatest <= 1 + _OVERSHOOT:
        return 1
    if least < 0 or greatest > 65535 or (finite % 1).any():
        return None
    return 255 if greatest <= 255 else 65535


def _to_8_bits(levels: Array, white: float | None) -> Image:
    """Pillow's own conversion would clip at 255. NaN is black."""
    from PIL import Image

    finite = levels[np.isfinite(levels)]
    black, white = (0.0, white) if white else (float(finite.min()), float(finite.max()))
    shares = np.nan_to_num((levels.astype(np.float64) - black) / (white - black or 1)).clip(0, 1)
    return Image.fromarray((255 * shares).round().astype(np.uint8))


def _on_background(image: Image) -> Image:
    """On white; but a white drawing would vanish there, and goes on black."""
    from PIL import Image

    image = image.convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(shown).min() == 255 and np.ptp(np.asarray(image)[..., 3]):
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return shown


def _usual_dims(images: list[Path]) -> Dims:
    """The commonest upright size, with three channels if any image has colour."""
    from PIL import ExifTags, Image

    sizes, channels = Counter[tuple[int, int]](), 1
    for path in images[:: max(1, len(images) // _SAMPLED)]:
        with _opened(path) as image:
            width, height = image.size
            # Pillow gives a TIFF's size upright already.
            orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
            sizes[(width, height) if orientation in _SIDEWAYS else (height, width)] += 1
            channels = channels if Image.getmodebase(image.mode) == "L" else 3
    [(size, _)] = sizes.most_common(1)
    return *size, channels


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    try:
        # Given a name, Pillow 11 maps an uncompressed TIFF, and garbles one that lies sideways.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except UnidentifiedImageError as error:
        raise DataError(f"{path} cannot be read as an image. Remove it.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}. Remove it.") from error
