"""Bandpasses as text tables."""

from pathlib import Path

from hpcfg.errors import InputError
from hpcfg.files.text import read_columns
from hpcfg.sky.bandpass import Bandpass


def read_bandpass(path: Path) -> Bandpass:
    """Frequency in GHz and response in the first two columns."""
    try:
        if len(columns := read_columns(path)) < 2:
            raise ValueError("it has one column")
        return Bandpass.tabulated(*columns)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is no bandpass ({error}); give columns of GHz and response") from None
