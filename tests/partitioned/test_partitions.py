"""The tree reduction, progress bar and interrupts on the local schedulers."""

import signal
import subprocess
import sys
import threading
import time
import weakref

import dask
import numpy as np
import pandas as pd
import pytest

from splinenet import gam
from splinenet.data.source import select_sample_indices
from splinenet.errors import DataError
from splinenet.partitioned import scheduling
from splinenet.partitioned.partitions import Partitions
from tests.partitioned.helpers import from_partitions, simulate_data, split_frame


def make_partitions(count):
    return Partitions.from_frame(from_partitions([pd.DataFrame({"n": [n]}) for n in range(count)]))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize("summary_size", [0, 10**8])
def test_summaries_are_combined_in_row_order(scheduler, summary_size):
    def visit_partition(partition, index):
        return [[(index, chunk)] for chunk in range(partition.n[0] % 3)]

    with dask.config.set(scheduler=scheduler):
        actual = make_partitions(70).reduce_summaries(
            visit_partition, lambda left, right: left + right, summary_size
        )
    assert actual == [(index, chunk) for index in range(70) for chunk in range(index % 3)]


def test_number_of_live_large_summaries_is_bounded():
    alive, counts = weakref.WeakValueDictionary(), []

    def make_summary(value):
        summary = alive[object()] = np.array([value])
        counts.append(len(alive))
        return summary

    with dask.config.set(num_workers=2):
        total = make_partitions(256).reduce_summaries(
            lambda *_: [make_summary(1)], lambda a, b: make_summary(a[0] + b[0]), 10**8
        )
    assert total[0] == 256
    assert max(counts) <= 2 * 8 + 4  # a waiting summary for each level and thread


def test_error_of_the_lowest_partition_index_is_raised():
    def visit_partition(_, index):
        time.sleep(0.2 * (index == 5))
        if index >= 5:
            raise DataError(f"bad {index}")
        return [1]

    with dask.config.set(num_workers=4), pytest.raises(DataError, match="bad 5\n"):
        make_partitions(20).reduce_summaries(visit_partition, max)


def test_a_sample_counts_complete_rows_across_partitions_and_is_cached():
    data = simulate_data(500)
    data.loc[data.u > 1, "y"] = np.nan
    reads = []
    frame = split_frame(data, read=lambda partition: reads.append(1) or partition)
    source = gam("y ~ x + g", frame)._training.source
    expected = data.y.dropna().iloc[select_sample_indices(source.data_summary.size, 60)]
    assert np.array_equal(source.draw_sample(60).response, expected)
    reads.clear()
    assert source.draw_sample(60).size == 60
    assert not reads


def test_progress_delay_spans_consecutive_passes(capsys, monkeypatch):
    monkeypatch.setattr(scheduling, "_PROGRESS_DELAY_SECONDS", 60.0)
    partitions = make_partitions(3)
    partitions.reduce_summaries(lambda *_: [1], max)
    assert capsys.readouterr().err == ""
    partitions.progress.start_time -= 60
    with dask.config.set(scheduler="synchronous"):
        partitions.reduce_summaries(lambda *_: [time.sleep(0.11)], max)
    shown = capsys.readouterr().err
    assert "pass 2" in shown and "2/3" in shown


def test_ctrl_c_stops_a_pass_inside_a_partition():
    chunks, ended = [], threading.Event()

    def visit_partition(_, index):
        try:
            for chunk in range(2000):
                chunks.append(index)
                if len(chunks) == 5 and chunk:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.01)
                yield 1
        finally:
            ended.set()

    signal.siginterrupt(signal.SIGINT, False)  # as after importing polars
    with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
        make_partitions(10).reduce_summaries(visit_partition, max)
    assert ended.wait(5)
    assert len(set(chunks)) == 1 and len(chunks) < 500


GLOBAL_STATE_SCRIPT = """
import copy, multiprocessing, os, signal, threading, time, warnings
import dask, dask.callbacks, dask.dataframe as dd, distributed, numpy as np, pandas as pd
import threadpoolctl, tqdm
import splinenet as sn

def restarts_system_calls():
    reader, writer = os.pipe()
    def send_signal():
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
        os.write(writer, b"1" if signal_times else b"0")
    signal_times.clear()
    threading.Thread(target=send_signal).start()
    return os.read(reader, 1) == b"0"

def get_state():
    return {
        "handler": signal.getsignal(signal.SIGINT),
        "SA_RESTART": restarts_system_calls(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "config": copy.deepcopy(dask.config.config),
        "callbacks": set(dask.callbacks.Callback.active),
        "warnings": list(warnings.filters),
        "errstate": np.geterr(),
        "random": np.random.get_state()[1].tobytes(),
        "BLAS": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "environment": dict(os.environ),
        "tqdm monitor": tqdm.tqdm.monitor,
    }

x = np.linspace(0, 1, 200)
data = pd.DataFrame({"x": x, "y": np.sin(9 * x) + np.cos(999 * x)})
sn.gam("y ~ s(x)", data).fit()  # imports of the solver's libraries add warning filters
frame = dd.from_pandas(data, npartitions=3)
frame.compute()
signal_times = []
signal.signal(signal.SIGINT, lambda *_: signal_times.append(time.monotonic()))
signal.siginterrupt(signal.SIGINT, False)
before = get_state()
assert before["SA_RESTART"]
sn.gam("y ~ s(x)", frame).fit()
after = get_state()
assert after == before, [name for name in before if before[name] != after[name]]
"""


def test_fit_leaves_global_state_unchanged():
    subprocess.run([sys.executable, "-c", GLOBAL_STATE_SCRIPT], check=True)


def test_dask_is_not_imported_without_a_dask_frame():
    code = (
        "import sys, splinenet.partitioned as p; assert not p.is_partitioned({}); "
        "assert not {'dask', 'tqdm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
