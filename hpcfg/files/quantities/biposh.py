"""The datasets of a BipoSH campaign."""

from hpcfg.files.quantities.common import Quantity

QUANTITIES = {
    "total_cl": Quantity("uK_CMB^2", "the power of CMB and noise in one split, which weights P"),
    "data_lm": Quantity("uK_CMB^2", "E_LM of the two data splits"),
    "null_lm": Quantity("uK_CMB^2", "E_LM of two simulated splits of CMB and noise"),
    "chance_lm": Quantity("uK_CMB^2", "E_LM(data 1, simulation 2) + E_LM(simulation 1, data 2)"),
    "r_eff": Quantity("", "foreground power as r at 150 GHz, less the mean field", True),
    "mean_field": Quantity("", "mean r_eff of CMB and noise", True),
    "sigma_null": Quantity("", "error on r_eff from CMB and noise alone", True),
    "sigma": Quantity("", "error on r_eff, with chance correlations", True),
    "snr": Quantity("", "r_eff / sigma_null", True),
    "r95": Quantity("", "95% upper limit on r_eff", True),
    "noise_free": Quantity("", "r_eff of the simulated foreground alone", True),
}
