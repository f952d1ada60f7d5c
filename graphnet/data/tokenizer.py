"""The tokenizer that a model holds: one of Hugging Face's, given or learned from training text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from graphnet.data.arrays import Array
from graphnet.errors import DataError, GraphnetError
from graphnet.ir.ragged import Ragged
from graphnet.plugin import Options

Text = str | tuple[str, str]

_PAD, _START, _SEPARATOR = _SPECIAL_TOKENS = "[PAD]", "[CLS]", "[SEP]"
_FEWEST_TOKENS = 256 + len(_SPECIAL_TOKENS)  # Each byte is a token, so no text is unknown.
_MOST_TOKENS = 16_000
_LIMIT = 2**22  # of ids. The library reserves room for each, and aborts the process if it cannot.
_LEAST_COUNT = 5  # A rarer piece would get too few updates to mean anything.
_NO_LIMIT = 2**30  # transformers gives a larger length for a model that has none
# Texts are tokenized so many at a time, since the library's result is far larger than the ids.
_CHUNK = 4096


class Tokens(NamedTuple):
    ids: Ragged
    type_ids: Ragged  # which text of a pair each token is from, as the tokenizer numbers them
    is_cut: Array  # for each row


class Padding(NamedTuple):
    id: int
    type_id: int = 0
    is_left: bool = False


class Tokenizer(Options):
    """A tokenizer's definition, which is saved with the model. The library loads on first use."""

    definition: str = Field(repr=False)  # the text of a tokenizer.json
    is_learned: bool = False  # from the model's own training rows

    @classmethod
    def of(cls, given: Any) -> Self:
        """Takes a tokenizer.json or its folder, or a tokenizer of tokenizers or transformers."""
        if not isinstance(given, str | PathLike):
            given = _backend_of(given) if hasattr(given, "backend_tokenizer") else given
            if not isinstance(given, _library().Tokenizer):
                raise DataError(
                    "tokenizer must be the path of a tokenizer.json, a tokenizers.Tokenizer or a "
                    f"fast tokenizer of transformers, not a {type(given).__name__}."
                )
            return cls(definition=_written(given, "the tokenizer"))
        path = Path(given, "tokenizer.json") if Path(given).is_dir() else Path(given)
        try:
            definition = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}.") from error
        return cls(definition=_written(_parsed(definition, str(path)), str(path)))

    @classmethod
    def learned_from(cls, texts: Iterable[str], most_tokens: int | None = None) -> Self:
        """Trains byte-level BPE on lower case, with each digit apart. It is deterministic."""
        if most_tokens is not None and most_tokens < _FEWEST_TOKENS:
            raise DataError(
                f"a learned vocabulary has {_FEWEST_TOKENS} tokens or more, but the embedding "
                f'holds {most_tokens}. Write "vocabulary": "auto", or give a tokenizer.'
            )
        library = _library()
        cleaners, splitters = library.normalizers, library.pre_tokenizers
        tokenizer = library.Tokenizer(library.models.BPE())
        spaces = cleaners.Replace(library.Regex(r"\s+"), " ")
        tokenizer.normalizer = cleaners.Sequence(
            [cleaners.NFKC(), cleaners.Lowercase(), spaces, cleaners.Strip(), cleaners.Prepend(" ")]
        )
        tokenizer.pre_tokenizer = splitters.Sequence(
            [splitters.Digits(individual_digits=True), splitters.ByteLevel(add_prefix_space=False)]
        )
        tokenizer.decoder = library.decoders.ByteLevel()
        tokenizer.post_processor = library.processors.TemplateProcessing(
            single=f"{_START} $A",
            pair=f"{_START} $A {_SEPARATOR}:1 $B:1",
            special_tokens=[(each, _SPECIAL_TOKENS.index(each)) for each in (_START, _SEPARATOR)],
        )
        trainer = library.trainers.BpeTrainer(
            vocab_size=min(most_tokens or _MOST_TOKENS, _LIMIT),
            min_frequency=_LEAST_COUNT,
            special_tokens=list(_SPECIAL_TOKENS),
            initial_alphabet=splitters.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(definition=tokenizer.to_str(), is_learned=True)

    def is_same_as(self, other: "Tokenizer") -> bool:
        """Whether the two give the same ids, however they pad and cut."""
        settings = {"padding": None, "truncation": None}
        return bool(
            json.loads(self.definition) | settings == json.loads(other.definition) | settings
        )

    def opened(self) -> Any:
        """A new `tokenizers.Tokenizer`, as it was given."""
        return _parsed(self.definition, "the model's tokenizer")

    @property
    def size(self) -> int:
        """One more than the greatest id."""
        return _size(self.opened())

    @property
    def special_ids(self) -> list[int]:
        """The ids of padding and of marks such as [CLS], which stand for no text."""
        opened = self.opened()
        opened.no_padding()
        marks = [n for n, token in opened.get_added_tokens_decoder().items() if token.special]
        with _refusing("the tokenizer cannot take an empty text"):
            return [*marks, *opened.encode("").ids]

    def spellings(self, ids: Sequence[int]) -> list[str]:
        """Each token as text. If two look alike, the later has the vocabulary's spelling."""
        opened, found = self.opened(), dict[str, None]()
        for number in ids:
            text = opened.decode([number]).strip()
            if not text or text in found:
                text = opened.id_to_token(number)
            found[f"{text} ({number})" if not text or text in found else text] = None
        return list(found)

    def padding(self, most_tokens: int | None) -> Padding:
        """How the tokenizer pads a row to a fixed length."""
        return _prepared(self, most_tokens)[1]

    def tokens(self, texts: Sequence[Text], most_tokens: int | None) -> Tokens:
        """Tokenizes without padding. With no `most_tokens`, only the tokenizer's own limit cuts."""
        tokenizer, _ = _prepared(self, most_tokens)
        ids, type_ids, lengths, is_cut = [], [], [], []
        for start in range(0, len(texts), _CHUNK):
            with _refusing("the tokenizer cannot take this text"):
                rows = tokenizer.encode_batch_fast(texts[start : start + _CHUNK])
                ids.append(_joined(row.ids for row in rows))
                type_ids.append(_joined(row.type_ids for row in rows))
            lengths += [len(row) for row in rows]
            is_cut += [bool(row.overflowing) for row in rows]
        rows = Ragged(np.concatenate(ids), np.array(lengths, np.int64))
        return Tokens(rows, rows.with_values(np.concatenate(type_ids)), np.array(is_cut))


def _joined(rows: Iterable[list[int]]) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.int32)


