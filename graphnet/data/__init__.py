"""Turns what users have (arrays, tables, images) into checked arrays that suit a graph."""

from graphnet.data.dataset import Dataset, Split
from graphnet.data.encoding import Encoding, Label
from graphnet.data.intake import Intake
from graphnet.data.learning import Lesson
from graphnet.data.sources import Opener, Source
from graphnet.data.tables import Table

__all__ = ["Dataset", "Encoding", "Intake", "Label", "Lesson", "Opener", "Source", "Split", "Table"]
