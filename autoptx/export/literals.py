"""Text and bytes as C source. A compiler reads a string far faster than a list of numbers."""

import re
from string import ascii_letters

_BYTES_PER_LINE = 1000  # 4,000 characters at most, within the 4,095 that C promises for a line
# A question mark could start a trigraph.
_NOT_PLAIN = re.compile(r'[^ -~]|["\\?]')
# Digits are escaped too, so that no escape needs padding to three digits.
_BINARY = [chr(byte) if chr(byte) in ascii_letters else f"\\{byte:o}" for byte in range(256)]


def string(text: str) -> str:
    """A string literal on one line."""
    named = {"\n": "\\n", "\t": "\\t"}
    characters = text.encode(errors="backslashreplace").decode("latin-1")
    escaped = _NOT_PLAIN.sub(
        lambda found: named.get(found[0], f"\\{ord(found[0]):03o}"), characters
    )
    return f'"{escaped}"'


def comment(text: str) -> str:
    """Text that can neither end a comment nor open one, in C or in Fortran."""
    return string(text).replace("*", "\\052")


def image(content: str | bytes) -> str:
    """PTX or a cubin as adjacent string literals. PTX keeps its lines, so that it can be read."""
    if isinstance(content, str):
        # A backslash of the text's own has become \134, so each \n is the end of a line.
        return string(content).replace("\\n", '\\n"\n"')
    starts = range(0, len(content), _BYTES_PER_LINE)
    lines = (content[start : start + _BYTES_PER_LINE].decode("latin-1") for start in starts)
    return "\n".join(f'"{line.translate(_BINARY)}"' for line in lines)
