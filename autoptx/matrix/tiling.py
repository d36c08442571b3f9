"""Gathers the columns that some groups of rows use into steps of a fixed depth."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

PADDING = -1


def pack_steps(users: Mapping[T, int], depth: int) -> list[list[T]]:
    """Put items into steps of at most `depth`, so that each step concerns few groups.

    `users` gives, as bits, the groups that need each item. A step costs one tile for every
    group that needs any of its items. Items with the same users are taken in the order given.
    """
    alike: dict[int, list[T]] = defaultdict(list)
    for item, groups in users.items():
        alike[groups].append(item)

    steps, leftovers = [], {}
    for groups, items in alike.items():
        whole = len(items) - len(items) % depth
        steps += [items[first : first + depth] for first in range(0, whole, depth)]
        if items[whole:]:
            leftovers[groups] = items[whole:]

    while leftovers:
        concerned = max(leftovers, key=int.bit_count)
        step = leftovers.pop(concerned)
        while (room := depth - len(step)) and leftovers:
            # Splitting a leftover pays only where its part rides free.
            fitting = [
                g for g, rest in leftovers.items() if len(rest) <= room or not g & ~concerned
            ]
            if not fitting:
                break
            best = min(
                fitting, key=lambda g: (g & ~concerned).bit_count() - (g & concerned).bit_count()
            )
            step += leftovers[best][:room]
            concerned |= best
            if rest := leftovers.pop(best)[room:]:
                leftovers[best] = rest
        steps.append(step)
    return steps


def spread_over_banks(
    columns: Sequence[int], users: Mapping[int, int], bank: Mapping[int, int]
) -> list[int]:
    """Order columns so that those with the same users take the banks in turn."""
    seen: dict[tuple[int, int], int] = defaultdict(int)
    turn = {}
    for column in columns:
        turn[column] = seen[users[column], bank[column]]
        seen[users[column], bank[column]] += 1
    return sorted(columns, key=lambda column: (turn[column], column))


def place_in_loads(
    columns: Sequence[int], loads: Sequence[Sequence[int]], bank: Mapping[int, int]
) -> tuple[int, ...]:
    """Give a step's columns their positions, with no bank twice in a load where it can be helped.

    `loads` lists the positions that each load instruction reads together.
    """
    chosen: list[list[int]] = [[] for _ in loads]
    for column in sorted(columns):
        open_loads = [load for load in chosen if len(load) < len(loads[0])]
        min(open_loads, key=lambda load: sum(bank[c] == bank[column] for c in load)).append(column)
    placed = [PADDING] * sum(map(len, loads))
    for positions, load in zip(loads, chosen, strict=True):
        for position, column in zip(positions, load, strict=False):
            placed[position] = column
    return tuple(placed)
