"""One sandbox and its limits."""

import time

from spamd.sandbox.process import Failure, Sandbox
from tests.support.overruns import CRASHES, DEVOURS, STALLS, misbehave


def test_a_sandbox_fails_only_the_job_that_overran():
    sandbox = Sandbox(lambda jobs: [misbehave(job) for job in jobs])
    first, stalled, devoured, crashed, last = sandbox.run([b"a", STALLS, DEVOURS, CRASHES, b"z"], 0.2)
    sandbox.close()
    assert (first, last) == (b"a", b"z")
    assert stalled == Failure("it needs more than 0.2 s of processor time")
    assert devoured == Failure("it needs more than 512 MiB of memory")
    assert crashed == Failure("the process that read it ended (signal 9)")


def test_a_sandbox_counts_processor_time_and_not_waiting():
    def work(jobs):
        started = time.process_time()
        while time.process_time() < started + 0.02:
            pass
        return [time.sleep(0.2) for _ in jobs]

    sandbox = Sandbox(work)
    sandbox.run([1], 1)
    sandbox.run([2], 1)
    sandbox.close()
    assert 0.04 <= sandbox.processor_seconds < 0.2
