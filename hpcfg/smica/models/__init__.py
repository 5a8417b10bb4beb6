"""The parts that models of the sky are made of."""
