"""Messages and progress bars on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache

lazy from rich.console import Console
lazy from rich.progress import Progress

LOG_INTERVAL_S = 60.0


@cache
def get_console() -> Console:
    """Return the console on standard error. Markup is off, so file names print verbatim."""
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def escape_unprintable(text: object) -> str:
    """Return `str(text)` with newlines and terminal control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that sets the completed amount of `total`.

    If standard error is not a terminal, a line is last_log_time every `LOG_INTERVAL_S` instead.
    """
    start_time = last_log_time = time.monotonic()
    with Progress(
        console=get_console(),
        transient=True,
        disable=not get_console().is_terminal,
        refresh_per_second=4,
        speed_estimate_period=600,
        redirect_stdout=sys.stdout.isatty(),  # redirected results must not go to standard error
    ) as bar:
        task = bar.add_task(title, total=total)

        def set_completed(completed: float) -> None:
            nonlocal last_log_time
            bar.update(task, completed=completed)
            now = time.monotonic()
            if bar.disable and completed and total and now - last_log_time > LOG_INTERVAL_S:
                last_log_time = now
                remaining = timedelta(
                    seconds=round((now - start_time) * (total - completed) / completed)
                )
                status = f"{completed / total:.1%}, {remaining} left"
                get_console().print(f"{datetime.now():%F %H:%M} {title}: {status}")

        yield set_completed


def iter_with_progress[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with progress_bar(title, total) as set_completed:
        for completed, item in enumerate(items, 1):
            yield item
            set_completed(completed)
