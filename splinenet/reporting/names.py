"""The names of a model, as statsmodels' tools read them from `results.model`."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class ModelNames:
    """The formula, the name of the response, and the name of each of `params`."""

    formula: str
    endog_names: str
    exog_names: list[str]

    @property
    def data(self) -> Self:
        return self

    @property
    def param_names(self) -> list[str]:
        return self.exog_names
