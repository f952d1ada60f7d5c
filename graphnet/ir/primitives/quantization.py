"""The value of an array that is stored in int8."""

from graphnet.ir.primitive import Kind, define

# `levels · scale / input_range`, from those operands, of which the last is optional. The scales
# have the array's rank, and length 1 where they do not vary. The attribute `input` says how a
# product rounds its other factor. `transforms.integer_products` removes it before scheduling.
define("dequantize", Kind.ELEMENTWISE, shape=lambda dims, *_, **__: dims, dtype=lambda *_: "float")
