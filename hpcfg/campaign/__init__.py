"""What joins run files, the physics and the ranks: the pieces that the drivers put in order."""
