"""The command's arguments. Each flag is the option of the same name in Python."""

import argparse
import re
from typing import NoReturn

import hatmatrix as hm

EXAMPLES = """\
examples:
  hatmatrix select uscrime "y ~ ."
  hatmatrix select birthwt "low ~ age + lwt + race + smoke + ht + ui" --model logit
  hatmatrix fit sales.csv "price ~ area + zone" --format json
  hatmatrix fit birthwt "low ~ lwt + smoke" --model logit --save model.json
  hatmatrix fit sleepstudy "Reaction ~ Days + (Days | Subject)"
  hatmatrix predict model.json new.csv --interval mean --keep id --format csv
  hatmatrix anova "trial-*.parquet" "yield ~ block + variety"
"""


class UsageError(Exception):
    """The arguments cannot be understood."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)  # argparse would print the whole usage first


class _ShowVersion(argparse.Action):
    """argparse's own needs the version beforehand, and looking it up would slow every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:  # type: ignore[override]
        print(f"hatmatrix {hm.__version__}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Options that are not typed stay unset, so that the functions' own defaults hold."""
    parser = _Parser(
        prog="hatmatrix",
        description="Linear models on a CSV or Parquet file of any size, or a bundled data set.",
        epilog=EXAMPLES,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_own in (
        ("fit", "fit a model", _add_fit),
        ("select", "find the best subsets of a model's terms", _add_select),
        ("anova", "make an analysis of variance table", _add_anova),
        ("predict", "predict each row of a file from a saved model", _add_predict),
    ):
        command = commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        )
        add_own(command)
        add = command.add_argument
        add("--format", choices=("text", "csv", "json"), default="text", help="(default: text)")
        add("--weights", metavar="COLUMN", help="weights, inversely proportional to the variances")
        add("--offset", metavar="COLUMN", help="a known part of the response")
        add("--threads", type=int, metavar="N", help="(default: every CPU available)")
        add("--progress", action=argparse.BooleanOptionalAction, help="(default: on a terminal)")
        _add_reader(command.add_argument_group("CSV files (an error names any that is needed)"))
    return parser


def _add_data(command: argparse.ArgumentParser, *, formula: bool = True) -> None:
    add = command.add_argument
    add("data", nargs="+", help="files, a glob, a Parquet folder, or a bundled data set's name")
    if formula:
        add("formula", help='such as "y ~ x + g", in quotes; "y ~ ." takes every other column')
        add("--missing", choices=("warn", "drop", "raise"), help="incomplete rows (default: warn)")


def _add_fit(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    models = (
        "ols",
        "mixed",
        "ridge",
        "pcr",
        "pls",
        "logit",
        "probit",
        "poisson",
        "negative_binomial",
    )
    add(
        "--model",
        choices=models,
        metavar="NAME",
        help=f"{', '.join(models)} (default: ols, or mixed if the formula has a term like (1 | g))",
    )
    add("--save", metavar="FILE", help="write the model as JSON, for `predict`")
    add("--level", type=float, help="of the intervals, which ridge lacks (default: 0.95)")
    add = command.add_argument_group(
        "ols, logit, probit, poisson and negative_binomial"
    ).add_argument
    add("--covariance", choices=("classical", "HC0", "HC1", "HC2", "HC3"), help="HC: robust errors")
    add("--cluster", action="append", metavar="COLUMN", help="correlated groups; once or twice")
    _add_absorb(command.add_argument_group("ols"))
    add = command.add_argument_group("mixed").add_argument
    add("--method", choices=("reml", "ml"), help="of estimating the variances (default: reml)")
    add = command.add_argument_group("ridge, pcr and pls").add_argument
    steps = "snv, msc or savgol:WINDOW:ORDER[:DERIVATIVE]; repeatable, and done in that order"
    add("--preprocess", action="append", type=_step, metavar="STEP", help=steps)
    add("--scale-responses", action="store_true", help="pls: let the responses count alike")
    add("--scale", action=argparse.BooleanOptionalAction, help="the regressors (default: scaled)")
    add("--penalty", type=_number_or_word, help="ridge: a number, loo (the default), gcv, hkb, ...")
    add("--components", type=_number_or_word, help="a number, cv (the default) or one-se")
    add("--max-components", type=int, metavar="N", help="pls: the most that are tried")
    add("--variance", type=float, metavar="SHARE", help="pcr: keep components that hold this much")
    add("--folds", type=_number_or_word, help="a number or loo (default: 10)")
    add("--groups", metavar="COLUMN", help="rows of one group stay in one fold")
    add("--seed", type=int, metavar="N", help="for dealing rows into folds (default: 0)")
    add = command.add_argument_group("poisson, and grouped logit and probit").add_argument
    add("--dispersion", choices=("fixed", "estimate"), help="estimate: allow for overdispersion")
    _add_events(of_events := command.add_argument_group("logit and probit"))
    add = of_events.add_argument
    add("--firth", action="store_true", help="logit: Firth's estimate, which is always finite")
    add("--prevalence", type=float, metavar="SHARE", help="logit: of cases, if sampled by outcome")


def _add_select(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    add("--model", metavar="NAME", default="ols", help="ols (the default), logit or poisson")
    add("--save", metavar="FILE", help="write the best model (by default by BIC), for `predict`")
    add("--size", type=int, metavar="N", help="with --save: write the best model of this size")
    add("--n-best", type=int, metavar="N", help="models to keep of each size (default: 1)")
    add("--max-size", type=int, metavar="N", help="largest size, without the intercept")
    add("--count", choices=("columns", "terms"), help="what a size counts (default: columns)")
    add("--ridge", type=float, metavar="PENALTY", help="rank by the RSS plus this ridge penalty")
    add("--include", action="append", metavar="TERM", help="a term in every model; repeatable")
    criteria = "aic, aicc, bic, ebic, cp, adj_r2, mdl, or a penalty per parameter"
    add("--criterion", type=_number_or_word, help=f"seek only the best by {criteria}")
    margins = "whether an interaction or a power needs its margins (default: it does)"
    add("--hierarchy", action=argparse.BooleanOptionalAction, help=margins)
    add("--time-limit", type=seconds, metavar="SECONDS", help="or none (default: 60)")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster that shares the search")
    _add_absorb(command.add_argument_group("ols"))
    _add_events(command.add_argument_group("logit"))


def _add_absorb(group: argparse._ActionsContainer) -> None:
    meaning = "a factor to allow for without columns, of any number of levels; repeatable"
    group.add_argument("--absorb", action="append", metavar="COLUMN", help=meaning)


def _add_events(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--event", metavar="LABEL", help="the outcome modelled (default: 1, or the later label)")
    add("--trials", metavar="COLUMN", help="the trials, where the response counts events")


def _add_anova(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    add("--type", type=int, choices=(1, 2, 3), help="of the sums of squares (default: 2)")
    add("--random", action="append", metavar="FACTOR", help="a random factor; repeatable")
    _add_absorb(command)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", help="a file that --save, or a fit's `save`, wrote")
    _add_data(command, formula=False)
    add("--interval", choices=("mean", "prediction"), help="adds the columns se, lower and upper")
    add("--level", type=float, help="of the intervals (default: 0.95)")
    add("--unseen", choices=("raise", "nan"), help="rows with a new level (default: raise)")
    add("--keep", nargs="+", action="extend", metavar="COLUMN", help="copy these to the output")
    add("--population", action="store_true", help="for a mixed model: leave the groups out")
    kinds = "of y itself, from a model of log(y) or Box-Cox; of PLS-DA: class, or scores"
    add("--kind", choices=("median", "mean", "class", "scores"), help=kinds)


def _add_reader(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--delimiter", metavar="CHARACTER", help="between cells; 'tab' for a tab")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--thousands", metavar="MARK", help="between groups of digits")
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--names", metavar="A,B,...", help="of the columns of a file that has no header")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add("--skip-after-header", type=int, metavar="N", help="lines below it, such as units")
    add("--skip-footer", type=int, metavar="N", help="lines at the end, such as totals")
    add("--missing-values", action="append", metavar="TEXT", help="means missing; repeatable")
    add("--factors", action="append", metavar="COLUMN", help="holds labels; repeatable")
    add("--units", action="append", metavar="TEXT", help="to take off numbers; repeatable")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def _number_or_word(text: str) -> float | str:
    """The function that takes the option knows which words are allowed."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()


def _step(text: str) -> object:
    name, *numbers = text.lower().split(":")
    if name in ("snv", "msc") and not numbers:
        return name
    if name != "savgol" or len(numbers) not in (2, 3) or not all(map(str.isdecimal, numbers)):
        raise UsageError(f"--preprocess takes snv, msc or the like of savgol:15:2:1, not {text!r}")
    window, order, derivative = map(int, [*numbers, "0"][:3])
    try:
        return hm.savgol(window, order, derivative=derivative)
    except hm.DataError as error:  # argparse would hide the reason
        raise UsageError(str(error)) from None


def seconds(text: str) -> float | None:
    """None for "none". argparse quotes the name of this function when the text is neither."""
    return None if text.lower() == "none" else float(text)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def in_flags(message: str) -> str:
    """A message of the library, with its options spelled as the command takes them."""
    message = re.sub(r"csv_file\(\.\.\., .*?\) or (?=--)", "", message)
    message = message.replace("is not one of None, ", "is not one of ")
    message = re.sub(r"\b(hierarchy|scale)=False", r"--no-\1", message)
    message = re.sub(r"\b(firth|scale)=True", r"--\1", message)
    names = (
        "weights|offset|missing|threads|covariance|cluster|level|n_best|max_size|include|criterion"
        "|time_limit|type|random|delimiter|decimal|thousands|encoding|skip_\\w+|date_format|names"
        "|penalty|(?:max_)?components|variance|folds|groups|seed|event|trials|prevalence|interval"
        "|absorb|unseen|kind|count|ridge|model|size|preprocess"
    )
    return re.sub(rf"(?<![\w'\"(-])({names})=\s?", lambda found: f"{flag(found[1])} ", message)
