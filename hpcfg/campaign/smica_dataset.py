"""SMICA on published band powers, which needs no simulations."""

import json

import numpy as np

from hpcfg import smica
from hpcfg.campaign.skies import cmb_spectra
from hpcfg.campaign.smica_fits import data_record, data_summary, fit_record
from hpcfg.errors import InputError
from hpcfg.files.dataset import read_dataset
from hpcfg.files.results import Record
from hpcfg.files.schema import ModelChoice, PublishedBandPowers, SmicaRun
from hpcfg.sky.streams import Streams
from hpcfg.smica.counting import count_components


def fit_dataset(run: SmicaRun, source: PublishedBandPowers) -> Record:
    """Everything that results.h5 holds for such a run."""
    dataset, streams = read_dataset(source.dataset), Streams(run.seed).branch("data")
    if len(source.modes) != len(dataset.windows):
        raise InputError(f"{source.dataset} uses {len(dataset.windows)} bins; give as many band_powers.modes")
    spectra = cmb_spectra(dataset.windows.shape[1] - 1)
    lensing = dataset.windows @ spectra.scalar[1]
    bands = smica.BandPowers(
        frequencies_ghz=np.array([bandpass.centre_ghz for bandpass in dataset.bandpasses]),
        bandpasses=dataset.bandpasses,
        covariance=dataset.covariance,
        noise=dataset.noise,
        modes=np.array(source.modes),
        tensor=dataset.windows @ spectra.tensor[1],
        lensing=run.cmb.a_lens * lensing,
        lensing_error=run.cmb.a_lens_sigma * lensing if run.cmb.a_lens_sigma else None,
    )

    def prepare(choice: ModelChoice) -> tuple[smica.BandPowers, int]:
        return bands, count_components(
            bands, rng=streams.generator("null")
        ) if choice.n_fg == "auto" else choice.n_fg

    choice = run.fit.choices[0]
    best, fit = fit_record(bands, choice, prepare(choice)[1], run.fit, streams, bands.modes)
    summary: Record = {
        "campaign": "smica",
        "sky": f"published band powers, {source.dataset.name}",
        "coordinates": None,
        "cells": [],
        "data": data_summary(fit, run.fit.choices, prepare),
    }
    return {**data_record(best, fit, dataset.windows, 0 * lensing), "summary": json.dumps(summary, indent=2)}
