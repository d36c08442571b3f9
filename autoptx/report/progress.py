"""Shows a search on stderr: live bars on a terminal, and a line for each job elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.text import Text

from autoptx.report.console import make_console
from autoptx.search import Event, Finished, Notice, Outcome, Progress, Started
from autoptx.search.job import OnEvent
from autoptx.text import format_span, printable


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
        disable=not console.is_interactive,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    tasks: dict[int, bars.TaskID] = {}
    overall = display.add_task("all", total=job_count, visible=job_count > 1, place="")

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
        elif isinstance(event, Finished):
            display.advance(overall)
            display.stop()
            on_outcome(event.outcome)
            display.start()

    with display:
        yield on_event
