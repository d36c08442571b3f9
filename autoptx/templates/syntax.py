"""Spellings that several templates need."""

from collections.abc import Sequence


def braces(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def words(registers: Sequence[str], word: str) -> tuple[str, str]:
    """The type suffix and the operand of an access that moves `registers` at once."""
    if len(registers) == 1:
        return word, registers[0]
    return f"v{len(registers)}.{word}", braces(registers)


def guard(predicate: str) -> str:
    return f"@{predicate} " if predicate else ""


def insert_selector(size: int, index: int) -> str:
    """For `prmt word, word, element`: puts an element of `size` bytes at `index` of the word."""
    nibbles = [4 + byte % size if byte // size == index else byte for byte in range(4)]
    return "0x" + "".join(map(str, reversed(nibbles)))


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]
