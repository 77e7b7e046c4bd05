"""Saved models: the fields of a model as JSON. docs/model-format.md describes the format.

Every release must open the files of every earlier one, which tests/saved/ holds. So a new field
needs a default, and any other change a new FORMAT, with a step in `_read` that upgrades the old.
"""

import hashlib
import json
import math
import os
import shutil
import uuid
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

import cattrs
import numpy as np
from numpy.typing import NDArray

from hatmatrix import labels
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.errors import DataError
from hatmatrix.formulas.schema import Schema
from hatmatrix.models.biased.latent_root import LatentRootModel
from hatmatrix.models.biased.pcr import PcrModel
from hatmatrix.models.biased.pls_model import PlsDaModel, PlsModel
from hatmatrix.models.biased.ridge import RidgeModel
from hatmatrix.models.likelihood import LogitModel, NegativeBinomialModel, PoissonModel, ProbitModel
from hatmatrix.models.linear.absorbed import AbsorbedModel
from hatmatrix.models.linear.model import LinearModel
from hatmatrix.models.linear.multivariate import MultivariateModel
from hatmatrix.models.mixed import MixedModel
from hatmatrix.models.model import Deferred, Model
from hatmatrix.models.transformations.box_cox_model import BoxCoxModel
from hatmatrix.models.transformations.box_tidwell import BoxTidwellModel

FORMAT = 1
KINDS: dict[str, type[Model]] = {
    "least squares": LinearModel,
    "least squares with absorbed factors": AbsorbedModel,
    "multivariate least squares": MultivariateModel,
    "logit": LogitModel,
    "probit": ProbitModel,
    "Poisson": PoissonModel,
    "negative binomial": NegativeBinomialModel,
    "mixed": MixedModel,
    "ridge": RidgeModel,
    "principal components": PcrModel,
    "latent roots": LatentRootModel,
    "partial least squares": PlsModel,
    "PLS discriminant analysis": PlsDaModel,
    "Box-Cox": BoxCoxModel,
    "Box-Tidwell": BoxTidwellModel,
}


def load(path: str | os.PathLike[str], /) -> Any:
    """Read a model that `fit.save` wrote. It can do whatever does not need the training data.

    Nothing in the file is run. A file that is damaged, or of a newer format, is refused.

    Examples
    --------
    >>> hm.ols("waiting ~ eruptions", hm.datasets.load("faithful")).save("geyser.json")
    >>> hm.load("geyser.json").predict({"eruptions": [3]}).round(2).tolist()
    [65.66]
    """
    name = repr(os.fspath(path))
    try:
        return _read(name, json.loads(Path(path).expanduser().read_bytes()))
    except OSError as error:
        raise DataError(f"cannot read {name}: {error.strerror}") from error
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is damaged, or is not a saved model: {error}") from error


def _read(name: str, document: Any) -> Model:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise ValueError("it has no format number")
    version, kind, fields = document["format"], str(document.get("kind")), document.get("model")
    if version > FORMAT:
        raise DataError(
            f"{name} is of format {version}, and this hatmatrix reads formats up to {FORMAT}; "
            "upgrade it to a newer release"
        )
    if version < 1 or document.get("sha256") != _checksum(kind, fields):
        raise ValueError("its checksum does not match what it holds")
    if kind not in KINDS:
        raise DataError(f"{name} holds a {kind!r} model, which needs a newer hatmatrix")
    try:
        model = _converter().structure(fields, KINDS[kind])
    except cattrs.BaseValidationError as error:
        raise ValueError(cattrs.transform_error(error)[0]) from error
    if len(model.estimates.coef) != model.schema.intercept + model.schema.width:
        raise ValueError("its coefficients do not match its columns")
    return model


def write(model: Model, path: str | os.PathLike[str]) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    kind = next(kind for kind, of_class in KINDS.items() if type(model) is of_class)
    fields = _converter().unstructure(model)
    document = {"format": FORMAT, "kind": kind, "sha256": _checksum(kind, fields), "model": fields}
    target = Path(path).expanduser().resolve()
    if target.exists():
        _check_replaceable(target)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(json.dumps(document, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _check_replaceable(target: Path) -> None:
    """A slip in the path must not cost the user their data."""
    if not target.is_file():
        raise DataError(f"cannot save to {str(target)!r}, which is not a file")
    with target.open("rb") as file:
        if target.suffix.lower() != ".json" and file.read(1) not in (b"", b"{"):
            raise DataError(f"saving would write over {str(target)!r}, which is not a saved model")


def _checksum(kind: str, fields: object) -> str:
    """Of the content and not of the bytes, so that a file may be indented anew."""
    text = json.dumps([kind, fields], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _write_number(value: float) -> float | str:
    """JSON has no NaN or infinity, so they are text. A whole number of df stays one."""
    if not math.isfinite(value):
        return json.dumps(float(value))
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _write_array(array: NDArray[Any]) -> dict[str, object]:
    # The order is kept because the last digit of a product depends on it.
    by_columns = array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1])
    values = array.ravel("F" if by_columns else "C").tolist()
    return {
        "shape": list(array.shape),
        "order": "columns" if by_columns else "rows",
        "values": values if np.isfinite(array).all() else list(map(_write_number, values)),
    }


def _read_array(stored: dict[str, Any], kind: Any) -> NDArray[Any]:
    values = np.array(stored["values"], {Floats: float, Integers: np.intp, Booleans: bool}[kind])
    return values.reshape(stored["shape"], order="F" if stored["order"] == "columns" else "C")


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True)
    rules: list[tuple[Any, Any, Any]] = [
        (lambda kind: kind in (Floats, Integers, Booleans), _write_array, _read_array),
        (lambda kind: kind is Schema, lambda s: s.to_json(), lambda s, _: Schema.from_json(s)),
    ]
    for applies, to_json, from_json in rules:
        converter.register_unstructure_hook_func(applies, to_json)
        converter.register_structure_hook_func(applies, from_json)
    converter.register_unstructure_hook(float, _write_number)
    converter.register_structure_hook(float, lambda x, _: x if type(x) is int else float(x))
    converter.register_unstructure_hook(int, int)
    converter.register_unstructure_hook(bool, bool)
    converter.register_unstructure_hook(str, labels.to_json)
    converter.register_structure_hook(str, lambda name, _: labels.from_json(name))

    def is_deferred(kind: Any) -> bool:
        return get_origin(kind) is Deferred

    converter.register_unstructure_hook_factory(
        is_deferred, lambda kind: lambda part: converter.unstructure(part.value, get_args(kind)[0])
    )
    converter.register_structure_hook_func(
        is_deferred, lambda part, kind: Deferred.known(converter.structure(part, get_args(kind)[0]))
    )
    return converter
