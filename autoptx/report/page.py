"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mako.template import Template

from autoptx.cache.catalog import Catalog
from autoptx.report.functions import function_lines
from autoptx.report.sections import Section
from autoptx.report.sparsity import png_picture

_PICTURE_SIDE = 240  # pixels
_THINNEST_PICTURE = 6


@dataclass(frozen=True)
class Axes:
    """Where n (on a log scale) and efficiency fall in a plot, in pixels."""

    decades: range
    highest: float

    width, height = 620, 280
    left, right, top, bottom = 62, 600, 12, 236

    @classmethod
    def around(cls, section: Section) -> "Axes":
        points = [point for curve in section.plotted.values() for point in curve]
        points += [(winner.timed_n, section.limit.share(winner)) for winner in section.winners]
        sizes, efficiencies = zip(*points, strict=True)
        first = math.floor(math.log10(min(sizes)))
        last = max(math.ceil(math.log10(max(sizes))), first + 1)
        # A product that mostly reads can beat the floor, which is that of a copy.
        return cls(range(first, last + 1), max(1, math.ceil(4 * max(efficiencies)) / 4))

    def x(self, n: float) -> float:
        share = (math.log10(n) - self.decades[0]) / (len(self.decades) - 1)
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, efficiency: float) -> float:
        return round(self.bottom - efficiency / self.highest * (self.bottom - self.top), 1)

    @property
    def levels(self) -> list[float]:
        step = math.ceil(self.highest / 2) / 4
        return [step * index for index in range(int(self.highest / step) + 1)]


def render_page(sections: Sequence[Section], catalog: Catalog) -> str:
    def describe_function(function: str) -> Iterator[str]:
        return function_lines(catalog.function(function))

    @cache
    def picture(matrix: str) -> tuple[str, int, int]:
        """Its address, and the height and width to show it at."""
        a = catalog.matrix(matrix)
        scale = _PICTURE_SIDE / max(a.shape)
        height, width = (max(round(side * scale), _THINNEST_PICTURE) for side in a.shape)
        return "data:image/png;base64," + base64.b64encode(png_picture(a)).decode(), height, width

    source = Path(__file__).with_name("page.html.mako").read_text(encoding="utf-8")
    template = Template(source, default_filters=["str", "printable", "h"], strict_undefined=True)
    helpers = {"picture": picture, "describe_function": describe_function, "Axes": Axes}
    return str(template.render(sections=sections, **helpers))
