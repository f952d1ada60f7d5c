"""The public names. `__init__.py` reads this file, and imports each on first use."""

from . import (
    math as math,
    ops as ops,
    optimizers as optimizers,
    templates as templates,
    testing as testing,
    timing as timing,
)
from .data import (
    Dataset as Dataset,
    Encoding as Encoding,
    Source as Source,
    Split as Split,
    Table as Table,
)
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
from .graph import Graph as Graph
from .graph.units import Reader as Reader, UnitMap as UnitMap
from .ir import ROWS as ROWS, Tensor as Tensor
from .model import (
    Checkpoints as Checkpoints,
    Comparison as Comparison,
    Examples as Examples,
    Model as Model,
    compare as compare,
    compile as compile,
    from_onnx as from_onnx,
    from_torch as from_torch,
    is_model_file as is_model_file,
    load as load,
    profile as profile,
)
from .model.checkpoints import RunStatus as RunStatus
from .model.inspection.kronecker import KroneckerFactors as KroneckerFactors
from .model.inspection.moments import InputMoments as InputMoments
from .model.pictures import plot as plot, render as render
from .model.summary import emit as emit, summary as summary
from .moments import Moments as Moments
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
    Plugin as Plugin,
    UpdateContext as UpdateContext,
    View as View,
    blamed_on as blamed_on,
    load_plugins as load_plugins,
    lookup as lookup,
    register as register,
    registered as registered,
)
from .report import (
    gradient_recorder as gradient_recorder,
    write_pass_report as write_pass_report,
    write_report as write_report,
)
from .runtime import Backend as Backend
from .runtime.mpi import launched_ranks as launched_ranks
from .runtime.ranks import Ranks as Ranks
from .schedule.work import Work as Work
from .spec import (
    Block as Block,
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
    json_schema as json_schema,
    load_spec as load_spec,
)
from .spec.auto import auto_keys as auto_keys
from .spec.builder import Builder as Builder
from .state.answers import Answer as Answer
from .state.heads import Head as Head
from .state.report import Report as Report
from .state.training_data import open_data as open_data
from .templates import template as template
from .train.callbacks import Callback as Callback, CsvLog as CsvLog, Every as Every
from .train.evaluation import Metrics as Metrics
from .train.history import History as History
from .train.train_state import TrainState as TrainState
