"""The view of `Model` for the code that it is built on."""

from typing import Any, Protocol, Self

from graphnet.train.trainer import Trainer


class ModelHandle(Protocol):
    """`fit`, passes and checkpoints hand a `Model` to the user's code, and may swap its trainer."""

    _trainer: Trainer

    def __init__(self, trainer: Trainer): ...

    def rebuild(self, graph: Any) -> Self: ...
