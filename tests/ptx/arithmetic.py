"""Instructions that compute each thread's result from that thread's operands."""

import operator

import numpy as np

from tests.ptx.decode import RAW, TYPES, elements, instruction
from tests.ptx.memory import PtxError
from tests.ptx.registers import to_taint

INTEGER = r"([su](?:16|32|64))"
FLOAT = r"(f32|f64)"
ANY = r"([bsu](?:16|32|64)|f32|f64)"

_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "rem": np.fmod,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "neg": np.negative,
    "abs": np.abs,
}
_COMPARISONS = {
    "geu": lambda a, b: ~(a < b),
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    **{"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge},
    "ne": lambda a, b: (a < b) | (a > b),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "gtu": lambda a, b: ~(a <= b),
}


def elementwise(operands, function, result, sources, shadow=None, texts=None):
    """The step for `d = function(*sources)`, where `result` and `sources` are types.

    An undefined byte of a source spoils the whole result, unless `shadow(values, shadows)` is
    given to work out which bytes it reaches.
    """
    dest, *texts = texts or operands.expect(1 + len(sources))
    dest, raw = operands.dest(dest, result), RAW[result]
    slots = [operands.source(text, kind) for text, kind in zip(texts, sources, strict=True)]
    typed = [(slot, TYPES[kind]) for slot, kind in zip(slots, sources, strict=True)]

    def step(machine, lanes):
        registers, taints = machine.values, machine.taints
        values = [registers[slot].view(dtype) for slot, dtype in typed]
        taint = 0
        for slot in slots:
            taint |= taints[slot]
        if taint and (taint := taint & lanes.bytes):
            if shadow is None:
                taint = machine.spread(taint)
            else:
                shadows = [machine.shadow(slot).view(dtype) for slot, dtype in typed]
                taint = to_taint(shadow(values, shadows))
        machine.write(dest, lanes, function(*values).view(raw), taint)

    return step


def rearrange(operands, function, result, data, controls=(), texts=None):
    """As `elementwise`, for a function that only moves the bits of `data` as `controls` say."""

    def shadow(values, shadows):
        moved = function(*shadows[: len(data)], *values[len(data) :]).view(RAW[result])
        for control in shadows[len(data) :]:
            moved = np.where(control != 0, ~np.zeros(1, moved.dtype), moved)
        return moved

    return elementwise(operands, function, result, [*data, *controls], shadow, texts)


@instruction(rf"(add|sub|min|max|div|rem)\.{INTEGER}")
@instruction(rf"(add|sub|mul)(?:\.rn)?\.{FLOAT}")
@instruction(rf"(min|max)\.{FLOAT}")
def binary(operands, name, kind):
    return elementwise(operands, _OPERATORS[name], kind, [kind] * 2)


@instruction(rf"div\.rn\.{FLOAT}")
def divide_floats(operands, kind):
    return elementwise(operands, np.divide, kind, [kind] * 2)


@instruction(r"(min|max)\.NaN\.f32")
def extreme_or_nan(operands, name):
    return elementwise(operands, np.minimum if name == "min" else np.maximum, "f32", ["f32"] * 2)


@instruction(rf"(sqrt|rcp)\.rn\.{FLOAT}")
def root_or_reciprocal(operands, name, kind):
    return elementwise(operands, np.sqrt if name == "sqrt" else np.reciprocal, kind, [kind])


@instruction(rf"copysign\.{FLOAT}")
def copy_sign(operands, kind):
    return elementwise(operands, lambda sign, size: np.copysign(size, sign), kind, [kind] * 2)


@instruction(r"(neg|abs)\.(s16|s32|s64|f32|f64)")
def unary(operands, name, kind):
    return elementwise(operands, _OPERATORS[name], kind, [kind])


@instruction(rf"(?:fma|mad)\.rn\.{FLOAT}")
def fused_multiply_add(operands, kind):
    wide, dtype = np.float64 if kind == "f32" else np.longdouble, TYPES[kind]
    return elementwise(
        operands, lambda a, b, c: (a.astype(wide) * b + c).astype(dtype), kind, [kind] * 3
    )


@instruction(r"fma\.rz\.f32")
def truncating_multiply_add(operands):
    def operation(a, b, c):
        exact = a.astype(np.longdouble) * b + c
        nearest = exact.astype(np.float32)
        return np.where(abs(nearest) > abs(exact), np.nextafter(nearest, np.float32(0)), nearest)

    return elementwise(operands, operation, "f32", ["f32"] * 3)


@instruction(rf"(mul|mad)\.(lo|hi)\.{INTEGER}")
@instruction(r"(mul|mad)\.(wide)\.([su](?:16|32))")
def multiply(operands, name, part, kind):
    bits = int(kind[1:])
    double = f"{kind[0]}{2 * bits}"
    wide, result = TYPES.get(double, object), double if part == "wide" else kind
    product = {
        "lo": np.multiply,
        "wide": lambda a, b: a.astype(wide) * b,
        "hi": lambda a, b: (a.astype(wide) * b.astype(wide) >> bits).astype(a.dtype),
    }[part]
    if name == "mul":
        return elementwise(operands, product, result, [kind] * 2)
    return elementwise(operands, lambda a, b, c: product(a, b) + c, result, [kind, kind, result])


@instruction(r"(and|or|xor)\.(pred|b16|b32|b64)")
def logic(operands, name, kind):
    def shadow(values, shadows):
        (a, b), (a_shadow, b_shadow) = values, shadows
        if name == "xor":
            return a_shadow | b_shadow
        if name == "or":
            a, b = ~a, ~b
        # A defined bit that settles the result hides an undefined one.
        return a_shadow & b_shadow | a_shadow & b | b_shadow & a

    return elementwise(operands, _OPERATORS[name], kind, [kind] * 2, shadow)


@instruction(r"not\.(pred|b16|b32|b64)")
def invert(operands, kind):
    return elementwise(operands, np.invert, kind, [kind], lambda _, shadows: shadows[0])


@instruction(r"(shl)\.(b(?:16|32|64))")
@instruction(r"(shr)\.([bsu](?:16|32|64))")
def shift(operands, name, kind):
    move = np.left_shift if name == "shl" else np.right_shift
    return rearrange(
        operands, lambda a, by: move(a, np.minimum(by, 64).astype(a.dtype)), kind, [kind], ["u32"]
    )


@instruction(r"bfe\.([su](?:32|64))")
def extract_field(operands, kind):
    bits = int(kind[1:])

    def function(a, start, length):
        start, length = (start & 255).astype(a.dtype), np.minimum(length & 255, bits)
        spare = (bits - length).astype(a.dtype)
        return a >> start << spare >> spare

    return rearrange(operands, function, kind, [kind], ["u32"] * 2)


@instruction(r"prmt\.b32")
def permute_bytes(operands):
    def function(a, b, selector):
        pool = (a | b.astype(np.uint64) << 32)[:, None]
        nibbles = selector[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
        chosen = (pool >> 8 * (nibbles & 7)).astype(np.uint8)
        return np.where(nibbles & 8, (chosen >> 7) * np.uint8(255), chosen).view(np.uint32)[:, 0]

    return rearrange(operands, function, "b32", ["b32"] * 2, ["b32"])


@instruction(rf"selp\.{ANY}")
def select(operands, kind):
    return rearrange(operands, lambda a, b, p: np.where(p, a, b), kind, [kind] * 2, ["pred"])


@instruction(rf"setp\.nan(\.or)?\.{FLOAT}")
def is_nan(operands, combine, kind):
    """An undefined value counts as NaN, since what a kernel then does must be safe too."""
    dest, *texts = operands.expect(4 if combine else 3)
    dest, slots = operands.dest(dest, "pred"), [operands.source(each, kind) for each in texts[:2]]
    earlier = operands.source(texts[2], "pred") if combine else None

    def step(machine, lanes):
        found = np.zeros(machine.width, bool)
        for slot in slots:
            found |= np.isnan(machine.values[slot].view(TYPES[kind]))
            if machine.taints[slot]:
                found |= machine.shadow(slot) != 0
        if combine:
            machine.write(dest, lanes, found | machine.values[earlier], machine.taints[earlier])
        else:
            machine.write(dest, lanes, found)

    return step


@instruction(rf"setp\.({'|'.join(_COMPARISONS)})(?:\.(and|or|xor))?\.{ANY}")
def compare(operands, name, combine, kind):
    test = _COMPARISONS[name] if name != "ne" or kind[0] == "f" else operator.ne
    if combine is None:
        return elementwise(operands, test, "pred", [kind] * 2)
    *texts, last = operands.expect(4)
    negated = last.startswith("!")

    def function(a, b, p):
        return _OPERATORS[combine](test(a, b), p ^ negated)

    def shadow(values, shadows):
        settled = combine != "xor" and (values[2] ^ negated) == (combine == "or")
        return ((shadows[0] != 0) | (shadows[1] != 0)) & ~np.array(settled) | shadows[2]

    texts.append(last.lstrip("!"))
    return elementwise(operands, function, "pred", [kind, kind, "pred"], shadow, texts)


@instruction(r"mov\.(pred|[bsu](?:16|32|64)|f32|f64)")
@instruction(r"cvta(?:\.to)?\.global\.(u64)")
def move(operands, kind):
    dest, source = operands.expect(2)
    if dest.startswith("{"):
        return _unpack(operands, kind, elements(dest), source)
    if source.startswith("{"):
        return _pack(operands, kind, dest, elements(source))
    return copy(operands.dest(dest, kind), operands.source(source, kind))


def copy(dest, source):
    def step(machine, lanes):
        machine.write(dest, lanes, machine.values[source], machine.taints[source])

    return step


def _part_type(kind, parts):
    if (part := f"b{int(kind[1:]) // len(parts)}") not in TYPES or kind[0] != "b":
        raise PtxError(f"a {kind} cannot be cut in {len(parts)}")
    return part


def _pack(operands, kind, dest, parts):
    def function(*values):
        return np.stack(np.broadcast_arrays(*values), axis=1).view(RAW[kind])[:, 0]

    sources = [_part_type(kind, parts)] * len(parts)
    return rearrange(operands, function, kind, sources, texts=[dest, *parts])


def _unpack(operands, kind, parts, source):
    part = _part_type(kind, parts)

    def extract(index):
        def function(whole):
            return whole.view(RAW[part])[index :: len(parts)].copy()

        return rearrange(operands, function, part, [kind], texts=[parts[index], source])

    steps = [extract(index) for index in range(len(parts))]

    def step(machine, lanes):
        for each in steps:
            each(machine, lanes)

    return step
