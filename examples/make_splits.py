"""Add Planck's 353 GHz noise to a simulated sky, twice. Run it in the folder that holds the maps."""

import healpy as hp
import numpy as np

sky = hp.read_map("pysm_s1d1_353.fits", field=None)
variance = 2 * hp.read_map("plkvar_353.fits", field=None)
rng = np.random.default_rng(353)
for name in ("split1.fits", "split2.fits"):
    hp.write_map(
        name, sky + np.sqrt(variance) * rng.standard_normal(sky.shape), dtype=np.float32, overwrite=True
    )
