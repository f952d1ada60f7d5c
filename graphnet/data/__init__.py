"""Turns what users have (arrays, tables, text, images) into checked arrays that suit a graph.

`sources` and `tables` read the data. `fitting` decides once, from the training rows, how to encode
it. The result is an `Encoding`, in which each column has a *rule*: a small saved record that parses
and encodes one cell. `preprocessor` applies the encoding, and gives a `Dataset`.
"""

from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding, Label
from graphnet.data.fitting import fit_encoding, refit_encoding
from graphnet.data.migration import migrate_encoding
from graphnet.data.preprocessor import Preprocessor
from graphnet.data.sources import Source, SourceReader
from graphnet.data.splitting import Split
from graphnet.data.tables import Table
from graphnet.data.targets import class_count
from graphnet.data.tokenizer import Tokenizer

__all__ = [
    "Dataset",
    "Encoding",
    "Label",
    "Preprocessor",
    "Source",
    "SourceReader",
    "Split",
    "Table",
    "Tokenizer",
    "class_count",
    "fit_encoding",
    "migrate_encoding",
    "refit_encoding",
]
