"""The probe of the CPU, against what Linux says of it. `.ci/old_cpus` tries it on other CPUs."""

import platform
import sys
from pathlib import Path

import pytest

from hatmatrix._native._probe import instruction_sets

# The levels of the x86-64 psABI, in Linux's names: pni is SSE3, and abm is LZCNT.
V2 = {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"}
V3 = V2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}
V4 = V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
def test_the_probe_offers_the_builds_whose_every_instruction_the_cpu_has():
    flags = set(Path("/proc/cpuinfo").read_text(encoding="ascii").split())
    needs = {"avx512": V4, "avx2": V3, "baseline": set()}
    assert instruction_sets() == tuple(isa for isa in needs if needs[isa] <= flags)
