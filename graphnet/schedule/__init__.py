"""From a program to kernels in order: fusion, storage, loop nests and the memory plan."""

from graphnet.schedule.kernel import Kernel, Phase
from graphnet.schedule.schedule import Schedule, build_schedule

__all__ = ["Kernel", "Phase", "Schedule", "build_schedule"]
