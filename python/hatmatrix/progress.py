"""The progress bar of long work."""

import sys
import time
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn, Self

if TYPE_CHECKING:
    from tqdm import tqdm

QUIET_SECONDS = 1.0


def _watched() -> bool:
    """Whether somebody is likely to be looking: a terminal or a notebook, not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A context manager that shows a bar once the work has lasted a second.

    `show` is the user's `progress=`: None shows it on a terminal or in a notebook, True shows it
    anywhere and at once, False never. Quick work does not even import tqdm.
    """

    def __init__(
        self, title: str, *, show: bool | None, total: float | None = None, unit: str = " rows"
    ) -> None:
        self._title, self._show, self._total, self._unit = title, show, total, unit
        if show is not None:
            self._show = bool(show)  # NumPy's False is not False
        self._due = time.monotonic() + (0 if show else QUIET_SECONDS)
        self._done = 0.0
        self._bar: tqdm[NoReturn] | None = None

    def advance(self, amount: float, note: str | None = None) -> None:
        """Count `amount` more units as done; `note` is shown after the bar."""
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif self._show is not False and time.monotonic() >= self._due:
            self._open()
        if self._bar is not None and note is not None:
            self._bar.set_postfix_str(note, refresh=False)

    def _open(self) -> None:
        if not (self._show or _watched()):
            self._show = False
            return
        from tqdm import tqdm

        self._bar = tqdm(
            desc=self._title,
            total=self._total,
            initial=self._done,
            unit=self._unit,
            unit_scale=True,
            leave=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._bar is not None:
            self._bar.close()
