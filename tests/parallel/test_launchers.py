import sys

import pytest
from support import launch

from hpcfg.parallel.devices import most_threads
from hpcfg.parallel.launcher import split_world


@pytest.mark.parametrize(
    ("environment", "library", "advice"),
    [
        ({}, "MPICH", None),
        ({"SLURM_STEP_NUM_TASKS": "1"}, "MPICH", None),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "1"}, "MPICH", None),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, "MPICH", None),
        ({"SLURM_STEP_NUM_TASKS": "4"}, "MPICH", "--mpi=pmi2"),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4"}, "Open MPI v5", "--mpi=pmix"),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "MPICH", "the mpiexec that belongs"),
    ],
)
def test_a_rank_that_is_alone_by_mistake_gets_advice(environment, library, advice):
    problem = split_world(environment, library)
    assert problem is None if advice is None else advice in problem


def test_threads_stay_within_what_slurm_granted():
    assert most_threads(None, {}, 1) is None
    assert most_threads(None, {"OMP_NUM_THREADS": "4,2"}, 1) == 4
    assert most_threads(8, {"OMP_NUM_THREADS": "1", "SLURM_CPUS_PER_TASK": "2"}, 1) == 2
    assert [most_threads(None, {"SLURM_CPUS_ON_NODE": "6"}, ranks) for ranks in (1, 4, 12)] == [6, 1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory is found through /proc")
def test_a_killed_job_would_leave_no_shared_memory_for_its_requeued_self():
    script = (
        "import os, hpcfg.parallel.world as w; w.World.join().wait(); os.system('grep shm /proc/$PPID/maps')"
    )
    mapped = [
        line for line in launch(sys.executable, "-c", script, ranks=2).stdout.splitlines() if "mpich" in line
    ]
    assert mapped and all(line.endswith("(deleted)") for line in mapped)
