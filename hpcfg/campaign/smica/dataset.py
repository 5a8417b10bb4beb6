"""SMICA on published band powers, which needs no simulations."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hpcfg import smica
from hpcfg.arrays import FloatArray
from hpcfg.campaign.skies import cmb_spectra
from hpcfg.campaign.smica.blinding import SUMMARY, sealed_fit, shown_datasets, shown_summary
from hpcfg.campaign.smica.fits import data_record, data_summary, fit_record
from hpcfg.errors import InputError
from hpcfg.files.dataset import read_dataset
from hpcfg.files.results import Record
from hpcfg.files.schema import ModelChoice, PublishedBandPowers, SmicaRun
from hpcfg.sky.streams import Streams
from hpcfg.smica.counting import count_components
from hpcfg.smica.search import check_model


@dataclass(frozen=True)
class DatasetPlan:
    run: SmicaRun
    path: Path
    bands: smica.BandPowers
    windows: FloatArray

    @classmethod
    def read(cls, run: SmicaRun, source: PublishedBandPowers) -> Self:
        dataset = read_dataset(source.dataset)
        if len(source.modes) != len(dataset.windows):
            raise InputError(
                f"{source.dataset} uses {len(dataset.windows)} bins; give as many band_powers.modes"
            )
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
        for model, n_fg in run.fit.choices:
            check_model(model, n_fg, bands.frequencies_ghz)
        return cls(run, source.dataset, bands, dataset.windows)

    def fit_data(self) -> Record:
        """The fit, sealed."""
        settings, bands, streams = self.run.fit, self.bands, Streams(self.run.seed).branch("data")

        def prepare(choice: ModelChoice) -> tuple[smica.BandPowers, int]:
            if choice.n_fg == "auto":
                return bands, count_components(bands, rng=streams.generator("null"))
            return bands, choice.n_fg

        choice = settings.choices[0]
        best, fit = fit_record(bands, choice, prepare(choice)[1], settings, streams, bands.modes)
        record = data_record(best, fit, self.windows, 0 * bands.lensing)
        return sealed_fit(record, data_summary(fit, settings.choices, prepare))

    def reduce(self, fit: Record) -> Record:
        """Everything else that results.h5 holds for such a run."""
        blinded = self.run.output.blinded
        summary: Record = {
            "campaign": "smica",
            "sky": f"published band powers, {self.path.name}",
            "coordinates": None,
            "cells": [],
            "data": shown_summary(fit, {}, blinded=blinded),
        }
        return {**shown_datasets(fit, blinded=blinded), SUMMARY: json.dumps(summary, indent=2)}
