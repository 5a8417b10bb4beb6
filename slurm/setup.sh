#!/usr/bin/env bash
# Install hpcfg in a new environment DIR, with mpi4py and h5py built against the site's MPI and parallel HDF5:
#
#     slurm/setup.sh generic|perlmutter DIR [cuda]
#
# For "generic", first load Python 3.11 or later, MPI and HDF5. Set MPICC or HDF5_DIR if they are not found.
set -eo pipefail
site="$1" prefix="${2:?usage: $0 generic|perlmutter DIR [cuda]}" extra="${3:+[$3]}"

case "$site" in
    generic) export MPICC="${MPICC:-mpicc}"; compiler="$MPICC" ;;
    perlmutter) module load python cray-hdf5-parallel; export MPICC="cc -shared"; compiler=cc ;;
    *) echo "unknown site $site; choose generic or perlmutter" >&2; exit 2 ;;
esac

python3 -m venv "$prefix"
install=("$prefix/bin/python" -m pip install --no-cache-dir)
"${install[@]}" --no-binary=mpi4py mpi4py
CC="$compiler" HDF5_MPI=ON "${install[@]}" --no-binary=h5py,mpi4py h5py
"${install[@]}" "$(realpath "$(dirname "$0")/..")$extra"
echo "Now: source $prefix/bin/activate && srun --ntasks=2 hpcfg doctor"
