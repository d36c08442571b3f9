"""Words and numbers as people read them."""


def printable(text: str) -> str:
    """`text` on one line, with control characters and undecodable bytes as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_seconds(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:#.3g}".removesuffix(".") + f" {unit}"
    return f"{seconds:.1f} s"


def format_cuda_version(number: int) -> str:
    """`13.0` for the driver's 13000."""
    return f"{number // 1000}.{number % 1000 // 10}"


def format_span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}..{high:,}"
