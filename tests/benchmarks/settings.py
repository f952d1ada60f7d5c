"""What the command line chose, for every section to follow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from graphnet.runtime.cpu.peak import peak_rate
from graphnet.system import usable_cores

from .workloads import Workload


@dataclass
class Settings:
    workloads: dict[str, Workload]
    named: list[str]  # the workloads that were asked for, if any
    contenders: list[str]
    rounds: int

    def among(self, contenders: Iterable[str]) -> list[str]:
        return [name for name in contenders if name in self.contenders]

    def chosen(self, usual: Iterable[str]) -> dict[str, Workload]:
        """The workloads that were asked for, or else a section's usual ones."""
        return {name: self.workloads[name] for name in self.named or usual}

    def floor(self, multiply_adds: float) -> float:
        return multiply_adds / self._rate

    @cached_property
    def _rate(self) -> float:
        rate = peak_rate("float32", usable_cores(), laps=2000)
        print(
            f"\nIndependent multiply-adds on all cores ran at {2 * rate / 1e9:.0f} GFLOP/s. A "
            "floor is the time at that rate for the multiply-adds of the direct method, and "
            "graphnet's share of it is the floor over its time."
        )
        return rate
