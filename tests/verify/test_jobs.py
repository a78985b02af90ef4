"""A job on two Dask workers, on loopback, gives the result of one machine."""

import os
import signal
import socket

import numpy as np
import pytest

import exact
from exact import report
from exact.nets import batches
from exact.verify.jobs import run_jobs
from exact.verify.network import comparison, runs

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def job(monkeypatch):
    for name in ("CACHED", "HELD"):
        monkeypatch.setattr(batches, name, 400)
    rng = np.random.default_rng(0)
    net = exact.Net([exact.Layer(rng.normal(size=(20, 8))), "tanh", exact.Layer(rng.normal(size=(3, 20)))])
    return net, rng.normal(size=(200, 8))


def test_a_report_is_the_same_though_a_worker_is_killed(client, job, monkeypatch, tmp_path):
    alone = report.render(exact.compare(*job), "json")
    marker = tmp_path / "killed"

    def measure_or_die(prepared, chunk):
        if chunk.start == 100 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return runs.measure(prepared, chunk)

    monkeypatch.setattr(comparison, "measure", measure_or_die)
    assert report.render(exact.compare(*job, scheduler=client), "json") == alone
    assert marker.exists()


def test_a_run_by_address(client, job):
    there = exact.run(*job, round="float64", scheduler=client.scheduler.address)
    assert np.array_equal(*there.outputs.values(), job[0].forward(job[1]).round("float64"))


def test_jobs_really_leave_this_process_and_keep_their_order(client):
    found = list(run_jobs(lambda shared, job: (shared + job, os.getpid()), 1, range(100), client))
    assert [value for value, _ in found] == list(range(1, 101))
    assert os.getpid() not in {pid for _, pid in found}


def test_an_address_with_no_scheduler(job):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in ("no-port", "tcp://{}:{}".format(*closed.getsockname())):
            with pytest.raises(exact.ExactError, match="no Dask scheduler"):
                exact.run(*job, scheduler=address)
