"""Small inputs on which other tools go wrong. The tests hold the right answers."""

import numpy as np
import pandas as pd

D = pd.DataFrame(
    {"y": [1, 3, 2, 5, 4, 7], "x": range(1, 7), "z": [1, 0, 0, 1, 1, 0], "g": list("aaabbb")}
)
G = pd.DataFrame({"g": list("aaabbbccc"), "y": [1, 2, 3, 3, 4, 5, 5, 6, 7]})
K = pd.DataFrame(
    {
        "block": list("111222333"),
        "treatment": list("abcabcabc"),
        "y": [10, 12, 15, 20, 23, 25, 30, 32, 36],
    }
)
E = pd.DataFrame(
    {"A": list("aaaaaabbbb"), "B": list("ppqqrrppqq"), "y": [1, 3, 4, 6, 8, 10, 2, 4, 9, 11]}
)
P = (np.column_stack([D.x + 10.0, D.z]), D.y.to_numpy(float))
Q = pd.DataFrame({"x": range(1, 9), "y": [1.1, 3.9, 9.2, 15.8, 25.3, 35.7, 49.4, 63.6]})
