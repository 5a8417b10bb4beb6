"""One MPI driver per campaign, and the command line."""
