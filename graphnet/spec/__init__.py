"""A spec as pydantic models: reading it, checking it and writing it."""

from graphnet.spec.loading import SpecLike, load_spec, parse_spec
from graphnet.spec.nodes import Block, Input, Node
from graphnet.spec.problems import InvalidSpec, Problem
from graphnet.spec.schema import json_schema
from graphnet.spec.spec import DataSpec, LossSpec, PassSpec, Spec
from graphnet.spec.train import EarlyStopping, LrSchedule, OptimizerSpec, Settle, Stall, Train

__all__ = [
    "Block",
    "DataSpec",
    "EarlyStopping",
    "Input",
    "InvalidSpec",
    "LossSpec",
    "LrSchedule",
    "Node",
    "OptimizerSpec",
    "PassSpec",
    "Problem",
    "Settle",
    "Spec",
    "SpecLike",
    "Stall",
    "Train",
    "json_schema",
    "load_spec",
    "parse_spec",
]
