"""The null object for the training data of a model that was loaded from a file."""

from collections.abc import Sequence
from typing import NoReturn

from splinenet.errors import DataError
from splinenet.formula import ModelSpec
from splinenet.training import TrainingData


class EmptyTrainingData(TrainingData):
    """Training data without rows. Every access to them raises the same `DataError`."""

    def __init__(self, encoding: ModelSpec, dropped_count: int) -> None:
        self._encoding, self._dropped_count = encoding, dropped_count

    @property
    def encoding(self) -> ModelSpec:
        return self._encoding

    @property
    def dropped_count(self) -> int:
        return self._dropped_count

    def describe_rows(self, indices: Sequence[int]) -> list[str]:
        """A file holds no index labels, which may identify people."""
        return [f"position {index} of the complete rows" for index in indices]

    def _raise_no_rows(self) -> NoReturn:
        raise DataError(
            "This operation needs the rows of the fit, which a saved model does not hold; fit the "
            "model again, or pass the data to predict()."
        )

    def _get_table(self) -> NoReturn:
        raise DataError("A saved model holds no rows; pass a table as data=.")

    source = encoded = property(_raise_no_rows)
    hash_index_labels = _raise_no_rows
