"""A real Slurm of one node, in namespaces of its own, so that it meets no other."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from jobs import wait_until
from support import BIN

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=all Nodes={host} Default=YES
"""


@contextmanager
def slurm_cluster(folder):
    """Yield a function that runs a command in the cluster's namespace."""
    host = socket.gethostname().partition(".")[0]
    # A requeued job is held back for as long as its credential lasts.
    configuration = CONFIGURATION.format(host=host, folder=folder).replace(".socket", ".socket,cred_expire=5")
    (folder / "slurm.conf").write_text(configuration)
    for index, device in enumerate(["/dev/null", "/dev/zero"]):
        (folder / f"gpu{index}").symlink_to(device)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
    environment = {
        **os.environ,
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin"]),
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            return daemon

        def inside(*command, check=True, cwd=folder):
            result = subprocess.run(
                [*enter, "env", f"--chdir={cwd}", *map(str, command)],
                env=environment,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert not check or result.returncode == 0, result.stdout + result.stderr
            return result

        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], env=environment, check=True)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munged = start(
            "unshare", "--net", "--mount", "munged", "-F", "-f", f"--socket={folder}/munge.socket", *files
        )
        wait_until((folder / "munge.socket").exists, 20)
        enter = ["nsenter", f"--target={munged.pid}", "--net", "--mount"]
        inside("mount", "--types", "tmpfs", "none", "/dev/shm")  # where MPI goes by job ids, which start anew
        inside("ip", "link", "set", "lo", "up")
        inside("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or name lookups find no IPv4
        start(*enter, "slurmctld", "-D")
        start(*enter, "slurmd", "-D", "-N", host)
        wait_until(
            lambda: inside("sinfo", "--noheader", "--format=%t", check=False).stdout.strip() == "idle", 60
        )
        try:
            yield inside
        finally:
            inside("scancel", "--user=root", "--full", "--signal=KILL", check=False)
            wait_until(lambda: not inside("squeue", "--noheader").stdout, 60)
