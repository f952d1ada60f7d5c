"""Reads a folder of images, with one subfolder for each class, as a viewer shows them."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array
from graphnet.data.idx import Part
from graphnet.errors import DataError
from graphnet.ir import Dims, is_named

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
PRETRAINED_SIDE, PRETRAINED_CROP = 224, 224 / 256  # as ImageNet's models are evaluated
# A JPEG is decoded at this multiple of its final size, so that resampling still smooths it.
_DRAFT_MARGIN = 2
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
    """The folder that holds the classes, and its image files in order, if it has any."""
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


def channel_axis(dims: Dims) -> int | None:
    """The axis of channels, 0 or 2, if a row of this shape can be an image. Else None."""
    axes = (2, 0) if len(dims) == 3 else ()
    return next(
        (axis for axis in axes if not is_named([dims[axis]]) and dims[axis] in _MODES), None
    )


def read_images(
    images: list[Path],
    dims: Dims | None,
    is_raw: bool = False,
    crop: float | None = None,
    side: int | None = None,
) -> Array:
    """Reads images as rows of pixels from 0 to 255.

    The rows have the shape `dims`, or by default that of most images, with channels last. `is_raw`
    is `Encoding.raw_pixels`, and `crop` and `side` are `data.crop` and `data.image_size`.
    """
    from PIL import ImageOps

    if dims and len(dims) == 2:
        dims = (*dims, 1)
    dims = dims if dims and len(dims) == 3 else _usual_dims(images)
    if is_named(dims):
        dims = _in_numbers(dims, images, side or (PRETRAINED_SIDE if crop else None))
    is_planar = channel_axis(dims) == 0
    height, width, channels = (*dims[1:], dims[0]) if is_planar else dims
    if channels not in _MODES:
        raise DataError(f"an image has 1, 3 or 4 channels, but the input has {channels}.")
    pixels = storage.allocate((len(images), *dims), np.uint8)
    channels_last = np.moveaxis(pixels, 1, -1) if is_planar else pixels
    resized, stretched = 0, list[Path]()
    for row in chain.from_iterable(range(len(images))[at] for at in storage.chunks(pixels.shape)):
        with _opened(path := images[row]) as stored:
            if crop:  # A JPEG decodes much faster at a fraction of its size.
                stored.draft(None, (round(_DRAFT_MARGIN * max(width, height) / crop),) * 2)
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
            box = _central_box(image.size, (width, height), crop) if crop else None
            image = image.resize((width, height), box=box)
            channels_last[row] = np.asarray(image).reshape(height, width, channels)
    if resized and not crop:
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


def _in_numbers(dims: Dims, images: list[Path], side: int | None) -> Dims:
    """`dims` with `side`, or else the usual size of the images, in place of named sizes."""
    height, width, channels = _usual_dims(images)
    height, width = (side, side) if side else (height, width)
    is_planar = channel_axis(dims) == 0 or not is_named(dims[1:])
    is_planar &= channel_axis(dims) != 2
    usual = (channels, height, width) if is_planar else (height, width, channels)
    values: dict[int, int] = {}  # Two axes may have one name.
    return tuple(
        values.setdefault(size, number) if is_named([size]) else size
        for size, number in zip(dims, usual, strict=True)
    )


def _central_box(
    size: tuple[int, int], wanted: tuple[int, int], share: float
) -> tuple[float, float, float, float]:
    """The central crop of an image, in the proportions of `wanted`.

    It covers `share` of the image, but no fewer pixels than `wanted` if the image has that many.
    """
    fitting = min(size[0] / wanted[0], size[1] / wanted[1])
    scale = max(share * fitting, min(fitting, 1))
    width, height = (min(scale * side, most) for side, most in zip(wanted, size, strict=True))
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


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
    """Scales deep pixels to 8 bits, where Pillow would clip them at 255. NaN becomes black."""
    from PIL import Image

    finite = levels[np.isfinite(levels)]
    black, white = (0.0, white) if white else (float(finite.min()), float(finite.max()))
    shares = np.nan_to_num((levels.astype(np.float64) - black) / (white - black or 1)).clip(0, 1)
    return Image.fromarray((255 * shares).round().astype(np.uint8))


def _on_background(image: Image) -> Image:
    """Puts a transparent image on white, or on black if it is white itself."""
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
