"""Conversions between seconds, samples and hops."""

import math
import subprocess
import sys

import numpy as np

from speechseq.core.timing import (
    EMBEDDING_HOP,
    count_hops,
    floor_to_hop,
    to_seconds,
    to_seconds_array,
)


def test_timing_imports_no_numpy():
    program = "import sys, speechseq.core.timing; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_hop_conversions_round_in_the_stated_direction():
    counts = range(3 * EMBEDDING_HOP)
    for count in counts:
        assert count_hops(count, EMBEDDING_HOP) == math.ceil(count / EMBEDDING_HOP)
        assert floor_to_hop(count, EMBEDDING_HOP) == count - count % EMBEDDING_HOP
    expected = [to_seconds(count, EMBEDDING_HOP) for count in counts]
    assert to_seconds_array(np.array(counts), EMBEDDING_HOP).tolist() == expected
