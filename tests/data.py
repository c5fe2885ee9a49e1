"""Where the real test data is. It is not part of the project: some of it is for non-commercial use only."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SLIDELAKE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
CMU = DATA / "slides" / "cmu_small_region.svs"


def need(thing, what):
    """`thing`, if this machine has it. Otherwise the test skips or, in CI, fails."""
    if not thing:
        import pytest  # the GPU benchmark runs without it

        (pytest.fail if os.environ.get("SLIDELAKE_TEST_REQUIRE_ALL") else pytest.skip)(f"needs {what}")
    return thing


def real(name):
    need((DATA / name).exists(), f"the real test data at {DATA}")
    return DATA / name
