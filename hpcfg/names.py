"""Choices that run files and the library share. Run files are checked before JAX is imported."""

from typing import Final, Literal

EstimatorKind = Literal["matched", "P", "F2", "discs", "variance"]
Bands = Literal["split", "non-split"]
ModelName = Literal["hybrid", "parametric", "blind", "paper"]
DEFAULT_MODEL: Final = "hybrid"
FEWEST_DRAWS = 800  # over all chains: twice the effective number that convergence asks for
