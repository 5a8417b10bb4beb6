import h5py
import numpy as np
import pytest
from support import BIN, launch

WRITING = """
import sys
from pathlib import Path
import numpy as np
from hpcfg.files.ledger import Ledger
from hpcfg.parallel import writer
from hpcfg.parallel.scatter import scatter
from hpcfg.parallel.world import World

def record(index):
    return {"chi2": index, "modes": np.full(3, index), "r_draws": np.full(40, index), "r_map": index}

world, writer.BLOCK_BYTES = World.join(), 400
Path("journal").mkdir(exist_ok=True)
ledger = world.on_root(lambda: Ledger.open(Path.cwd()))
journal = Path(f"journal/{world.rank}.journal")
scatter(world, ledger, journal, "fit", int(sys.argv[1]), lambda indices: map(record, indices))
writer.write_results(world, ledger, {}, lambda: None)
"""


@pytest.mark.parametrize("hdf5", ["serial", pytest.param("parallel", marks=pytest.mark.slow)])
def test_rows_written_in_many_blocks_land_at_their_index(request, tmp_path, hdf5):
    folder = BIN if hdf5 == "serial" else request.getfixturevalue("reference_env")
    for count in (7, 23):  # the second launch reads the first one's rows from results.h5
        launch(folder / "python", "-c", WRITING, count, ranks=3, cwd=tmp_path, bin_folder=folder)
        with h5py.File(tmp_path / "results.h5") as results:
            for path in ("chi2", "modes", "r_draws", "r_map"):
                assert results[path].shape[0] == count and np.all(np.arange(count) == results[path][()].T)
