"""BipoSH estimators of local B-mode power, and the maps and limits that follow from them."""

from hpcfg.biposh.estimator import Estimator

__all__ = ["Estimator"]
