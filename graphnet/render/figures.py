"""The style that all charts share, and the writing of a chart to a file."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphnet.plugin import Chart
from graphnet.render.files import format_of, write_picture
from graphnet.render.labels import FAINT_INK, INK
from graphnet.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0b62a4", "#e08a00", "#7d8590", "#009e73", "#cc79a7")  # safe for colour-blind eyes

_LONGEST_NAME = 32
_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.edgecolor": FAINT_INK,
    "axes.labelcolor": INK,
    "axes.titlelocation": "left",
    "figure.constrained_layout.wspace": 0.06,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3.
    "svg.fonttype": "none",  # Text stays text, in whatever script.
    "text.color": INK,
    "text.parse_math": False,  # A user's name may hold dollar signs.
    **dict.fromkeys(["xtick.color", "ytick.color"], FAINT_INK),
    **dict.fromkeys(["xtick.labelcolor", "ytick.labelcolor"], INK),
}


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """Yields an empty figure of this size in inches, with graphnet's style in force."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        yield Figure((width, height), layout="constrained")


def write_figure(figure: Figure, path: Path) -> None:
    write_picture(path, _encoded(figure, format_of(path, Chart.formats)))


def figure_svg(figure: Figure) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer has fonts of its own.
        return _encoded(figure, "svg").decode()


def brief(name: object, most: int = _LONGEST_NAME) -> str:
    """A name as printable text of at most `most` characters."""
    text = printable(str(name))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _encoded(figure: Figure, suffix: str) -> bytes:
    from matplotlib import rc_context

    content = BytesIO()
    with rc_context(_STYLE):
        figure.savefig(content, format=suffix, dpi=200)
    return content.getvalue()
