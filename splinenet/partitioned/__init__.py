"""Fitting and prediction on Dask frames. Dask is imported only when one is passed."""

from splinenet.partitioned.frames import is_partitioned
from splinenet.partitioned.prediction import LazyPrediction, predict_lazily
from splinenet.partitioned.training import PartitionedTrainingData

__all__ = ["LazyPrediction", "PartitionedTrainingData", "is_partitioned", "predict_lazily"]
