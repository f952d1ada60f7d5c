"""How many weights each round leaves, and how long it then trains."""

from typing import NamedTuple

# Of the retraining, the share that follows the last cut, while the learning rate decays.
_FINAL_SHARE = 0.3


class Round(NamedTuple):
    keep: int
    steps: int


def plan_rounds(present: int, remove: float, rounds: int, steps: int) -> list[Round]:
    """The kept share falls geometrically, and slows toward the end, where cuts hurt most."""
    if not steps:
        rounds = 1
    between = int(steps * (1 - _FINAL_SHARE)) // max(rounds - 1, 1)
    return [
        Round(
            keep=round(present * (1 - remove) ** (1 - (1 - number / rounds) ** 2)),
            steps=between if number < rounds else steps - between * (rounds - 1),
        )
        for number in range(1, rounds + 1)
    ]
