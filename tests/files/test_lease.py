import json
import os
import subprocess
import sys
import threading
import time

import pytest

from hpcfg.errors import InputError
from hpcfg.files import lease
from hpcfg.files.lease import Holder, Lease, holder_of

ELSEWHERE = Holder("nid001", os.getpid(), "another node", "1", job="77", restarts=0)


@pytest.fixture(autouse=True)
def quick_heart(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)


def claim_from_elsewhere(folder, age=0):
    (path := folder / ".lease-4").write_text(json.dumps(ELSEWHERE))
    os.utime(path, (time.time() - age, time.time() - age))
    return path


def test_of_many_jobs_that_find_a_dead_ones_claim_one_wins(tmp_path):
    claim_from_elsewhere(tmp_path, age=3600)
    contend = "import sys, pathlib, hpcfg.files.lease as l; input(); l.Lease(pathlib.Path()); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    jobs = [subprocess.Popen([sys.executable, "-c", contend], cwd=tmp_path, **pipes) for _ in range(4)]
    for job in jobs:
        job.stdin.write(b"\n")
    (winner,) = [job for job in jobs if job.stdout.readline()]
    assert holder_of(tmp_path).pid == winner.pid
    winner.kill()
    for job in jobs:
        job.communicate()
    assert holder_of(tmp_path) is None
    Lease(tmp_path).release()
    assert not list(tmp_path.iterdir())


def test_a_job_on_another_node_is_known_by_its_heartbeat(tmp_path, monkeypatch):
    path = claim_from_elsewhere(tmp_path)
    threading.Timer(0.1, os.utime, [path]).start()
    with pytest.raises(InputError, match="on nid001, Slurm job 77"):
        Lease(tmp_path)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.2)
    claim_from_elsewhere(tmp_path, age=-3600)  # a clock that runs ahead does not keep it alive
    own = Lease(tmp_path)
    first = own.path.stat().st_mtime
    time.sleep(0.2)
    assert own.path.stat().st_mtime > first
    own.release()


def test_a_requeued_job_does_not_wait_for_its_earlier_self(tmp_path, monkeypatch):
    claim_from_elsewhere(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    assert holder_of(tmp_path) == ELSEWHERE  # another step of the same job
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert holder_of(tmp_path) is None


def test_a_job_that_was_taken_for_dead_finds_out_and_leaves_the_new_claim(tmp_path):
    own = Lease(tmp_path)
    own.confirm()
    path = claim_from_elsewhere(tmp_path)
    with pytest.raises(InputError, match="taken over"):
        own.confirm()
    own.release()
    assert path.exists()
