"""Each rank's share of its node: some cores, and a GPU if there is one."""

import ctypes
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from hpcfg.errors import InputError
from hpcfg.parallel.world import World

# Lets XLA compile a whole chain into one CPU kernel, which halves its time.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


@dataclass(frozen=True)
class Share:
    threads: int
    gpu: str | None  # as CUDA_VISIBLE_DEVICES names it


def choose_share(
    local_rank: int, cores_by_rank: Sequence[set[int]], gpus: Sequence[str], *, threads: int | None
) -> Share:
    """Ranks that may run on the same cores divide them; GPUs are dealt out in turn."""
    cores = cores_by_rank[local_rank]
    available = max(len(cores) // sum(bool(cores & others) for others in cores_by_rank), 1)
    return Share(min(threads or available, available), gpus[local_rank % len(gpus)] if gpus else None)


def own_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def most_threads(asked: int | None, environment: Mapping[str, str], ranks_on_node: int) -> int | None:
    """What was asked for, within what Slurm has granted, which not every cluster enforces by affinity."""

    def number(name: str) -> int:
        first = environment.get(name, "").partition(",")[0].strip()
        return int(first) if first.isdigit() else 0

    on_node = number("SLURM_CPUS_ON_NODE")
    limits = [asked or number("OMP_NUM_THREADS"), number("SLURM_CPUS_PER_TASK")]
    return min(filter(None, [*limits, on_node and max(on_node // ranks_on_node, 1)]), default=None)


def usable_gpus() -> list[str]:
    """The NVIDIA GPUs that this process may use, provided that JAX has its CUDA plugin."""
    if not any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins")):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1", "NoDevFiles")]
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return listing.stdout.split() if listing.returncode == 0 else []


def bind(world: World, *, device: str, threads: int | None) -> Share:
    """Confine this rank to its share. Call it on every rank, before JAX computes anything."""
    import ducc0
    import scipy.linalg  # noqa: F401 (threadpoolctl reaches only the libraries that are loaded)
    from mpi4py import MPI
    from threadpoolctl import threadpool_limits

    node = world.comm.Split_type(MPI.COMM_TYPE_SHARED)
    allowed, gpus = most_threads(threads, os.environ, node.size), [] if device == "cpu" else usable_gpus()
    share = choose_share(node.rank, node.allgather(own_cores()), gpus, threads=allowed)
    node.Free()
    chosen = world.gather(share.gpu)
    world.on_root(lambda: _require_gpus(chosen) if device == "gpu" else None)
    if None in chosen:  # all ranks compute alike, so that it does not matter which one gets a task
        share = Share(share.threads, None)

    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "PJRT_NPROC"], str(share.threads)))
    if share.gpu is not None:
        # JAX would otherwise take most of the GPU's memory from the ranks that share it.
        os.environ.update(CUDA_VISIBLE_DEVICES=share.gpu, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    ducc0.misc.resize_thread_pool(share.threads)
    # Threaded BLAS sums in an order that depends on the thread count, and NUTS would amplify that.
    threadpool_limits({"blas": 1, "openmp": share.threads})
    _keep_freed_memory()
    return share


def start_jax(share: Share, compilation_cache: Path) -> None:
    """Point JAX at the rank's device."""
    import jax

    os.environ["XLA_FLAGS"] = f"{WHOLE_LOOPS} {os.environ.get('XLA_FLAGS', '').removeprefix(WHOLE_LOOPS)}"
    jax.config.update("jax_platforms", "cpu" if share.gpu is None else "cuda,cpu")
    # The search for a peak makes small calls one after another, so only the sampler asks for the GPU.
    jax.config.update("jax_default_device", "cpu")
    jax.config.update("jax_compilation_cache_dir", str(compilation_cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _keep_freed_memory() -> None:
    """glibc keeps freed arrays for reuse only once a process has freed a large one, or if it is told to.

    Only the rank that reads the inputs has done so. The others would give each task's maps back to the
    kernel and fault them in again, which makes them up to a third slower.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


def _require_gpus(gpus: Sequence[str | None]) -> None:
    if None in gpus:
        raise InputError(
            f'device = "gpu", but rank {gpus.index(None)} has no GPU that JAX can use; '
            'request one and install the cuda extra, or set device = "auto"'
        )
