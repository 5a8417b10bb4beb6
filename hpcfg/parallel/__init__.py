"""Ranks, devices, scattering and reduction: the only code that knows of MPI."""
