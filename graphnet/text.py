"""Plain-text tables, and the pieces of text that go in them."""

from collections.abc import Collection, Iterable, Mapping, Sequence


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> str:
    """A table as aligned text. `right` names the columns of numbers. Empty ones are left out."""
    columns = [
        _padded(list(map(printable, [name, *cells])), name in right)
        for name, *cells in zip(header, *rows, strict=True)
        if any(cells)
    ]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def format_records(rows: Sequence[Mapping[str, object]]) -> str:
    """Dicts as a table, with a column for each key."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return format_table(columns, ([cell_text(row.get(key)) for key in columns] for row in rows))


def cell_text(value: object) -> str:
    """A value as a table shows it: briefly, and with "-" for None."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}" if value > 9999 else str(value)
        case float():
            return f"{value:.4g}"
        case list():
            return ", ".join(map(cell_text, value))
        case dict():
            return ", ".join(f"{key} {cell_text(entry)}" for key, entry in value.items())
    return str(value)


def metric_text(name: str, value: float | None) -> str:
    """A metric's value as text, with accuracies in percent."""
    return f"{value:.2%}" if value is not None and name.endswith("accuracy") else cell_text(value)


def is_main_metric(name: str) -> bool:
    """Whether a metric, of whichever output, is among the few shown where room is short."""
    is_balanced = name.endswith("balanced_accuracy")
    return (
        name.split("_")[-1] in ("loss", "accuracy", "auc", "f1", "rmse", "r2") and not is_balanced
    )


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot break a line, a terminal or XML."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(items: Sequence[object], most: int = 4) -> str:
    """The items joined by commas, with "…" in place of all but the first and last few."""
    return ", ".join(
        map(str, items if len(items) <= most else [*items[: most - 2], "…", items[-1]])
    )


def _padded(cells: list[str], right: bool) -> list[str]:
    from rich.cells import cell_len

    lengths = list(map(cell_len, cells))
    width = max(lengths)
    gaps = (" " * (width - length) for length in lengths)
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)]
