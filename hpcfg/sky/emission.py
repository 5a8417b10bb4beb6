"""Brightness units and emission laws at a single frequency."""

from astropy import units as u
from astropy.modeling.physical_models import BlackBody

T_CMB = 2.7255 * u.K


def uk_cmb_per_mjy_sr(frequency_ghz: float) -> float:
    """The thermodynamic temperature of 1 MJy/sr."""
    equivalence = u.thermodynamic_temperature(frequency_ghz * u.GHz, T_CMB)
    return float((u.MJy / u.sr).to(u.uK, equivalencies=equivalence))


def cmb_per_rj(frequency_ghz: float) -> float:
    """The thermodynamic temperature of a unit of Rayleigh-Jeans temperature."""
    intensity = u.uK.to(u.MJy / u.sr, equivalencies=u.brightness_temperature(frequency_ghz * u.GHz))
    return float(intensity) * uk_cmb_per_mjy_sr(frequency_ghz)


def dust_scaling(from_ghz: float, to_ghz: float, *, beta: float, temperature_k: float) -> float:
    """The factor that takes a modified black body, in uK_CMB, from one frequency to another."""
    planck = BlackBody(temperature_k * u.K)
    before, after = (f**beta * planck(f * u.GHz).value * uk_cmb_per_mjy_sr(f) for f in (from_ghz, to_ghz))
    return float(after / before)
