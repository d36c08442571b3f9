"""Spellings that several templates need."""

from collections.abc import Iterator, Sequence

from autoptx.integers import ceil_div


def braces(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def words(registers: Sequence[str], word: str) -> tuple[str, str]:
    """The type suffix and the operand of an access that moves `registers` at once."""
    if len(registers) == 1:
        return word, registers[0]
    return f"v{len(registers)}.{word}", braces(registers)


def vectors(registers: Sequence[str], word: str) -> Iterator[tuple[int, str, str]]:
    """The offset, the type suffix and the operand of each 16-byte access to consecutive words."""
    size = int(word[1:]) // 8
    for first in range(0, len(registers), 16 // size):
        yield first * size, *words(registers[first : first + 16 // size], word)


def moved(registers: Sequence[str], first: int, count: int, size: int) -> tuple[str, str, int]:
    """The type suffix and the operand of an access to `count` elements of `size` bytes, from number
    `first` of those that `registers` hold. The last result is that element's place in its register.
    """
    word_size = max(4, size)
    index, within = divmod(first, word_size // size)
    if count * size < word_size:
        return f"u{8 * count * size}", registers[index], within
    return *words(registers[index:][: count * size // word_size], f"b{8 * word_size}"), 0


def guard(predicate: str) -> str:
    return f"@{predicate} " if predicate else ""


def insert_selector(size: int, index: int) -> str:
    """For `prmt word, word, element`: puts an element of `size` bytes at `index` of the word."""
    nibbles = [4 + byte % size if byte // size == index else byte for byte in range(4)]
    return "0x" + "".join(map(str, reversed(nibbles)))


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def divide(quotient: str, remainder: str, value: str, divisor: int) -> str:
    """Divides a register below 2^31 by a constant, which ptxas would do the slow, general way.

    Neither result may be `value` itself.
    """
    shift = (divisor - 1).bit_length()
    if divisor == 1 << shift:
        return (
            f"    shr.u32 {quotient}, {value}, {shift};\n"
            f"    and.b32 {remainder}, {value}, {divisor - 1};\n"
        )
    reciprocal = ceil_div(1 << 31 + shift, divisor)
    return (
        f"    mul.hi.u32 {quotient}, {value}, {reciprocal};\n"
        f"    shr.u32 {quotient}, {quotient}, {shift - 1};\n"
        f"    mad.lo.s32 {remainder}, {quotient}, -{divisor}, {value};\n"
    )
