"""SMICA: inference of r from multi-frequency band powers."""

from hpcfg.sky.bandpass import Bandpass
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.best_fit import BestFit, best_fit
from hpcfg.smica.posterior import Posterior, fit

__all__ = ["BandPowers", "Bandpass", "BestFit", "Posterior", "best_fit", "fit"]
