"""`autoptx candidates`."""

from typing import Any

import click

from autoptx.commands.shared.flags import (
    json_option,
    matrices_argument,
    problem_options,
    target_option,
)
from autoptx.commands.shared.output import print_json


@click.command()
@matrices_argument()
@target_option(required=True, help="The architecture, such as sm_90.")
@problem_options
@json_option
def candidates(paths: tuple[str, ...], target: str, as_json: bool, **settings: Any) -> None:
    """List the kernels that could be tried. Needs no GPU.

    A family or an algorithm that has no candidate is listed with the reason.

    \b
    Example:
      autoptx candidates m0.mtx --target sm_90 --dtype f16 --family mma-sp
    """
    from autoptx.commands.shared.problems import label_of, load_problem, report_rounding
    from autoptx.options import parse_align, parse_families
    from autoptx.plan import Planner
    from autoptx.problem.target import find_target

    architecture, families = find_target(target), parse_families(settings["family"])
    parse_align(settings["align"])
    problem = load_problem(paths, settings)
    report_rounding(problem, label_of(paths))
    menu = Planner(problem, architecture, families).menu()
    if as_json:
        fields = "name", "algorithm", "families", "design", "settings"
        listed = [{name: getattr(one, name) for name in fields} for one in menu.candidates]
        reasons = {
            "skipped": [one._asdict() for one in menu.skipped],
            "declined": [one._asdict() for one in menu.declined],
        }
        print_json({"target": architecture.name, "candidates": listed, **reasons})
        return

    from autoptx.report.console import print_line, print_table

    if menu.candidates:
        rows = ((one.name, ", ".join(one.families)) for one in menu.candidates)
        print_table(("candidate", "families"), rows)
    print_line(f"Candidates for {architecture.name}: {len(menu.candidates)}", "bold")
    for name, reason in (*menu.skipped, *menu.declined):
        print_line(f"No {name}: {reason}")
