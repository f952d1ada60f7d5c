"""Turns what users have (arrays, .npz, IDX folders, CSV) into checked arrays that suit a graph."""

from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding, Label
from graphnet.data.intake import Intake
from graphnet.data.table import Table

__all__ = ["Dataset", "Encoding", "Intake", "Label", "Table"]
