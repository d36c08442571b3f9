"""Options and ranges of n, as messages and commands spell them."""

import os
from collections.abc import Iterable

from autoptx.lookup.hashing import ROUND_OFF
from autoptx.lookup.hints import Any
from autoptx.lookup.key import KEY_DEFAULTS
from autoptx.lookup.ranges import join_ranges


def format_ranges(ranges: Iterable[tuple[int, int]]) -> str:
    """Inclusive ranges, joined where they touch, as `--n` takes them."""

    def short(n: int) -> str:
        digits = str(n).rstrip("0")
        return f"{digits}e{len(str(n)) - 1}" if len(digits) == 1 and n >= 10_000 else str(n)

    return ",".join("..".join(map(short, sorted(set(ends)))) for ends in join_ranges(ranges))


def describe_option(name: str, value: Any) -> str:
    """One field of the key, such as `f32` or `beta=1`."""
    return str(value) if name == "dtype" else f"{name}={_option_text(value) or 'none'}"


def _option_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).removesuffix(".0")


def describe_round_off(count: int, nonzeros: int, remedy: str = "--chop {}") -> str:
    return (
        f"{count:,} of its {nonzeros:,} nonzeros look like round-off in place of zeros; "
        f"{remedy.format(ROUND_OFF)} makes them zero"
    )


def path_argument(path: str) -> str:
    """`path` in a form that a command does not take for an option."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def changed_options(options: dict[str, Any], align: int) -> dict[str, Any]:
    """The options, and the alignment, that are not at their defaults."""
    defaults = KEY_DEFAULTS | {"align": 16}
    given = options | {"align": align}
    return {name: value for name, value in given.items() if value != defaults.get(name)}


def option_flags(options: dict[str, Any], align: int) -> list[str]:
    """The words that give these options to a command."""
    words = []
    for name, value in changed_options(options, align).items():
        flag = "--allow-atomics" if name == "atomics" else "--" + name.replace("_", "-")
        words += [flag] if value is True else [flag, _option_text(value)]
    return words
