#!/usr/bin/env bash
# One campaign on a generic cluster, with hpcfg on the PATH:
#
#     sbatch slurm/campaign.sbatch smica my-run.toml --out "$SCRATCH/my-run"
#
# If time runs out, submit the same line again: finished tasks are kept.
#SBATCH --job-name=hpcfg
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:30:00
set -euo pipefail

# The MPICH of the mpich extra speaks PMI-2. For a site's own MPI, export its SLURM_MPI_TYPE instead.
export SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmi2}"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit hpcfg "$@"
