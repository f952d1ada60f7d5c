"""Stands in for CuPy's arrays. Like those, they never turn into NumPy's, nor mix with them."""

from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.cuda.emulation.machine import (
    Allocation,
    get_current_stream,
    machine,
    refuse_in_capture,
    wait,
)

# CuPy has each of these, with NumPy's meaning. Add a name only after checking that.
FUNCTIONS = """abs add arange argmax ascontiguousarray atleast_1d broadcast_to clip concatenate
cos cumsum divide einsum equal exp expm1 floor full isfinite isin less less_equal log log1p
logical_and logical_or maximum moveaxis multiply nan_to_num ones power rint shape sin sort sqrt
subtract tanh unravel_index where zeros""".split()  # noqa: SIM905
TYPES = "float32 float64 iinfo int64 uint16 uint32".split()  # noqa: SIM905
_METHODS = "all any argmax argmin astype copy max min ravel reshape sum transpose view".split()  # noqa: SIM905
_PROPERTIES = "dtype flags itemsize nbytes ndim shape size strides".split()  # noqa: SIM905


class ndarray(NDArrayOperatorsMixin):
    __hash__ = None

    def __init__(self, values, allocation):
        self._values, self._allocation = values, allocation

    def __getattr__(self, name):
        if name in _PROPERTIES:
            return getattr(self._values, name)
        if name in _METHODS:
            return lambda *args, **options: _apply(
                getattr(np.ndarray, name), self, *args, **options
            )
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _apply(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function, types, args, options):
        is_known = function.__name__ in FUNCTIONS
        return _apply(function, *args, **options) if is_known else NotImplemented

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        return self

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return _wrapped(self._values[_index(index)], [self])

    def __setitem__(self, index, values):
        refuse_in_capture("an array operation")
        if isinstance(values, np.ndarray) and values.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self._values[_index(index)] = _unwrapped(values)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __str__(self):
        return str(self.get())

    def tolist(self):
        return self.get().tolist()

    def get(self):
        wait()
        machine.counts["bytes to the host"] += self.nbytes
        return self._values.copy()

    def set(self, values):
        refuse_in_capture("a copy from the host")
        if not isinstance(values, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if values.dtype != self.dtype:
            raise TypeError(f"{values.dtype} array cannot be set to {self.dtype} array")
        if values.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {values.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        machine.counts["bytes to the device"] += self.nbytes
        self._values[...] = values

    def fill(self, value):
        values = self._values
        get_current_stream().queue(lambda: values.fill(value))


def empty(shape, dtype=float):
    dtype = np.dtype(dtype)
    if dtype.char not in "?bhilqBHILQefdFD" or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    allocation = Allocation(int(np.prod(shape)) * dtype.itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape), allocation)


def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray):
        return _apply(np.asarray, values, dtype, order)
    values = np.asarray(values, dtype)
    array = empty(values.shape, values.dtype.newbyteorder("="))
    array.set(values.astype(array.dtype))
    return array


def from_dlpack(exporter):
    array = exporter.__dlpack__(stream=get_current_stream().ptr or 1)
    return ndarray(array._values, array._allocation)


class Function:
    """One of NumPy's functions, for device arrays alone."""

    def __init__(self, name):
        self._function = getattr(np, name)

    def __call__(self, *args, **options):
        return _apply(self._function, *args, **options)

    def at(self, *args):
        return _apply(self._function.at, *args)


def _apply(function, *args, **options):
    refuse_in_capture("an array operation")
    options = {name: _unwrapped(value) for name, value in options.items()}
    result = function(*_unwrapped(args), **options)
    return _wrapped(result, [x for x in args if isinstance(x, ndarray)])


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrapped, value))
    return value._values if isinstance(value, ndarray) else value


def _index(index):
    """An index alone may be on the host."""
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    return index._values if isinstance(index, ndarray) else index


def _wrapped(result, operands):
    """A view shares its operand's allocation. Even a single number stays on the device."""
    if isinstance(result, tuple):
        return tuple(_wrapped(part, operands) for part in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for operand in operands:
        if result.base is operand._allocation.bytes.base:
            return ndarray(result, operand._allocation)
    array = empty(result.shape, result.dtype)
    array._values[...] = result
    return array
