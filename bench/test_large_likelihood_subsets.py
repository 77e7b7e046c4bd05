"""Logit subsets on many rows: the time beside that of one fit, and the memory on files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hatmatrix as hm
from bench.test_large_data import run

SEARCH = """
import hatmatrix as hm, json
found = hm.best_subsets("y ~ .", sys.argv[1], model="logit", criterion="bic", time_limit=None)
print(json.dumps(found.proven))
"""
FIT = "import hatmatrix as hm; print(hm.logit('y ~ .', sys.argv[1]).deviance)"


def events(rows, seed=0, columns=40):
    """Columns correlated at 0.5, of which every other one matters a little."""
    slopes = np.random.default_rng(100).normal(0, 0.1, columns // 2)
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns))
    x += random.standard_normal((rows, 1))
    x *= np.sqrt(0.5)
    return x, 1.0 * (random.logistic(size=rows) < x[:, ::2] @ (slopes - slopes.mean()))


@pytest.mark.parametrize("model", ["logit", "poisson"])
def test_bic_at_1000000x40(race, model):
    x, y = events(1_000_000)
    race.ours(lambda: hm.best_subsets(x, y, model=model, criterion="bic"))

    def agree(found, fit):
        assert found.proven
        assert found.table().bic.iloc[0] <= fit.bic

    race.against("one fit", lambda: getattr(hm, model)(x, y), agree=agree, target=1 / 5)


def test_bic_on_parquet(figure, tmp_path):
    for rows in (1_000_000, 4_000_000):
        path, writer = tmp_path / "events.parquet", None
        for seed in range(rows // 250_000):
            x, y = events(250_000, seed)
            table = pa.table([*x.T, y], names=[*(f"x{j}" for j in range(40)), "y"])
            writer = writer or pq.ParquetWriter(path, table.schema, use_dictionary=False)
            writer.write_table(table)
        writer.close()
        proven, peak, seconds = run(SEARCH, path)
        _, fit_peak, fit_seconds = run(FIT, path)
        path.unlink()
        assert proven
        figure(f"{rows:,} rows: peak memory, and one fit's", f"{peak:.0f}, {fit_peak:.0f} MB")
        figure(f"{rows:,} rows: time, and one fit's", f"{seconds:.1f}, {fit_seconds:.1f} s")
