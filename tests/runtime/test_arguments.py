"""The table of arguments follows the caller's data from run to run."""

import pytest

from graphnet.runtime.arguments import ArgumentTable
from graphnet.schedule.memory import Block, Space
from graphnet.schedule.plan import Address

DATA = Block(Space.DATA, "x")


@pytest.mark.parametrize("address", [1000, 2000, 3000])
def test_a_move_that_is_interrupted_leaves_no_stale_address(address):
    table = ArgumentTable([Address(DATA), 7, Address(DATA, 8)], lambda block: 1000)
    table.values.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        table.move(DATA, 2000)
    table.values.flags.writeable = True
    table.move(DATA, address)
    assert table.values.tolist() == [[address, 7, address + 8]]
