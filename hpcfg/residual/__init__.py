"""The isotropy test of SMICA's cleaned map, where the two methods meet."""
