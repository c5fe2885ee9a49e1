"""Where the real test data is. It is not part of the project: some of it is for non-commercial use only."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SLIDELAKE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
CMU = DATA / "slides" / "cmu_small_region.svs"
