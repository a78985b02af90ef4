import threading

import pytest

from exact import threads


@pytest.fixture(autouse=True)
def three_workers(monkeypatch):
    monkeypatch.setattr(threads, "workers", lambda: 3)


def test_jobs_run_side_by_side_and_return_in_order():
    meeting = threading.Barrier(3, timeout=60)

    def job(n):
        if n < 3:
            meeting.wait()
        return threads.spread(abs, [-n, n])

    assert threads.spread(job, range(50)) == [[n, n] for n in range(50)]


@pytest.mark.parametrize("bad", [0, 1, 49])
def test_an_error_in_any_job_reaches_the_caller(bad):
    with pytest.raises(IndexError):
        threads.spread(lambda n: [0][n == bad], range(50))
    assert threads.spread(abs, [-1, -2]) == [1, 2]
