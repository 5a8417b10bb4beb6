"""The work of a BipoSH campaign, and its reduction to maps and headline numbers."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import healpy as hp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.biposh.maps import total_variance, upper_limit
from hpcfg.campaign.biposh_plan import BiposhPlan
from hpcfg.files.ledger import Ledger
from hpcfg.files.results import Record
from hpcfg.parallel.moments import Moments
from hpcfg.sky.streams import Streams
from hpcfg.sphere.grid import nside_of

SIMULATION_STAGE = "simulate"
_TERMS = ("null_lm", "chance_lm")


@dataclass(frozen=True)
class Simulator:
    """Holds the data's filtered maps, which serve every simulation of a rank."""

    plan: BiposhPlan

    @cached_property
    def _data_maps(self) -> dict[str, list[list[FloatArray]]]:
        estimators = self.plan.estimators.items()
        return {
            kind: [list(estimator.filtered(alm)) for alm in self.plan.data] for kind, estimator in estimators
        }

    def __call__(self, index: int) -> Record:
        alm = self.plan.splits.simulate(Streams(self.plan.run.seed).branch("null", index))
        record = {}
        for kind, estimator in self.plan.estimators.items():
            (d1, d2), (s1, s2) = self._data_maps[kind], (list(estimator.filtered(split)) for split in alm)
            record[f"estimators/{kind}/null_lm"] = estimator.correlate((s1, s2))
            record[f"estimators/{kind}/chance_lm"] = estimator.correlate((d1, s2), (s1, d2))
        return record


def simulated_maps(plan: BiposhPlan, ledger: Ledger, index: int) -> FloatArray:
    """r_eff at the reference frequency, as [estimator, (null, chance), pixel]."""
    record = ledger.read(SIMULATION_STAGE, index)
    makers = plan.map_makers.items()
    maps = [[maker(record[f"estimators/{kind}/{term}"]) for term in _TERMS] for kind, maker in makers]
    return plan.frequency_scaling * np.array(maps)


def reduce_biposh(plan: BiposhPlan, simulated: Moments) -> Record:
    """Everything in results.h5 that is not per simulation."""
    pure = plan.splits.pure
    reduced: dict[str, Any] = {"window": pure.grid.embed(pure.window, 0), "total_cl": plan.splits.total_cl()}
    headlines = {}
    for kind, (mean_field, _), (null, chance) in zip(
        plan.estimators, simulated.mean, simulated.variance, strict=True
    ):
        estimator, maker = plan.estimators[kind], plan.map_makers[kind]
        data_lm = estimator(*plan.data)
        r_eff, sigma = (
            plan.frequency_scaling * maker(data_lm) - mean_field,
            np.sqrt(total_variance(null, chance)),
        )
        maps = {
            "r_eff": r_eff,
            "mean_field": mean_field,
            "sigma_null": np.sqrt(null),
            "sigma": sigma,
            "snr": r_eff / np.sqrt(null),
            "r95": upper_limit(r_eff, sigma),
        }
        if plan.foreground is not None:
            maps["noise_free"] = plan.frequency_scaling * maker(estimator(*plan.foreground))
        reduced |= {
            f"estimators/{kind}/{name}": values for name, values in {**maps, "data_lm": data_lm}.items()
        }
        headlines[kind] = {"f_eff": maker.f_eff, **_headlines(maps)}
    summary = {
        "campaign": "biposh",
        "sky": plan.sky_description,
        "coordinates": plan.geometry.frame,
        "nside": plan.geometry.nside,
        "realizations": plan.run.realizations,
        "cut_pixels": plan.cut_pixels,
        "identical_splits": np.array_equal(plan.data[0], plan.data[1]),
        "frequency_scaling": plan.frequency_scaling,
        "sky_fraction": np.isfinite(r_eff).mean(),
        "estimators": headlines,
    }
    return {**reduced, "summary": json.dumps(summary, indent=2)}


def _headlines(maps: dict[str, FloatArray]) -> dict[str, Any]:
    cleanest = np.nanargmin(maps["r95"])
    longitude, latitude = hp.pix2ang(nside_of(maps["r95"]), cleanest, lonlat=True)
    headlines = {
        "r_eff_mean": np.nanmean(maps["r_eff"]),
        "sigma_median": np.nanmedian(maps["sigma"]),
        "sigma_null_median": np.nanmedian(maps["sigma_null"]),
        "snr_max": np.nanmax(maps["snr"]),
        "fraction_above_3_sigma": np.sum(maps["snr"] > 3) / np.isfinite(maps["snr"]).sum(),
        "r95_min": maps["r95"][cleanest],
        "r95_min_lonlat_deg": [longitude, latitude],
    }
    if "noise_free" in maps:
        headlines["error_over_sigma"] = np.sqrt(
            np.nanmean(((maps["r_eff"] - maps["noise_free"]) / maps["sigma"]) ** 2)
        )
    return headlines
