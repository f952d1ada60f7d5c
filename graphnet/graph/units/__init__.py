"""Which units of a graph can be removed, and what goes with each."""

from graphnet.graph.units.readers import Reader
from graphnet.graph.units.unit_map import UnitMap

__all__ = ["Reader", "UnitMap"]
