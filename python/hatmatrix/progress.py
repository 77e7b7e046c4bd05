"""The progress bar of long work."""

import sys
from typing import Self

QUIET_SECONDS = 1.0


def _watched() -> bool:
    """Whether somebody is likely to be looking: a terminal or a notebook, not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A context manager that shows a bar once the work has lasted a second.

    `show` is the user's `progress=`: None shows it on a terminal or in a notebook, True shows it
    anywhere and at once, False never. Work that nobody watches does not import tqdm.
    """

    def __init__(
        self, title: str, *, show: bool | None, total: float | None = None, unit: str = " rows"
    ) -> None:
        self._bar = None
        if show or (show is None and _watched()):
            from tqdm import tqdm

            delay = 0 if show else QUIET_SECONDS
            self._bar = tqdm(
                desc=title, total=total, unit=unit, unit_scale=True, leave=False, delay=delay
            )

    def advance(self, amount: float, note: str | None = None) -> None:
        """Count `amount` more units as done; `note` is shown after the bar."""
        if self._bar is not None:
            if note is not None:
                self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(amount)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
