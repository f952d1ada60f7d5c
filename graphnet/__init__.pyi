"""The public names. `__init__.py` reads this file, and imports each on first use."""

from . import math as math, ops as ops, optimizers as optimizers, testing as testing
from .data import Dataset as Dataset, Encoding as Encoding
from .errors import (
    BackendError as BackendError,
    DataError as DataError,
    DivergedError as DivergedError,
    GraphnetError as GraphnetError,
    ModelFileError as ModelFileError,
    PluginError as PluginError,
    RanksError as RanksError,
    ShapeError as ShapeError,
    SpecError as SpecError,
)
from .graph import Graph as Graph, Reader as Reader, UnitMap as UnitMap
from .ir import ROWS as ROWS, Tensor as Tensor
from .model import (
    Checkpoints as Checkpoints,
    Comparison as Comparison,
    Examples as Examples,
    History as History,
    Model as Model,
    Report as Report,
    compare as compare,
    compile as compile,
    from_onnx as from_onnx,
    load as load,
    plot as plot,
    profile as profile,
    render as render,
)
from .plugin import (
    Annotation as Annotation,
    ArrayOp as ArrayOp,
    Chart as Chart,
    Command as Command,
    Context as Context,
    Count as Count,
    Criterion as Criterion,
    Initializer as Initializer,
    Loss as Loss,
    Op as Op,
    Optimizer as Optimizer,
    Overlay as Overlay,
    Pass as Pass,
    UpdateContext as UpdateContext,
    View as View,
    blamed_on as blamed_on,
    lookup as lookup,
    register as register,
    registered as registered,
)
from .spec import (
    Block as Block,
    Builder as Builder,
    DataSpec as DataSpec,
    EarlyStopping as EarlyStopping,
    Input as Input,
    LossSpec as LossSpec,
    LrSchedule as LrSchedule,
    Node as Node,
    OptimizerSpec as OptimizerSpec,
    PassSpec as PassSpec,
    Settle as Settle,
    Spec as Spec,
    Stall as Stall,
    Train as Train,
    load_spec as load_spec,
)
from .templates import template as template
