"""What an experiment sees: the CMB, foregrounds, instruments and their noise."""
