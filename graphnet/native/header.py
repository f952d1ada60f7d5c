"""The C header of a library. Users' text reaches it only as identifiers or in escaped strings."""

from collections.abc import Iterable, Iterator

from graphnet.files import SIGNATURE
from graphnet.ir import Size
from graphnet.native.platforms import Platform
from graphnet.native.signature import Parameter, Signature, Status

_C_TYPES = {
    "float32": "float *",
    "float64": "double *",
    "int64": "int64_t *",
    "object": "char *const *",
}
_MEANINGS = {
    Status.OK: "The outputs are written.",
    Status.BAD_SIZE: "rows is negative, or a named size does not suit the model.",
    Status.BAD_INDEX: "An index, given or computed, is out of range.",
    Status.BAD_VALUE: "A value does not fit its input, or is missing with nothing to fill it.",
    Status.NULL_POINTER: "An array or the workspace is NULL.",
    Status.UNSUPPORTED_PROCESSOR: "This processor lacks instructions that the library uses.",
}
# The bytes that a C string holds as they are. Two question marks may start a trigraph.
_PLAIN = frozenset(range(32, 127)) - set(b'"\\?')

_HEADER = """\
/* {signature}, for {platform}. */
#ifndef GRAPHNET_{name}_H
#define GRAPHNET_{name}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* What {name}_predict returns. */
enum {{
{statuses}
}};

{constants}

/* The workspace for calls with at most these rows and sizes; 0 if one is out of range.
   It needs no alignment and no clearing. Calls with different workspaces may run at once. */
size_t {name}_workspace_bytes({counts});

/* Every array is contiguous, with its last axis varying fastest. */
int {name}_predict(
{parameters}
    void *workspace);

#ifdef __cplusplus
}}
#endif

#endif
"""


def header_text(signature: Signature, platform: Platform) -> str:
    name, counts = signature.name, ["rows", *(size.identifier for size in signature.sizes)]
    statuses = (f"    {name}_{x.name} = {x.value}, /* {_MEANINGS[x]} */" for x in Status)
    return _HEADER.format(
        signature=SIGNATURE,
        platform=platform,
        name=name,
        statuses="\n".join(statuses),
        constants="\n".join(_constants(signature)),
        counts=", ".join(f"int64_t {count}" for count in counts),
        parameters="\n".join(f"    {line}" for line in _parameters(signature)),
    )


def _parameters(signature: Signature) -> Iterator[str]:
    sizes = {size.name: Size.named(size.identifier) for size in signature.sizes}

    def array(x: Parameter) -> str:
        dims = (size.evaluate(sizes) if isinstance(size, Size) else size for size in x.dims)
        shape = "".join(f"[{size}]" for size in ("rows", *dims))
        meaning = x.meaning and f": {x.meaning}"
        return f"{_C_TYPES[x.dtype.name]}{x.identifier}, /* {shape}{meaning} */"

    yield from (f"const {array(x)}" for x in signature.inputs)
    yield from map(array, signature.outputs)
    yield "int64_t rows,"
    for size in signature.sizes:
        span = f"must be {size.least}" if size.is_fixed else f"from 1 to {size.greatest}"
        yield f"int64_t {size.identifier}, /* {span} */"


def _constants(signature: Signature) -> Iterator[str]:
    name = signature.name
    yield "/* The model's names for the parameters, in their order, and its classes. */"
    inputs = "columns" if signature.columns else "inputs"
    yield _strings(f"{name}_{inputs}", (x.name for x in signature.inputs))
    if series := signature.encoding.series:
        yield _strings(f"{name}_columns", series.names)
    yield _strings(f"{name}_outputs", (x.name for x in signature.outputs))
    for output in signature.outputs:
        if classes := signature.classes.get(output.name):
            owner = f"_{output.identifier}" * (len(signature.outputs) > 1)
            yield _strings(f"{name}{owner}_classes", map(str, classes))


def _strings(identifier: str, texts: Iterable[str]) -> str:
    lines = [f'    "{"".join(map(_escaped, x.encode(errors="replace")))}",\n' for x in texts]
    return f"static const char *const {identifier}[{len(lines)}] = {{\n{''.join(lines)}}};"


def _escaped(byte: int) -> str:
    return chr(byte) if byte in _PLAIN else f"\\{byte:03o}"
