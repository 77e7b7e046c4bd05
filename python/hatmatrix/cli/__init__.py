"""The `hatmatrix` command. Whatever goes wrong, the user gets one line and a status."""

import atexit
import contextlib
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from hatmatrix.cli.arguments import UsageError, build_parser, in_flags
from hatmatrix.errors import DataError, FormulaError, HatmatrixWarning, NotEstimableError
from hatmatrix.printing import printable

__all__ = ["main"]

FAILED = 1
MISUSED = 2
# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141
_OBJECTS_PER_COLLECTION = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, by default with the arguments of this process, and return its status."""
    try:
        _run(arguments)
    except UsageError as error:
        return _fail(str(error), MISUSED)
    except (DataError, FormulaError, NotEstimableError) as error:
        return _fail(in_flags(str(error)), FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except (OSError, ImportError) as error:
        _discard_output()
        return PIPE_CLOSED if _is_closed_pipe(error) else _fail(str(error), FAILED)
    except MemoryError:
        return _fail("out of memory; use fewer terms, or factors with fewer levels", FAILED)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        details = "run it again as `python -X dev -m hatmatrix ...` to see where"
        return _fail(f"unexpected {type(error).__name__}: {error} ({details})", FAILED)
    return 0


def _collect_seldom() -> None:
    """Spare the process a search for garbage among all that imports make, now and at its exit."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _run(arguments: Sequence[str] | None) -> None:
    options = vars(build_parser().parse_args(arguments))
    command, output_format = options.pop("command"), options.pop("format")
    if "~" not in (formula := options.get("formula", "~")):
        raise UsageError(f'end with a formula in quotes, such as "y ~ x", not {formula!r}')
    if arguments is None and isinstance(sys.stdout, io.TextIOWrapper):
        # A report is for the terminal, whatever it can show. Data must lose nothing.
        if output_format == "text":
            sys.stdout.reconfigure(errors="backslashreplace")
        else:
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    if arguments is None:
        _collect_seldom()
    # Imported only now, so that help and mistakes of usage are answered at once.
    from hatmatrix.cli.commands import COMMANDS
    from hatmatrix.cli.output import write

    notes: list[str] = []

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if (note := in_flags(str(message))) not in notes:
            notes.append(note)
            _say(f"warning: {note}")

    with warnings.catch_warnings(action="always", category=HatmatrixWarning):
        warnings.showwarning = show_once
        write(COMMANDS[command](options), output_format, notes)
    sys.stdout.flush()


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)  # Windows mostly says the first
    return isinstance(error, BrokenPipeError)


def _fail(message: str, status: int) -> int:
    _say(f"error: {message}")
    return status


def _say(message: str) -> None:
    line = " ".join(piece.strip() for piece in message.splitlines())
    with contextlib.suppress(OSError):
        # Messages quote the data, whose control characters must not drive the terminal.
        print(f"hatmatrix: {printable(line)}", file=sys.stderr)


def _discard_output() -> None:
    """Keep the interpreter from failing again when it flushes standard output at exit."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
