"""The data that SMICA fits."""

from dataclasses import dataclass, fields

import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError


@dataclass(frozen=True, kw_only=True)
class BandPowers:
    """Binned B-mode power, beams removed, in one CMB unit throughout (C_ell or D_ell alike)."""

    frequencies_ghz: FloatArray  # [channel]
    covariance: FloatArray  # [bin, channel, channel], noise included
    noise: FloatArray  # [bin, channel, channel]
    modes: FloatArray  # [bin], the effective number of independent modes
    tensor: FloatArray  # [bin], for r = 1
    lensing: FloatArray  # [bin], what is left after delensing

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name), float))
        bins, channels = self.modes.size, self.frequencies_ghz.size
        shapes = {"frequencies_ghz": (channels,), "modes": (bins,), "tensor": (bins,), "lensing": (bins,)}
        for field in fields(self):
            values, shape = getattr(self, field.name), shapes.get(field.name, (bins, channels, channels))
            if values.shape != shape:
                raise InputError(
                    f"{field.name} has shape {values.shape}; {bins} bins of {channels} channels need {shape}"
                )
            if not np.isfinite(values).all():
                raise InputError(f"{field.name} holds NaN or infinity; leave those bins or channels out")
        if not (bins and self.modes.min() > 0 and self.tensor.min() > 0 and self.lensing.min() >= 0):
            raise InputError("modes and tensor must be positive in every bin, and lensing not negative")
        if np.einsum("qii->qi", self.covariance).min() <= 0:
            raise InputError("covariance has an auto-spectrum that is not positive; add the noise back to it")
        try:
            np.linalg.cholesky(self.noise)
        except np.linalg.LinAlgError:
            raise InputError("noise is not positive definite; give every channel its noise power") from None

    @property
    def r_floor(self) -> float:
        """The r at which the CMB's power reaches zero in some bin."""
        return float(-np.min(self.lensing / self.tensor))

    def cmb(self, r: float) -> FloatArray:
        """The CMB's power [bin]."""
        return r * self.tensor + self.lensing
