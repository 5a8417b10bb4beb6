"""BipoSH estimators of local B-mode power, and the maps and limits that follow from them."""

from hpcfg.biposh.bipolar import coefficients
from hpcfg.biposh.estimator import Estimator
from hpcfg.biposh.mocks import mock_sky

__all__ = ["Estimator", "coefficients", "mock_sky"]
