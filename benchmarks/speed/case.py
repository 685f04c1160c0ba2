"""The definition of a benchmark case, which yields one table row per size."""

from dataclasses import dataclass

from benchmarks.speed.models import Model
from benchmarks.speed.timers import InProcessTimer, PythonPeerTimer, RTimer

SMALL, MEDIUM, LARGE = 1_000, 100_000, 1_000_000


@dataclass(frozen=True)
class Case:
    """`timer` is compared with `peers` at every size, and with `small_peers` at the first only."""

    name: str
    model: Model
    timer: InProcessTimer
    peers: tuple[InProcessTimer | RTimer | PythonPeerTimer, ...]
    small_peers: tuple[InProcessTimer | PythonPeerTimer, ...] = ()
    sizes: tuple[int, ...] = (SMALL, LARGE)
