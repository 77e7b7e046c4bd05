import contextlib
import io

import numpy as np
import pytest
from sklearn import decomposition, linear_model, model_selection, pipeline, preprocessing

import hatmatrix as hm
from bench.agreement import close
from bench.problems import regression
from hatmatrix.models.biased import cross_products, sample, spectrum

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
PENALTIES = np.geomspace(1e-2, 1e5, 100)
COMPONENTS = 20


def ridge_by_svd(x, y):
    left, values, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    kept, effects = values[:, None] ** 2 / (values[:, None] ** 2 + PENALTIES), (y - y.mean()) @ left
    residuals = (y - y.mean())[:, None] - left @ (kept * effects[:, None])
    best = np.square(residuals / (1 - 1 / len(y) - left**2 @ kept)).sum(axis=0).argmin()
    return effects * values / (values**2 + PENALTIES[best]) @ right


@pytest.mark.parametrize(
    ("rows", "columns", "target"),
    [
        (100_000, 100, 40),
        (500, 20, 5),
        *[(*shape, 2) for shape in ((100, 700), (500, 10_000), (1000, 3000), (230, 4100))],
    ],
)
def test_ridge(race, rows, columns, target):
    x, y = regression(rows, columns)
    race.ours(lambda: hm.ridge(x, y, grid=PENALTIES, scale=False).coef.to_numpy()[1:])
    race.against(
        "RidgeCV",
        lambda: linear_model.RidgeCV(PENALTIES).fit(x, y).coef_,
        agree=close(),
        target=target,
    )
    race.against("numpy.linalg.svd", lambda: ridge_by_svd(x, y), agree=close())


def spectra(rows, columns, responses):
    """With enough structure for 20 components to stand clear of rounding."""
    x, y = regression(rows, columns, responses)
    random = np.random.default_rng(0)
    factors = random.standard_normal((rows, 40)) * np.geomspace(3, 0.1, 40)
    return x + factors @ random.standard_normal(
        (40, columns)
    ), y + factors @ random.standard_normal((40, responses))


@pytest.mark.parametrize("shape", [(215, 1000), (330, 2500)], ids=str)
def test_ridge_on_smooth_spectra(race, shape):
    """Too ill conditioned for the cross-products that scikit-learn takes whatever the data."""
    x, y = spectra(*shape, 1)
    x = x.cumsum(axis=1) / 100
    race.ours(lambda: hm.ridge(x, y[:, 0], grid=PENALTIES, scale=False).coef.to_numpy()[1:])
    peer = linear_model.RidgeCV(PENALTIES)
    race.against("RidgeCV", lambda: peer.fit(x, y[:, 0]).coef_, agree=close(1e-5))


SHAPES = [(60, 401, 1), (100_000, 200, 1), (1000, 10_000, 1), (10_000, 500, 10)]
SHAPES += [(90, 701, 1), (150, 1050, 1), (20_000, 120, 2), (300, 2000, 1), (1200, 600, 1)]
SHAPES += [(210, 1300, 1)]


@pytest.mark.parametrize(("rows", "columns", "responses"), SHAPES)
def test_pls(race, rows, columns, responses):
    from ikpls.numpy import PLS

    x, y = spectra(rows, columns, responses)

    def peer(algorithm):
        model = PLS(algorithm=algorithm, scale_Y=False)
        model.fit(x, y, COMPONENTS)
        return model.B[-1] / model.X_std.T

    race.ours(lambda: hm.pls(x, y, components=COMPONENTS).coef.to_numpy()[1:])
    for algorithm in (1, 2):
        race.against(
            f"ikpls, algorithm {algorithm}",
            lambda a=algorithm: peer(a),
            agree=close(1e-6),
            target=2,
        )


@pytest.mark.parametrize(("rows", "columns", "responses"), SHAPES)
def test_pls_cross_validation(race, rows, columns, responses):
    from ikpls.fast_cross_validation.numpy import PLS

    (x, y), folds = spectra(rows, columns, responses), np.arange(rows) % 10

    def squares(held, predicted):
        return np.square(predicted - held).sum(axis=(1, 2))

    def peer():
        model = PLS(algorithm=1 if columns > rows else 2, scale_Y=False)
        with contextlib.redirect_stdout(io.StringIO()):
            by_fold = model.cross_validate(x, y, COMPONENTS, folds, squares, n_jobs=1, verbose=0)
        return sum(by_fold.values()) / y.size

    race.ours(lambda: hm.pls(x, y, max_components=COMPONENTS, groups=folds).cv.mse[1:])
    race.against("ikpls", peer, agree=close(1e-6), target=2)


@pytest.mark.parametrize(("rows", "columns"), [(60, 401), (20_000, 100), (500, 3000)])
def test_pcr_cross_validation(race, rows, columns):
    (x, y), folds = spectra(rows, columns, 1), np.arange(rows) % 10

    def peer():
        solver = "covariance_eigh" if rows > columns else "arpack"
        steps = (
            preprocessing.StandardScaler(),
            decomposition.PCA(svd_solver=solver),
            linear_model.LinearRegression(),
        )
        grid, split = (
            {"pca__n_components": [1, 5, 10, 15, 20]},
            model_selection.PredefinedSplit(folds),
        )
        search = model_selection.GridSearchCV(
            pipeline.make_pipeline(*steps), grid, scoring="neg_mean_squared_error", cv=split
        )
        return -search.fit(x, y).cv_results_["mean_test_score"]

    race.ours(lambda: hm.pcr(x, y, groups=folds).cv.mse[[1, 5, 10, 15, 20]])
    race.against("scikit-learn, 5 counts only", peer, agree=close(1e-6), target=5)


def svd_of_all_columns(wide, _):
    left, values, _ = np.linalg.svd((wide.x - wide.centre) * wide.scaling.factor, False)
    return values[:-1], left[:, :-1]


def few_components(x, y):
    return hm.pls(x, y, components=5)


NO_CROSS_PRODUCTS = (spectrum, "_LEAST_FOR_CROSS_PRODUCTS", np.inf)
# Each has the work that it is for, a shape, and the attribute that switches it off.
FAST_PATHS = {
    "cross-products, tall": (hm.pcr, (2000, 800), NO_CROSS_PRODUCTS),
    "cross-products, wide": (hm.ridge, (500, 10_000), NO_CROSS_PRODUCTS),
    "QR first, wide": (hm.ridge, (45, 20_000), (spectrum, "_by_factorisation", svd_of_all_columns)),
    "SVD, not Jacobi": (hm.pcr, (500, 48), (spectrum, "_GRADED", 0)),
    "PLS on the rows": (few_components, (4000, 1000), (sample, "_COLUMNS_PER_PASS", np.inf)),
    "PLS by cross-products": (hm.pls, (20_000, 300), (cross_products, "_LEAST_WORK", np.inf)),
}


@pytest.mark.parametrize("name", FAST_PATHS)
def test_fast_path_pays(race, monkeypatch, name):
    model, shape, switch = FAST_PATHS[name]
    x, y = regression(*shape)
    race.ours(lambda: model(x, y).coef.to_numpy())
    monkeypatch.setattr(*switch)
    race.against("without it", lambda: model(x, y).coef.to_numpy(), agree=close(1e-6), target=1.5)
