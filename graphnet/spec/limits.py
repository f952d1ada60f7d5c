"""How large a spec may be. Each check is cheap, and comes before the work that it spares."""

from graphnet.errors import SpecError

MAX_NODES = 50_000
MAX_BULK = 2**26  # bytes; with this, a spec always fits in the header of a model file
MAX_DEPTH = 64

TOO_MANY_NODES = f"this makes over {MAX_NODES:,} nodes, which is the limit."

_BULK_OF_BRACKETS = 64  # about what a list or an object takes in memory


def bulk(text: bytes) -> int:
    """The size of JSON text, by which it is judged before it is parsed."""
    return len(text) + _BULK_OF_BRACKETS * (text.count(b"[") + text.count(b"{"))


def too_bulky(what: str, most: int = MAX_BULK) -> str:
    return (
        f"{what} is over the limit of {most // 2**20} MiB, in which each list or object counts "
        f"as {_BULK_OF_BRACKETS} bytes. Give large arrays to set_weights or set_masks."
    )


def require_modest(value: object, what: str, most: int = MAX_BULK) -> None:
    """Python's lists can hold themselves, or one another many times, so this goes by levels."""
    items, least_bulk = [value], 0
    for _ in range(MAX_DEPTH + 1):
        holders = [item for item in items if isinstance(item, (dict, list, tuple))]
        least_bulk += sum(len(item) for item in items if isinstance(item, str))
        least_bulk += sum(_BULK_OF_BRACKETS + 2 * len(holder) for holder in holders)
        if least_bulk > most:
            raise SpecError(too_bulky(what, most))
        if any(type(item) is int and item.bit_length() > 64 for item in items):
            raise SpecError(f"{what} holds a whole number of over 64 bits, which is the limit.")
        if not holders:
            return
        items = []
        for holder in holders:
            items += holder
            if isinstance(holder, dict):
                _require_text_keys(holder)
                items += holder.values()
    raise SpecError(f"{what} is nested over {MAX_DEPTH} deep, which is the limit.")


def _require_text_keys(keys: dict[object, object]) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise SpecError(f"the keys of an object must be text, not {key!r:.40}.")
