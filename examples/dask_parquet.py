"""Fit delivery times from Parquet files, and write predictions back, through Dask."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import splinenet as sn


def simulate_month(month, n=50_000):
    rng = np.random.default_rng(month)
    depots = ["north", "south", "east"] if month >= 10 else ["north", "south"]
    df = pd.DataFrame(
        {"km": rng.gamma(4, 2, n), "hour": rng.uniform(0, 24, n), "depot": rng.choice(depots, n)}
    )
    rush = 6 * np.exp(-((df["hour"] - 8) ** 2) / 2) + 9 * np.exp(-((df["hour"] - 17) ** 2) / 4)
    mean = 10 + 8 * np.sqrt(df["km"]) + rush + 4 * (df["depot"] == "south")
    return df.assign(minutes=mean + rng.normal(0, 5, n))


with tempfile.TemporaryDirectory() as directory:
    for month in range(1, 13):
        simulate_month(month).to_parquet(Path(directory, f"month-{month:02}.parquet"))

    # To use a cluster, make a distributed.Client first; nothing else changes.
    deliveries = dd.read_parquet(Path(directory, "month-*.parquet"))
    res = sn.gam("minutes ~ s(km) + s(hour, period=24) + depot", deliveries).fit()
    print(res.summary())

    # Nothing is computed until the files are written, one partition at a time.
    scored = deliveries.assign(expected=res.predict(deliveries))
    scored.to_parquet(Path(directory, "scored"))
    print(dd.read_parquet(Path(directory, "scored")).head())