def _backend_of(wrapper: Any) -> Any:
    """A copy of the tokenizer inside one of transformers, with the wrapper's own settings.

    The inner one only remembers how the wrapper's last call padded and cut its text.
    """
    backend = _parsed(wrapper.backend_tokenizer.to_str(), "the tokenizer")
    backend.no_padding()
    backend.no_truncation()
    if wrapper.pad_token_id is not None:
        backend.enable_padding(
            direction=wrapper.padding_side,
            pad_id=wrapper.pad_token_id,
            pad_type_id=wrapper.pad_token_type_id,
            pad_token=wrapper.pad_token,
        )
    if wrapper.model_max_length < _NO_LIMIT or wrapper.truncation_side == "left":
        limit = min(wrapper.model_max_length, _NO_LIMIT)
        backend.enable_truncation(limit, direction=wrapper.truncation_side)
    return backend


@lru_cache(8)
def _prepared(tokenizer: Tokenizer, most_tokens: int | None) -> tuple[Any, Padding]:
    """The library's tokenizer, set to cut and never to pad. Threads may share it."""
    opened = tokenizer.opened()
    if stated := opened.padding:
        padding = Padding(stated["pad_id"], stated["pad_type_id"], stated["direction"] == "left")
    else:
        usual = (opened.token_to_id(token) for token in (_PAD, "<pad>"))
        padding = Padding(next((number for number in usual if number is not None), 0))
    opened.no_padding()
    truncation = opened.truncation or {}
    if limit := most_tokens or truncation.get("max_length"):
        with _refusing(f"the tokenizer cannot cut text to {limit:,} tokens"):
            opened.enable_truncation(limit, direction=truncation.get("direction", "right"))
    return opened, padding


def _parsed(definition: str, what: str) -> Any:
    parse = _library().Tokenizer.from_str
    with _refusing(f"{what} is not a tokenizer.json of Hugging Face"):
        return parse(definition)


def _size(opened: Any) -> int:
    return int(max(opened.get_vocab().values(), default=0)) + 1


def _written(opened: Any, what: str) -> str:
    if (size := _size(opened)) > _LIMIT:
        raise DataError(f"{what} has ids up to {size - 1:,}, but the limit is {_LIMIT:,} tokens.")
    return str(opened.to_str())


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """The library raises plain `Exception`, and for a panic a class that cannot be imported."""
    try:
        yield
    except BaseException as error:
        if not (isinstance(error, Exception) or type(error).__module__ == "pyo3_runtime"):
            raise
        raise DataError(f"{what}: {error}.") from error


def _library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise GraphnetError("text needs an extra: pip install 'graphnet-compiler[text]'") from None
    return tokenizers
