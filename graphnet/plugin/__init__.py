"""What a plugin subclasses, and the registry that finds it. The built-ins use the same."""

from graphnet.errors import blamed_on
from graphnet.plugin.array_op import ArrayOp
from graphnet.plugin.base import Count, Options, Plugin
from graphnet.plugin.context import Context, Declaration, Init, UpdateContext
from graphnet.plugin.kinds import Criterion, Initializer, Loss, Op, Optimizer, Pass
from graphnet.plugin.registry import load_plugins, lookup, register, registered
from graphnet.plugin.user_interface import Annotation, Chart, Command, Overlay, View

__all__ = [
    "Annotation",
    "ArrayOp",
    "Chart",
    "Command",
    "Context",
    "Count",
    "Criterion",
    "Declaration",
    "Init",
    "Initializer",
    "Loss",
    "Op",
    "Optimizer",
    "Options",
    "Overlay",
    "Pass",
    "Plugin",
    "UpdateContext",
    "View",
    "blamed_on",
    "load_plugins",
    "lookup",
    "register",
    "registered",
]
