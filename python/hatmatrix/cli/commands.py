"""What each command computes: a call of the library with the options that were typed."""

import os
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import pandas as pd

import hatmatrix as hm
from hatmatrix import datasets
from hatmatrix.cli.arguments import UsageError
from hatmatrix.cli.output import Answer
from hatmatrix.errors import DataError
from hatmatrix.models.description import design_note, model_title
from hatmatrix.report import Report
from hatmatrix.report.text import as_text
from hatmatrix.sources.csv.options import CsvFile, csv_file

SHARED = ("weights", "offset", "missing", "threads", "progress")
READER = tuple(field.name for field in fields(CsvFile) if field.name != "paths")


def _typed(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if name in options}


def _open(options: Namespace) -> Any:
    """The data named. A file comes before a bundled data set of the same name."""
    if "~" not in options.formula:
        raise UsageError(f'end with a formula in quotes, such as "y ~ x", not {options.formula!r}')
    reader = _typed(options, *READER)
    name = options.data[0]
    bare = len(options.data) == 1 and name.isidentifier()
    if bare and name in datasets.names() and not os.path.isfile(name):
        if reader:
            flag = next(iter(reader)).replace("_", "-")
            raise UsageError(f"--{flag} is for CSV files, and {name} is a bundled data set")
        return datasets.load(name)
    if bare and not os.path.exists(name):
        known = ", ".join(datasets.names())
        raise DataError(f"there is no file or data set {name!r}; the data sets are {known}")
    return csv_file(options.data, **reader) if reader else options.data


def _fit(options: Namespace) -> Answer:
    fit = hm.ols(
        options.formula, _open(options), **_typed(options, *SHARED, "covariance", "cluster")
    )
    table = fit.table(**_typed(options, "level"))
    measures = ("n", "rank", "df_resid", "rss", "sigma", "r2", "adj_r2", "loglik", "aic", "bic")
    facts = {"formula": options.formula} | {name: getattr(fit, name) for name in measures}
    report = _at_level(fit, table, options.level) if "level" in options else fit
    return Answer(report, table.rename_axis([*table.index.names[:-1], "term"]).reset_index(), facts)


def _at_level(fit: Any, table: pd.DataFrame, level: float) -> str:
    """The fit's report, with these intervals in place of its own at 95%."""
    usual = fit._report()
    first, *rest = usual.parts
    if first.index.equals(table.index):
        first = first.assign(lower=table["lower"], upper=table["upper"])
    else:
        first = table  # The report of several responses has no intervals.
    return as_text(Report(usual.title, [first, f"Intervals are at {100 * level:g}%.", *rest]))


def _select(options: Namespace) -> Answer:
    own = ("n_best", "max_size", "include", "criterion", "hierarchy", "time_limit")
    found = hm.best_subsets(options.formula, _open(options), **_typed(options, *SHARED, *own))
    return Answer(
        found, found.table(), {"formula": options.formula, "n": found.n, "proven": found.proven}
    )


def _anova(options: Namespace) -> Answer:
    fit = hm.ols(options.formula, _open(options), **_typed(options, *SHARED))
    table = hm.anova(fit, **_typed(options, "type", "random"))
    facts = {"formula": options.formula, "n": fit.n}
    title = model_title("Analysis of variance", fit.design.schema)
    report = as_text(Report(title, [table, design_note(fit.design)]))
    return Answer(report, table.rename_axis("term").reset_index(), facts)


COMMANDS: dict[str, Callable[[Namespace], Answer]] = {
    "fit": _fit,
    "select": _select,
    "anova": _anova,
}
