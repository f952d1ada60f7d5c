"""The table of integers and addresses that generated code gets as its arguments."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from graphnet.schedule.memory import Block
from graphnet.schedule.plan import Address, PerThread


class ArgumentTable:
    """Resolves the calls' arguments to numbers. `values` has a row of them for each thread."""

    def __init__(
        self,
        arguments: Sequence[int | Address | PerThread],
        address_of: Callable[[Block], int],
        threads: int = 1,
    ):
        self.values = np.zeros((threads, len(arguments)), np.int64)
        self.strides = np.zeros(len(arguments), np.int64)  # what each iteration of a scan adds
        self._addresses: dict[Block, int] = {}
        self._uses: defaultdict[Block, list[tuple[int, int]]] = defaultdict(list)  # column, offset

        def resolved(address: Address) -> int:
            if address.block not in self._addresses:
                self._addresses[address.block] = address_of(address.block)
            return self._addresses[address.block] + address.offset

        for column, argument in enumerate(arguments):
            if isinstance(argument, PerThread):
                self.values[:, column] = list(map(resolved, argument.addresses))
            elif isinstance(argument, Address):
                self.values[:, column] = resolved(argument)
                self.strides[column] = argument.stride
                self._uses[argument.block].append((column, argument.offset))
            else:
                self.values[:, column] = argument

    def move(self, block: Block, address: int) -> None:
        """Points the arguments that refer to an input or a data set to another address."""
        if address != self._addresses.get(block, address):
            self._addresses[block] = -1  # If Ctrl-C cuts the move short, it is then made again.
            for column, offset in self._uses[block]:
                self.values[:, column] = address + offset
            self._addresses[block] = address
