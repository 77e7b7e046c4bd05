"""Runs the peers that live in R."""

import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest


@dataclass
class SelfTimed:
    """What a peer in another process returns, so that its start-up is not held against it."""

    answer: object
    seconds: float


def run_r(timed_code, *, packages=(), setup="", answer="result", limit=None, **arrays):
    """Time `timed_code`, whose value is `result`, with the NumPy arrays bound to their names."""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    with tempfile.TemporaryDirectory() as folder:
        lines = [f'if (!require("{name}")) quit(status = 77)' for name in ("jsonlite", *packages)]
        for name, array in arrays.items():
            path = Path(folder, name)
            np.asarray(array, float).T.tofile(path)
            values = f'readBin("{path}", "double", {array.size})'
            lines.append(
                f"{name} <- " + (f"matrix({values}, {len(array)})" if array.ndim > 1 else values)
            )
        output = Path(folder, "answer.json")
        lines += [
            setup,
            f"started <- Sys.time(); result <- {{{timed_code}}}",
            'seconds <- as.numeric(Sys.time() - started, units = "secs")',
            f'write_json(list({answer}, seconds), "{output}", digits = NA, auto_unbox = TRUE)',
        ]
        script = Path(folder, "peer.R")
        script.write_text("\n".join(lines))
        try:
            done = subprocess.run(
                ["Rscript", script], capture_output=True, text=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            return SelfTimed(None, np.inf)
        if done.returncode == 77:
            pytest.skip(f"R lacks one of jsonlite, {', '.join(packages)}")
        assert done.returncode == 0, done.stderr
        return SelfTimed(*json.loads(output.read_text()))
