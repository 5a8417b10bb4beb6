"""What an estimator's maps say: the null test, the peaks, the cleanest places and the user's regions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import healpy as hp
import numpy as np
from scipy.stats import norm

from hpcfg.arrays import Array, FloatArray
from hpcfg.biposh.maps import total_variance, upper_limit
from hpcfg.biposh.regions import lowest_apart
from hpcfg.biposh.significance import left_out_snr, null_test
from hpcfg.campaign.biposh.measurement import Maps, Measurement
from hpcfg.campaign.biposh.plan import BiposhPlan
from hpcfg.campaign.biposh.tasks import terms_of
from hpcfg.files.results import Summary
from hpcfg.parallel.rows import Row, Rows
from hpcfg.sphere.resample import FRAME_LETTERS, frame_change
from hpcfg.statistics import rank_p_value

HISTOGRAM_BINS = 60
HISTOGRAM_SKIES = 100  # the mean histogram of so many simulations is smooth enough


@dataclass(frozen=True)
class Findings:
    plan: BiposhPlan
    measurement: Measurement
    simulated: Row  # [simulation, ...] by name

    @classmethod
    def of(cls, plan: BiposhPlan, measurement: Measurement, simulations: Rows) -> Self:
        blank, paths = cls(plan, measurement, {}), measurement.analysis.paths(*terms_of(plan))
        few = replace(simulations, count=min(simulations.count, HISTOGRAM_SKIES))
        return cls(
            plan,
            measurement,
            {**simulations.gather(paths, blank._measure), **few.gather(paths, blank._histograms)},
        )

    def datasets(self) -> dict[str, Array]:
        measured, simulated = self.measurement, self.simulated
        datasets = {"histogram_edges": self._edges, "histogram": self._histogram(measured.maps["r_eff"])}
        if measured.analysis.harmonic:
            datasets["spectrum"] = measured.spectrum(measured.analysis.data - measured.mean_field)
            datasets["spectrum_scatter"] = simulated["null_spectrum"].std(axis=0, ddof=1)
        means = {
            name: rows.mean(axis=0)
            for name, rows in simulated.items()
            if name.endswith(("_histogram", "_spectrum"))
        }
        if measured.analysis.harmonic:
            # The mean field is the simulations' own, and has taken one part in so many of their power.
            taken = means["null_spectrum"] / (self.plan.run.realizations - 1)
            means |= {
                name: means[name] + taken
                for name in means.keys() & {"null_spectrum", "cnf_spectrum", "cnf_cn_spectrum"}
            }
        return datasets | dict(sorted(means.items()))

    def summary(self) -> Summary:
        measured, maps = self.measurement, self.measurement.maps
        summary: Summary = {
            "f_eff": measured.analysis.maker.f_eff,
            "r_eff_mean": maps["r_eff"].mean(),
            "sigma_median": np.median(maps["sigma"]),
            "sigma_null_median": np.median(maps["sigma_null"]),
            "snr_max": self._strength(maps["snr"]).max(),
            "fraction_above_3_sigma": np.mean(self._strength(maps["snr"]) > 3),
            "peaks": [self._peak(pixel, 0) for pixel in self._ranked(-self._strength(maps["snr"]))],
        }
        if self.plan.is_power:
            summary["cleanest"] = cleanest = [self.place(pixel, maps) for pixel in self._ranked(maps["r95"])]
            summary |= {"r95_min": cleanest[0]["r95"], "r95_min_lonlat_deg": cleanest[0]["lonlat_deg"]}
            summary["smoothed"] = [
                {
                    "fwhm_deg": fwhm,
                    "cleanest": [self.place(pixel, each) for pixel in self._ranked(each["r95"])],
                }
                for fwhm, each in measured.smoothed.items()
            ]
        if "noise_free" in maps:
            summary["error_over_sigma"] = _rms((maps["r_eff"] - maps["noise_free"]) / maps["sigma"])
        if "mask_difference" in maps:
            summary["mask_difference_over_sigma"] = _rms(maps["mask_difference"] / maps["sigma_null"])
        if measured.analysis.harmonic:
            summary["null_test"] = self.null_test(measured.analysis.data)
            summary["regions"] = [self._region(number) for number in range(len(self.plan.regions))]
        return summary

    def null_test(self, estimate: Array) -> Summary:
        """Is `estimate` more anisotropic than CMB and noise? And, as a spectrum asks, has it more power?"""
        excess, count = estimate - self.measurement.mean_field, len(self.simulated["monopole"])
        # The simulations lie closer to their own mean than other skies do.
        lever = count / (count - 1)
        sigma, p_value = null_test(
            self.measurement.spectrum(excess), lever**2 * self.simulated["null_spectrum"]
        )
        power = rank_p_value(self._strength(excess[0].real), self._strength(lever * self.simulated["monopole"]))
        return {"p_value": p_value, "sigma": sigma, "power_p_value": power}

    def _excess(self, row: Row) -> dict[str, Array]:
        # The data share no CMB with a simulation, so that their cross terms have no mean field.
        mean_field = self.measurement.mean_field
        return {
            term: row[term] - mean_field * (term not in ("data_cn", "chance")) for term in row if term != "f"
        }

    def _measure(self, row: Row) -> Row:
        """The few numbers of one simulation that the tests and the regions need."""
        measured, analysis, excess = self.measurement, self.measurement.analysis, self._excess(row)
        regions = self.plan.regions if analysis.harmonic else []
        maps = analysis.maker(np.array([excess["null"], excess["chance"]][: 1 + bool(regions)]))
        snr = left_out_snr(maps[0], measured.maps["sigma_null"] ** 2, self.plan.run.realizations)
        numbers = {
            "peak": np.array(
                [self._strength(each).max() for each in (snr, *(snr[region] for region in regions))]
            ),
            "region_means": np.array([maps[:, region].mean(axis=1) for region in regions]),
        }
        if analysis.harmonic:
            terms = [term for term in excess if term != "chance"]
            spectra = measured.spectrum(np.array([excess[term] for term in terms]))
            numbers |= {f"{term}_spectrum": each for term, each in zip(terms, spectra, strict=True)}
            numbers["monopole"] = excess["null"][0].real
        return numbers

    def _histograms(self, row: Row) -> Row:
        excess = {term: each for term, each in self._excess(row).items() if term != "chance"}
        maps = self.measurement.analysis.maker(np.array(list(excess.values())))
        return {f"{term}_histogram": self._histogram(each) for term, each in zip(excess, maps, strict=True)}

    @cached_property
    def _edges(self) -> FloatArray:
        r_eff, sigma = self.measurement.maps["r_eff"], self.measurement.maps["sigma_null"].mean()
        return np.linspace(min(r_eff.min(), -5 * sigma), max(r_eff.max(), 5 * sigma), HISTOGRAM_BINS + 1)

    def _histogram(self, values: FloatArray) -> FloatArray:
        edges = self._edges
        return np.histogram(values, HISTOGRAM_BINS, (edges[0], edges[-1]))[0] / values.size

    def _strength(self, values: Any) -> Any:
        """A foreground raises a power, but may give a correlation of two fields either sign."""
        return values if self.plan.is_power else np.abs(values)

    def _ranked(self, values: FloatArray) -> list[int]:
        output = self.plan.run.output
        return lowest_apart(
            values, self.measurement.analysis.maker.directions, output.ranked, output.separation_deg
        )

    def place(self, pixel: int, maps: Maps) -> Summary:
        direction, frame = self.measurement.analysis.maker.directions[pixel], self.plan.geometry.frame
        place = {"lonlat_deg": _lonlat(direction)}
        for name in FRAME_LETTERS if frame else ():
            rotation = frame_change(frame, name)
            place[f"{name}_deg"] = _lonlat(rotation.apply(direction) if rotation else direction)
        return place | {name: maps[name][pixel] for name in ("r_eff", "sigma", "snr", "r95") if name in maps}

    def _peak(self, pixel: int, area: int) -> Summary:
        """With the chance of a peak as high anywhere in the whole map (area 0), or in a region."""
        maps = self.measurement.maps
        p_value = rank_p_value(self._strength(maps["snr"][pixel]), self.simulated["peak"][:, area])
        return self.place(pixel, maps) | {"p_value": p_value, "significance": max(norm.isf(p_value), 0.0)}

    def _region(self, number: int) -> Summary:
        maps, pixels = self.measurement.maps, np.flatnonzero(self.plan.regions[number])
        value = maps["r_eff"][pixels].mean()
        sigma = np.sqrt(total_variance(*self.simulated["region_means"][:, number].var(axis=0, ddof=1)))
        region = {
            "name": self.plan.run.region[number].name,
            "area_deg2": pixels.size
            * hp.nside2pixarea(hp.npix2nside(self.measurement.analysis.maker.trusted.size), degrees=True),
            "r_eff": value,
            "sigma": sigma,
            "peak": self._peak(pixels[self._strength(maps["snr"][pixels]).argmax()], 1 + number),
        }
        if self.plan.is_power:
            region |= {
                "r95": upper_limit(value, sigma),
                "cleanest": self.place(pixels[maps["r95"][pixels].argmin()], maps),
            }
        return region


def _lonlat(direction: FloatArray) -> list[float]:
    return np.ravel(hp.vec2ang(direction, lonlat=True)).tolist()


def _rms(values: FloatArray) -> float:
    return float(np.sqrt(np.nanmean(values**2)))
