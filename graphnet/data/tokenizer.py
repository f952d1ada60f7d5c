"""The tokenizer that a model holds: one of Hugging Face's, given or learned from training text."""

from collections.abc import Iterable, Sequence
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
_LEAST_COUNT = 5  # A rarer piece would get too few updates to mean anything.
_CHUNK = 4096  # texts. The library's record of each is many times as large as its ids.


class Tokens(NamedTuple):
    ids: Ragged
    type_ids: Ragged  # which text of a pair each token is from, as the tokenizer numbers them
    is_cut: Array  # for each row


class Tokenizer(Options):
    """Plain data, saved with the model. The library is imported only when there is text."""

    definition: str = Field(repr=False)  # the text of a tokenizer.json
    is_learned: bool = False  # from the model's own training rows

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a tokenizer.json or its folder, or a tokenizer of tokenizers or transformers."""
        if not isinstance(given, str | PathLike):
            given = getattr(given, "backend_tokenizer", given)
            if not isinstance(given, _library().Tokenizer):
                raise DataError(
                    "tokenizer must be the path of a tokenizer.json, a tokenizers.Tokenizer or a "
                    f"fast tokenizer of transformers, not a {type(given).__name__}."
                )
            return cls(definition=given.to_str())
        path = Path(given, "tokenizer.json") if Path(given).is_dir() else Path(given)
        try:
            definition = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}.") from error
        return cls(definition=_parsed(definition, str(path)).to_str())

    @classmethod
    def learned_from(cls, texts: Iterable[str], most_tokens: int | None = None) -> Self:
        """Byte-level BPE on lower case, with each digit apart. It is the same on every run."""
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
            vocab_size=most_tokens or _MOST_TOKENS,
            min_frequency=_LEAST_COUNT,
            special_tokens=list(_SPECIAL_TOKENS),
            initial_alphabet=splitters.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(definition=tokenizer.to_str(), is_learned=True)

    def opened(self) -> Any:
        """A new `tokenizers.Tokenizer`, as it was given."""
        return _parsed(self.definition, "the model's tokenizer")

    @property
    def size(self) -> int:
        """One more than the greatest id."""
        return int(max(self.opened().get_vocab().values(), default=0)) + 1

    def pad_id(self, most_tokens: int | None) -> int:
        return _prepared(self, most_tokens)[1]

    def tokens(self, texts: Sequence[Text], most_tokens: int | None) -> Tokens:
        """Unpadded rows. With no `most_tokens`, text is cut only if the tokenizer says so."""
        tokenizer, _ = _prepared(self, most_tokens)
        ids, type_ids, lengths, is_cut = [], [], [], []
        for start in range(0, len(texts), _CHUNK):
            try:
                rows = tokenizer.encode_batch_fast(texts[start : start + _CHUNK])
            except Exception as error:  # The library has no class of its own for errors.
                raise DataError(f"the tokenizer cannot take this text: {error}") from error
            ids.append(_joined(row.ids for row in rows))
            type_ids.append(_joined(row.type_ids for row in rows))
            lengths += [len(row) for row in rows]
            is_cut += [bool(row.overflowing) for row in rows]
        rows = Ragged(np.concatenate(ids), np.array(lengths, np.int64))
        return Tokens(rows, rows.with_values(np.concatenate(type_ids)), np.array(is_cut))


def _joined(rows: Iterable[list[int]]) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.int32)


@lru_cache(8)
def _prepared(tokenizer: Tokenizer, most_tokens: int | None) -> tuple[Any, int]:
    """The library's tokenizer, which nothing changes later, so threads share it; and its pad id."""
    opened = tokenizer.opened()
    usual = (opened.token_to_id(token) for token in (_PAD, "<pad>"))
    pad_id = opened.padding["pad_id"] if opened.padding else next(filter(None, usual), 0)
    opened.no_padding()
    if limit := most_tokens or (opened.truncation or {}).get("max_length"):
        opened.enable_truncation(
            limit, direction=(opened.truncation or {}).get("direction", "right")
        )
    return opened, pad_id


def _parsed(definition: str, what: str) -> Any:
    parse = _library().Tokenizer.from_str
    try:
        return parse(definition)
    except Exception as error:  # The library has no class of its own for errors.
        raise DataError(f"{what} is not a tokenizer.json of Hugging Face: {error}.") from error


def _library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise GraphnetError("text needs an extra: pip install 'graphnet-compiler[text]'") from None
    return tokenizers
