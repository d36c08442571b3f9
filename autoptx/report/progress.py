"""Shows a search on stderr: live bars on a terminal, and a line now and then elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from rich import progress as bars
from rich.live import Live
from rich.text import Text

from autoptx.report.console import make_console
from autoptx.search import Event, Finished, Notice, Outcome, Progress, Started
from autoptx.search.job import OnEvent
from autoptx.text import format_span, printable

REMINDER_SECONDS = 10.0  # between the lines that tell a log that the search goes on


@contextmanager
def show_progress(job_count: int, on_outcome: Callable[[Outcome], None]) -> Iterator[OnEvent]:
    """Yields the handler of events. The bars are cleared while `on_outcome` prints."""
    console = make_console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[place]}", markup=False),
        bars.TimeElapsedColumn(),
        console=console,
    )
    on_screen = ExitStack()
    tasks: dict[int, bars.TaskID] = {}
    overall = display.add_task("all", total=job_count, visible=job_count > 1, place="")

    def show_bars() -> None:
        # A Live that is started again would erase what was printed since it stopped.
        if console.is_interactive:
            live = Live(display, console=console, transient=True, redirect_stdout=False)
            on_screen.enter_context(live)

    def tell(message: str, style: str = "") -> None:
        console.print(Text(printable(message), style), soft_wrap=True)

    def on_event(event: Event) -> None:
        if isinstance(event, Notice):
            tell(event.message, "bold red" if event.alarm else "yellow")
            return
        if isinstance(event, Started | Finished) and event.index in tasks:
            display.remove_task(tasks.pop(event.index))  # a retried job starts twice
        if isinstance(event, Started):
            name = event.job.label
            tasks[event.index] = display.add_task(printable(name), total=None, place="")
            if not console.is_interactive:
                sizes = ", ".join(format_span(*span) for span in event.job.ranges)
                tell(f"{name}: tuning n = {sizes} on {event.gpu.name}")
        elif isinstance(event, Progress) and event.index in tasks:
            place = f"n = {event.n:,}"
            display.update(tasks[event.index], completed=event.done, total=event.total, place=place)
        elif isinstance(event, Finished) and event.outcome.job.is_part:
            if error := event.outcome.error:  # another form of its function may serve
                tell(f"{event.outcome.job.label}: {error}", "yellow")
        elif isinstance(event, Finished):
            display.advance(overall)
            on_screen.close()
            on_outcome(event.outcome)
            show_bars()

    def remind() -> None:
        all_jobs, *searches = display.tasks
        running, ended = map(_describe, searches), int(all_jobs.completed)
        idle = f"{ended} of {job_count} searches ended" if ended else "starting"
        tell(f"after {time.monotonic() - start:.0f} s: {'; '.join(running) or idle}")

    start = time.monotonic()
    with on_screen, nullcontext() if console.is_interactive else _repeating(remind):
        show_bars()
        yield on_event


def _describe(task: bars.Task) -> str:
    if task.total is None:
        return f"{task.description} is being planned"
    return f"{task.description} is at {task.percentage:.0f}%, {task.fields['place']}"


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` from a thread, since planning or storing a large A sends no event for long."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(REMINDER_SECONDS):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
