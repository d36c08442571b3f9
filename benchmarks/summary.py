"""Turns the suite's results into Markdown tables of geometric means, and a plot."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import click

from autoptx.errors import UsageError
from benchmarks.cases import case_key
from benchmarks.records import Record, best_peer, read_records, set_name

HARD_BELOW = 0.8  # the best peer's share of the floor

_LIBRARIES = {
    "gimmik": ("GiMMiK", "s", "#e69f00"),
    "cublas": ("cuBLAS", "^", "#009e73"),
    "cusparse": ("cuSPARSE", "x", "#cc79a7"),
    "mixed": ("two libraries", "+", "#666666"),
}


def efficiency(record: Record) -> float:
    return float(record["floor_us"] / record["autoptx_us"])


def speed_up(record: Record) -> float | None:
    peer = best_peer(record)
    return peer[1] / float(record["autoptx_us"]) if peer else None


def peer_efficiency(record: Record, library: str = "") -> float | None:
    """Of one library, or else of the best."""
    times = [peer["us"] for name, peer in record["peers"].items() if library in ("", name)]
    return record["floor_us"] / min(times) if times else None


def is_hard(record: Record) -> bool:
    """By the survey if it has the case, so that the set is the same from run to run."""
    if record["hard"] is not None:
        return bool(record["hard"])
    return (peer_efficiency(record) or 1) < HARD_BELOW


def group_by_set(records: Iterable[Record]) -> dict[str, list[Record]]:
    sets = defaultdict(list)
    for record in records:
        sets[set_name(record)].append(record)
    return sets


def render_tables(records: Sequence[Record]) -> str:
    measured = [record for record in records if "error" not in record]
    by_key = {case_key(record): record for record in measured}

    def of_aligned(record: Record) -> float | None:
        aligned = by_key.get(case_key(record | {"odd_pitch": False}))
        return efficiency(record) / efficiency(aligned) if aligned and record["odd_pitch"] else None

    def dependent_gain(record: Record) -> float | None:
        dependent = record["autoptx_dependent_us"]
        return dependent and record["autoptx_us"] / dependent

    def row(name: str, group: Sequence[Record]) -> list[str]:
        def mean(figure: Callable[[Record], float | None], unit: str = "") -> str:
            values = [value for value in map(figure, group) if value]
            partial = f" ({len(values)} cases)" * (len(values) < len(group))
            return f"{geometric_mean(values):.3f}{unit}{partial}" if values else ""

        worst = min(filter(None, map(speed_up, group)), default=None)
        return [
            *(name, str(len(group)), mean(efficiency), mean(peer_efficiency)),
            *(mean(lambda record: peer_efficiency(record, "cublas")), mean(speed_up, "x")),
            *(f"{worst:.3f}x" if worst else "", mean(dependent_gain, "x"), mean(of_aligned)),
        ]

    rows = []
    for name, group in group_by_set(measured).items():
        rows.append(row(name, group))
        if hard := [record for record in group if record["streaming"] and is_hard(record)]:
            rows.append(row("its hard cases", hard))
    heads = ["Set", "Cases", "autoptx", "Best peer", "cuBLAS", "Speed-up", "Its worst"]
    heads += ["Dependent launch", "Of aligned speed"]
    cards = ", ".join(sorted({record["gpu"] for record in measured}))
    parts = [f"Shares of the memory floor, and speed-ups over the best peer, on {cards}."]
    parts.append(_table(heads, rows))

    lost = [
        (ours / peer[1] - 1, set_name(record), record["matrix"], ours, peer)
        for record in measured
        if (peer := best_peer(record)) and peer[1] < (ours := record["autoptx_us"])
    ]
    parts.append(f"Lost cases: {len(lost)} of {len(measured)}.")
    if lost:
        rows = [
            [name, matrix, f"{ours:.2f}", f"{time:.2f}", _LIBRARIES[library][0], f"{slower:.1%}"]
            for slower, name, matrix, ours, (library, time) in sorted(lost, reverse=True)
        ]
        heads = ["Set", "Operator", "autoptx (us)", "Best peer (us)", "Peer", "Slower by"]
        parts.append(_table(heads, rows))
    if failed := [[set_name(r), r["matrix"], r["error"]] for r in records if "error" in r]:
        parts.append(_table(["Set", "Operator", "Why it was not measured"], failed))
    return "\n\n".join(parts)


def plot(records: Sequence[Record], path: Path) -> None:
    """A panel for each streaming set, with the operators that are hardest for the peers first."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    sets = group_by_set(r for r in records if "error" not in r and r["streaming"])
    if not sets:
        raise UsageError("there is no streaming case to plot")
    figure = Figure(figsize=(14, 3.2 * len(sets)), layout="constrained")
    panels = figure.subplots(len(sets), squeeze=False)[:, 0]
    for axes, (name, group) in zip(panels, sets.items(), strict=True):
        group.sort(key=lambda record: peer_efficiency(record) or 0)
        axes.axhline(1, color="#999999", linewidth=0.6)
        for library, (label, marker, colour) in _LIBRARIES.items():
            shares = [peer_efficiency(record, library) for record in group]
            if any(shares):
                axes.plot(shares, marker, color=colour, markersize=3, label=label)
        axes.plot(list(map(efficiency, group)), "o", color="#0072b2", markersize=4, label="autoptx")
        labels = [record["matrix"] for record in group]
        size = 5.5 if len(group) > 80 else 8
        axes.set_xticks(range(len(group)), labels, rotation=90, fontsize=size, parse_math=False)
        axes.set(title=name, ylabel="memory floor / time", ylim=(0, None), xlim=(-1, len(group)))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "autoptx"}):
        figure.savefig(path, metadata={"Date": None})


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |"
        for line in lines
    )


@click.command(help=__doc__)
@click.argument("results", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--plot", "plot_path", type=Path, help="Write the plot here, as in plot.svg.")
def main(results: tuple[Path, ...], plot_path: Path | None) -> None:
    try:
        records = list(read_records(results).values())
        click.echo(render_tables(records))
        if plot_path:
            plot(records, plot_path)
    except UsageError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
