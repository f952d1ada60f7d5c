"""The structs that the host and the kernels share in device memory. Each field has eight bytes."""

from typing import Any

import numpy as np

from graphnet.ir.runtime_params import RUNTIME_PARAMS

# The bytes of the Plan's STEP_RECORD, with the parameters as one field that a task can copy.
_STEP = np.dtype([("params", RUNTIME_PARAMS), ("start", np.int64), ("loss", np.float64)])

# A CUDA graph fixes its kernels' arguments, so all that changes from step to step is in here.
STATE = np.dtype(
    [
        ("params", RUNTIME_PARAMS),
        ("halted", np.int64),  # set by the guard, after which no kernel writes to an array
        ("made", np.int64),  # the steps that the guard has let through
        ("steps", np.int64),  # the address of the steps' records, or 0 for a lone step
    ]
)

_STRUCTS: dict[np.dtype[Any], str] = {
    RUNTIME_PARAMS: "RuntimeParams",
    _STEP: "Step",
    STATE: "State",
}
_NUMBERS = {"b1": "bool", "f4": "float", "f8": "double"}
_NUMBERS |= {"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long"}
_NUMBERS |= {"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned"}


def c_type(dtype: np.dtype[Any]) -> str | None:
    """The name of a type in CUDA C, or None for one that kernels do not read."""
    return _STRUCTS.get(dtype) or _NUMBERS.get(dtype.str[1:])


def structs() -> list[str]:
    def fields(record: np.dtype[np.void]) -> str:
        return "".join(f"  {c_type(record[name])} {name};\n" for name in record.names or ())

    return [f"struct {name} {{\n{fields(record)}}};" for record, name in _STRUCTS.items()]
