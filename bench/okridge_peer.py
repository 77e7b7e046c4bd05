"""OKRidge on one size: `python okridge_peer.py data.npy size seconds answer.json`.

It runs in an interpreter of its own. The data are centred, with the response last.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from okridge.tree import BNBTree

GAP = 1e-4

data, size, limit = np.load(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
start = time.perf_counter()
tree = BNBTree(data[:, :-1], data[:, -1])
_, slopes, gap, _, _ = tree.solve(size, gap_tol=GAP, time_limit=limit)
answer = {
    "columns": np.flatnonzero(slopes).tolist(),
    "proven": bool(gap <= GAP),
    "seconds": time.perf_counter() - start,
}
Path(sys.argv[4]).write_text(json.dumps(answer))
