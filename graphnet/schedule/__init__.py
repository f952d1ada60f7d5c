"""From a program to kernels in order: fusion, storage, loop nests and the memory plan."""

from graphnet.schedule.build import build_schedule
from graphnet.schedule.kernel import Kernel, Phase
from graphnet.schedule.schedule import Schedule

__all__ = ["Kernel", "Phase", "Schedule", "build_schedule"]
