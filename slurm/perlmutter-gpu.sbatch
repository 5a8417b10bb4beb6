#!/usr/bin/env bash
# SMICA on Perlmutter's GPU nodes, in the environment that `slurm/setup.sh perlmutter DIR cuda` builds:
#
#     sbatch --account=PROJECT slurm/perlmutter-gpu.sbatch smica smica-cmbs4 --out "$SCRATCH/cmbs4"
#SBATCH --job-name=hpcfg
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-task=1
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export OMP_NUM_THREADS=16  # a task's 32 CPUs are the hyperthreads of 16 cores
export HPCFG_CACHE="${HPCFG_CACHE:-$SCRATCH/hpcfg-cache}" HDF5_USE_FILE_LOCKING=FALSE
export MPICH_GPU_SUPPORT_ENABLED=0  # no message comes from a GPU's memory
exec hpcfg requeue srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --wait=10 hpcfg "$@" --set device=gpu
