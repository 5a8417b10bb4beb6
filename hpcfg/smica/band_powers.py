"""The data that SMICA fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.sky.bandpass import Bandpass


@dataclass(frozen=True, kw_only=True)
class BandPowers:
    """Binned B-mode power, beams removed, in one CMB unit throughout (C_ell or D_ell alike)."""

    frequencies_ghz: FloatArray  # [channel]
    covariance: FloatArray  # [bin, channel, channel], noise included
    noise: FloatArray  # [bin, channel, channel]
    modes: FloatArray  # [bin], the effective number of independent modes
    tensor: FloatArray  # [bin], for r = 1
    lensing: FloatArray  # [bin], what is left after delensing
    lensing_error: FloatArray | None = (
        None  # [bin]; if given, the lensing power is fitted with this prior width
    )
    bandpasses: Sequence[Bandpass] | None = None  # by channel; else each is a single frequency
    # [channel], relative. Where positive, the gain or the root of the noise is fitted with this prior width.
    gain_error: FloatArray | None = None
    depth_error: FloatArray | None = None

    def __post_init__(self) -> None:
        bins, channels = np.size(self.modes), np.size(self.frequencies_ghz)
        shapes: dict[str, tuple[int, ...]] = {"frequencies_ghz": (channels,)}
        shapes |= dict.fromkeys(["covariance", "noise"], (bins, channels, channels))
        shapes |= dict.fromkeys(["modes", "tensor", "lensing"], (bins,))
        widths = {"lensing_error": (bins,), "gain_error": (channels,), "depth_error": (channels,)}
        shapes |= {name: shape for name, shape in widths.items() if getattr(self, name) is not None}
        for name, shape in shapes.items():
            object.__setattr__(self, name, values := np.asarray(getattr(self, name), float))
            if values.shape != shape:
                raise InputError(
                    f"{name} has shape {values.shape}; {bins} bins of {channels} channels need {shape}"
                )
            if not np.isfinite(values).all():
                raise InputError(f"{name} holds NaN or infinity; leave those bins or channels out")
            if name in widths and np.any(values < 0):
                raise InputError(f"{name} is negative; give the width of a prior, or 0")
        if not (bins and self.modes.min() > 0 and self.tensor.min() > 0 and self.lensing.min() >= 0):
            raise InputError("modes and tensor must be positive in every bin, and lensing not negative")
        if self.frequencies_ghz.min() <= 0 or len(self.channel_bandpasses) != channels:
            raise InputError("give every channel a positive frequency, and a bandpass if any has one")
        if np.einsum("qii->qi", self.covariance).min() <= 0:
            raise InputError("covariance has an auto-spectrum that is not positive; add the noise back to it")
        try:
            np.linalg.cholesky(self.noise)
        except np.linalg.LinAlgError:
            raise InputError("noise is not positive definite; give every channel its noise power") from None

    @property
    def channel_bandpasses(self) -> Sequence[Bandpass]:
        return self.bandpasses or [Bandpass.at(frequency) for frequency in self.frequencies_ghz]

    @property
    def r_floor(self) -> float:
        """The r at which the CMB's power reaches zero in some bin."""
        return float(-np.min(self.lensing / self.tensor))

    def cmb(self, r: float) -> FloatArray:
        """The CMB's power [bin]."""
        return r * self.tensor + self.lensing
