"""The time and peak memory of each public call at a tiny size, a usual one and ten times that."""

import pytest
from growth_cases import CASES


@pytest.mark.parametrize("scale", ["tiny", "usual", "tenfold"])
@pytest.mark.parametrize("name", CASES)
def test_growth(gauge, name, scale):
    unit, tiny, usual, make = CASES[name]
    size = {"tiny": tiny, "usual": usual, "tenfold": 10 * usual}[scale]
    gauge((f"`{name}`", f"{tiny}, {usual:,} {unit}"), make(size))
