"""The command's arguments. Each flag is the option of the same name in Python."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

EXAMPLES = """\
examples:
  hatmatrix select uscrime "y ~ ."
  hatmatrix fit sales.csv "price ~ area + zone" --format json
  hatmatrix anova "trial-*.parquet" "yield ~ block + variety"
"""
CRITERIA = ("aic", "aicc", "bic", "cp", "adj_r2", "mdl")


class UsageError(Exception):
    """The arguments cannot be understood."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"hatmatrix {version('hatmatrix')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Options that are not typed stay unset, so that the functions' own defaults hold."""
    parser = _Parser(
        prog="hatmatrix",
        description="Linear models on a CSV or Parquet file of any size, or a bundled data set.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_own in (
        ("fit", "fit a model by least squares", _add_fit),
        ("select", "find the best subsets of a model's terms", _add_select),
        ("anova", "make an analysis of variance table", _add_anova),
    ):
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose}", argument_default=argparse.SUPPRESS
        )
        _add_shared(command)
        add_own(command.add_argument_group(name))
        _add_reader(command.add_argument_group("CSV files (an error names any that is needed)"))
    return parser


def _add_shared(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", nargs="+", help="files, a glob, a Parquet folder, or a bundled data set's name")
    add("formula", help='such as "y ~ x + g", in quotes; "y ~ ." takes every other column')
    add("--format", choices=("text", "csv", "json"), default="text", help="(default: text)")
    add("--weights", metavar="COLUMN", help="weights, inversely proportional to the variances")
    add("--offset", metavar="COLUMN", help="a known part of the response")
    add("--missing", choices=("warn", "drop", "raise"), help="incomplete rows (default: warn)")
    add("--threads", type=int, metavar="N", help="(default: every CPU available)")
    add("--progress", action=argparse.BooleanOptionalAction, help="(default: on a terminal)")


def _add_fit(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--covariance", choices=("classical", "HC0", "HC1", "HC2", "HC3"), help="HC: robust errors")
    add("--cluster", metavar="COLUMN", help="errors robust to correlation within these groups")
    add("--level", type=float, help="of the confidence intervals (default: 0.95)")


def _add_select(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--n-best", type=int, metavar="N", help="models to keep of each size (default: 1)")
    add("--max-size", type=int, metavar="N", help="most columns in a model, without the intercept")
    add("--include", action="append", metavar="TERM", help="a term in every model; repeatable")
    add(
        "--criterion",
        type=_criterion,
        help=f"seek only the best by {', '.join(CRITERIA)}, or by a penalty for each parameter",
    )
    add(
        "--hierarchy",
        action=argparse.BooleanOptionalAction,
        help="whether an interaction or a power needs its margins (default: it does)",
    )
    add("--time-limit", type=_seconds, metavar="SECONDS", help="or none (default: 60)")


def _add_anova(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--type", type=int, choices=(1, 2, 3), help="of the sums of squares (default: 2)")
    add("--random", action="append", metavar="FACTOR", help="a random factor; repeatable")


def _add_reader(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--delimiter", metavar="CHARACTER", help="between cells; 'tab' for a tab")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--thousands", metavar="MARK", help="between groups of digits")
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add("--skip-after-header", type=int, metavar="N", help="lines below it, such as units")
    add("--skip-footer", type=int, metavar="N", help="lines at the end, such as totals")
    add("--missing-values", action="append", metavar="TEXT", help="means missing; repeatable")
    add("--factors", action="append", metavar="COLUMN", help="holds labels; repeatable")
    add("--units", action="append", metavar="TEXT", help="to take off numbers; repeatable")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def _criterion(text: str) -> str | float:
    if text.lower() in CRITERIA:
        return text.lower()
    return _number(text, CRITERIA)


def _seconds(text: str) -> float | None:
    return None if text.lower() == "none" else _number(text, ["none"])


def _number(text: str, words: Sequence[str]) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {', '.join(words)} or a number"
        ) from None


def in_flags(message: str) -> str:
    """A message of the library, with its options spelled as the command takes them."""
    message = re.sub(r"csv_file\(\.\.\., .*?\) or (?=--)", "", message)
    message = message.replace("hierarchy=False", "--no-hierarchy")
    names = (
        "weights|offset|missing|threads|covariance|cluster|level|n_best|max_size|include|criterion"
        "|time_limit|type|random|delimiter|decimal|thousands|encoding|skip_\\w+|date_format"
    )
    return re.sub(
        rf"(?<![\w'\"(-])({names})=(\s?)", lambda found: f"--{found[1].replace('_', '-')} ", message
    )
