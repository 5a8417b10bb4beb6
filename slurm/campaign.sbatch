#!/usr/bin/env bash
# One campaign on a generic cluster, with hpcfg on the PATH:
#
#     sbatch slurm/campaign.sbatch smica my-run.toml --out "$SCRATCH/my-run"
#
# Two minutes before the time limit, or on SIGTERM, the job stops, requeues and carries on.
#SBATCH --job-name=hpcfg
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The MPICH of the mpich extra speaks PMI-2. For a site's own MPI, export its SLURM_MPI_TYPE instead.
export SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmi2}"
# --wait ends the step if a rank dies, whatever its status.
exec hpcfg requeue srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=10 hpcfg "$@"
