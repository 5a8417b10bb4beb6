import pytest

from hpcfg.report.smica.verdict import verdict

DATA = {
    "model": "hybrid",
    "r": 0.01,
    "sigma": 0.002,
    "r_95": 0.013,
    "r_map": 0.01,
    "r_floor": -0.002,
    "n_fg": 2,
    "moments": 2,
    "converged": True,
    "interval_68": [0.008, 0.012],
    "profile_68": [0.0079, 0.0119],
    "chi2_p_value": None,
    "models": [{"model": "hybrid", "n_fg": 2, "r_map": 0.01, "sigma_fisher": 0.002}],
}
CELL = {
    "name": "case",
    "sky": "low",
    "sky_seed": 0,
    "bands": "split",
    "model": "blind",
    "n_fg": 2,
    "r_floor": -0.002,
    "r_true": 0.0,
    "r_mean": 1e-5,
    "r_mean_error": 3e-5,
    "r_scatter": 3e-4,
    "sigma_mean": 3e-4,
    "interval_68_mean": [-3e-4, 3e-4],
    "profile_68_mean": [-3e-4, 3e-4],
    "unconverged": 0,
}


def words(data=None, cell=None):
    summary = {"realizations": 96, "mode_count": "calibrated", "cells": [CELL, CELL | (cell or {})]}
    return " ".join(verdict({**summary, "data": DATA | (data or {})}))


@pytest.mark.parametrize(
    ("change", "alarm"),
    [
        ({"data": {"converged": False}}, "The fit did NOT converge"),
        ({"data": {"profile_68": [0.004, 0.012]}}, "r DEPENDS on the prior."),
        ({"data": {"models": [*DATA["models"], DATA["models"][0] | {"r_map": 0.02}]}}, "model: it peaks"),
        ({"cell": {"r_mean": 2e-4}}, "BIASED in case"),
        ({"cell": {"r_scatter": 4e-4}}, "SMALLER than the scatter in case"),
        ({"cell": {"profile_68_mean": [-9e-4, 3e-4]}}, "DEPENDS on the prior in case"),
        ({"cell": {"r_mean": 1e-3}}, "model on these skies: low"),
        ({"data": {"converged": False}}, "Do NOT trust r yet"),
        ({"data": {"chi2": 2294, "dof": 63, "chi2_p_value": 0.04, "chi2_sigmas": 9}}, "The fit is POOR"),
        ({"data": {"depths": [{"name": "W", "ratio": 5.6, "source": "splits"}]}}, "5.6 at W. Check the units"),
        ({"data": {"moments": 1}}, "too few frequencies"),
        ({"data": {"r_floor": 0.009}}, "quote the upper limit"),
        ({"cell": {"r_floor": 0}}, "LIFTS the mean r in case"),
        ({"cell": {"unconverged": 3}}, "3 fits did NOT converge"),
    ],
)
def test_each_trouble_is_named_when_and_only_when_it_is_there(change, alarm):
    assert alarm in words(**change) and alarm not in words()
