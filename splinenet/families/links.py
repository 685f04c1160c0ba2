"""Link functions, with the derivatives of their inverses."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.errors import require_choice

type Function = Callable[[Any], Any]
type Steps = tuple[tuple[str, float], ...]

_REAL_LINE = (-np.inf, np.inf)


class _Definition(NamedTuple):
    """A link g and its inverse h, which maps `domain` monotonically onto `image`.

    `slope` is h' and `log_slope_derivative` is h'' / h'. Both take the linear predictor and the
    mean. `steps` writes h in the elementwise operations of `splinenet.network.contract.Step`.
    """

    function: Function
    inverse: Function
    slope: Callable[[Any, Any], Any]
    log_slope_derivative: Callable[[Any, Any], Any]
    steps: Steps
    image: tuple[float, float] = (0.0, 1.0)
    domain: tuple[float, float] = _REAL_LINE


_NEGATE, _EXP, _ADD_HALF = ("scale", -1.0), ("exp", 0.0), ("shift", 0.5)
_COMPLEMENT = (_NEGATE, ("shift", 1.0))
_DEFINITIONS = {
    "Identity": _Definition(
        lambda mean: mean, lambda eta: eta, lambda *_: 1.0, lambda *_: 0.0, (), _REAL_LINE
    ),
    "Log": _Definition(np.log, np.exp, lambda _, mean: mean, lambda *_: 1.0, (_EXP,), (0, np.inf)),
    "LogC": _Definition(
        lambda mean: np.log1p(-mean),
        lambda eta: -np.expm1(eta),
        lambda eta, _: -np.exp(eta),
        lambda *_: 1.0,
        (_EXP, *_COMPLEMENT),
        (-np.inf, 1),
    ),
    "Logit": _Definition(
        special.logit,
        lambda eta: 1 / (1 + np.exp(-eta)),
        lambda _, mean: mean * (1 - mean),
        lambda _, mean: 1 - 2 * mean,
        (("sigmoid", 0.0),),
    ),
    "Probit": _Definition(
        special.ndtri,
        special.ndtr,
        lambda eta, _: np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi),
        lambda eta, _: -eta,
        (("scale", math.sqrt(0.5)), ("erf", 0.0), ("scale", 0.5), _ADD_HALF),
    ),
    "Cauchy": _Definition(
        lambda mean: np.tan(np.pi * (mean - 0.5)),
        lambda eta: np.arctan2(1, -eta) / np.pi,
        lambda eta, _: 1 / (np.pi * (1 + eta**2)),
        lambda eta, _: -2 * eta / (1 + eta**2),
        (("arctan", 0.0), ("scale", 1 / math.pi), _ADD_HALF),
    ),
    "CLogLog": _Definition(
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta, _: np.exp(eta - np.exp(eta)),
        lambda eta, _: -np.expm1(eta),
        (_EXP, _NEGATE, _EXP, *_COMPLEMENT),
    ),
    "LogLog": _Definition(
        lambda mean: -np.log(-np.log(mean)),
        lambda eta: np.exp(-np.exp(-eta)),
        lambda eta, _: np.exp(-eta - np.exp(-eta)),
        lambda eta, _: np.expm1(-eta),
        (_NEGATE, _EXP, _NEGATE, _EXP),
    ),
}
_POWERS = {"Sqrt": 0.5, "InversePower": -1.0, "InverseSquared": -2.0}
LINK_NAMES = (*_DEFINITIONS, *_POWERS, "Power")


def _define_power_link(power: float) -> _Definition:
    return _Definition(
        lambda mean: np.power(mean, power),
        lambda eta: np.power(eta, 1 / power),
        lambda eta, _: np.power(eta, 1 / power - 1) / power,
        lambda eta, _: (1 / power - 1) / eta,
        (("power", 1 / power),),
        (0, np.inf),
        (0, np.inf),
    )


@dataclass(frozen=True)
class Link:
    """A link function, named by its statsmodels class. `power` is the exponent of "Power"."""

    name: str
    power: float | None = None

    def __post_init__(self) -> None:
        require_choice("link", self.name, LINK_NAMES)

    def __str__(self) -> str:
        return self.name.lower() + (f" ({self.power:g})" if self.power else "")

    @property
    def _definition(self) -> _Definition:
        return _DEFINITIONS.get(self.name) or _define_power_link(self.power or _POWERS[self.name])

    @property
    def inverse_steps(self) -> Steps:
        """The inverse link as elementwise operations; empty for the identity."""
        return self._definition.steps

    @property
    def is_identity(self) -> bool:
        return not self.inverse_steps

    @np.errstate(all="ignore")
    def compute_linear(self, mean: Any) -> Any:
        """Apply the link."""
        return self._definition.function(mean)

    @np.errstate(all="ignore")
    def compute_mean(self, linear: Floats) -> Floats:
        """Apply the inverse link."""
        return self._definition.inverse(linear)

    @np.errstate(all="ignore")
    def compute_slope(self, linear: Floats, mean: Floats) -> Floats:
        """Return the derivative of the mean in the linear predictor."""
        return self._definition.slope(linear, mean)

    def compute_log_slope_derivative(self, linear: Floats, mean: Floats) -> Floats:
        """Return the second derivative of the mean over its first."""
        return self._definition.log_slope_derivative(linear, mean)

    def find_preimage(self, low: float, high: float) -> tuple[float, float]:
        """Return the interval of linear predictors whose means are between `low` and `high`."""
        (least, greatest), domain = self._definition.image, self._definition.domain
        if low <= least and high >= greatest:
            return domain
        ends = self.compute_linear(np.array([max(low, least), min(high, greatest)], float))
        return float(ends.min()), float(ends.max())

    def to_statsmodels(self) -> Any:
        from statsmodels.genmod.families import links

        return getattr(links, self.name)(*[self.power] * (self.power is not None))
