#!/usr/bin/env bash
# Strong and weak scaling on 1, 2, 4, ... of the job's tasks. One of them has to do the whole run once.
#
#     sbatch slurm/scaling.sbatch smica-cmbs4 --set realizations=32 --out "$SCRATCH/scaling"
#SBATCH --job-name=hpcfg-scaling
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
set -euo pipefail

export SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmi2}"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=10 hpcfg scaling "$@"
