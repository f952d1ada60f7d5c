"""What processes that share a batch's rows compute together."""

from math import prod

from graphnet.ir.primitive import Kind, define

# The operands, which have no rows, laid end to end and then combined over all ranks by "sum" or
# "max". It is added after differentiation, and only a backend knows the ranks.
define("all_reduce", Kind.HOST, shape=lambda *dims, combine: (sum(map(prod, dims)),))
