"""Fits on a cluster of two worker processes."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from splinenet import gam
from splinenet.errors import DataError
from tests.partitioned.helpers import assert_same_fit, simulate_data, split_frame

DATA = simulate_data(2000)
FORMULA = "y ~ s(x) + s(np.log(z), by=g, k=6) + g + scale(u)"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, Client(cluster) as client:
        yield client


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_tasks(client):
    return len(client.cluster.scheduler.tasks)


def test_workers_read_the_rows_and_match_the_in_memory_fit(client):
    client_pid = os.getpid()

    def read_partition(partition):
        assert os.getpid() != client_pid
        return partition

    assert_same_fit(
        gam(FORMULA, split_frame(DATA, read=read_partition)).fit(), gam(FORMULA, DATA).fit()
    )
    wait_until(lambda: count_tasks(client) == 0)


def test_persisted_frame_with_a_pilot_fit(client):
    data, formula = simulate_data(110_000)[["count", "x", "g"]], "count ~ s(x, k=8) + g"
    actual = gam(formula, split_frame(data).persist(), family="poisson").fit()
    assert_same_fit(actual, gam(formula, data, family="poisson").fit())


def test_worker_error_keeps_its_type_and_message(client):
    data = DATA.assign(x=DATA.x.where(DATA.x < 0.5, np.inf))
    with pytest.raises(DataError) as expected:
        gam(FORMULA, data)
    with pytest.raises(DataError, match="partition 4") as actual:
        gam(FORMULA, split_frame(data))
    assert str(actual.value) == str(expected.value)


def test_ctrl_c_cancels_the_tasks(client, tmp_path):
    def read_partition(partition):
        (tmp_path / str(partition.index[0])).touch()
        time.sleep(0.2)
        return partition

    def raise_interrupt():
        wait_until(lambda: any(tmp_path.iterdir()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    frame = split_frame(DATA, np.linspace(0, 1, 100)[1:-1], read=read_partition)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=raise_interrupt).start()
        gam("y ~ s(x)", frame)
    wait_until(lambda: count_tasks(client) == 0)
    assert len(list(tmp_path.iterdir())) < 30


def test_fit_survives_a_worker_exit_in_the_gram_pass(client, tmp_path):
    trigger_path, killed_path, client_pid = tmp_path / "armed", tmp_path / "victim", os.getpid()

    def read_partition(partition):
        if trigger_path.exists():
            (tmp_path / f"read-{os.getpid()}-{partition.index[0]}").touch()
            # This worker now holds summaries, which are lost when it exits.
            if len(list(tmp_path.glob(f"read-{os.getpid()}-*"))) == 6 and os.getpid() != client_pid:
                try:
                    killed_path.touch(exist_ok=False)
                except FileExistsError:
                    return partition
                os._exit(1)
        return partition

    model = gam(
        FORMULA.replace("scale(u)", "re(school)"),
        split_frame(DATA, np.arange(1, 24) / 24, read=read_partition),
    )
    model.fit()  # compiles the kernels on the workers
    before = set(client.run(os.getpid).values())
    trigger_path.touch()
    actual = model.fit()
    assert len(before & set(client.run(os.getpid).values())) == 1
    assert_same_fit(actual, gam(FORMULA.replace("scale(u)", "re(school)"), DATA).fit())
