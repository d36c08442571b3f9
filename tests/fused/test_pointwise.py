"""The code of each pointwise operator, on the interpreter and on a GPU."""

import itertools
import re

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.dtypes import DTYPES, F32
from autoptx.measure.operator_errors import absolute_error, relative_error
from autoptx.plan import polynomials
from autoptx.plan.ops import RegisterFile
from autoptx.plan.pointwise import literal, lower, operate
from autoptx.problem.graph import OPERATORS, apply, named
from tests.fused.fit_polynomials import derive
from tests.ptx import Memory, run_kernel

TYPES = ["f64", "f32", "f16", "bf16"]
THREADS = 1024
EXPONENTS = [1.4, -0.2857, 2.5, -7.3, 1e-3, 50.5, -300.25, 3, -3, 4, 0, np.inf, -np.inf, np.nan]
# An operator, and the operands that are literals.
CASES = [(kind, {}) for kind in OPERATORS if kind != "pow"]
CASES += [("pow", {1: exponent}) for exponent in EXPONENTS]
CASES += [("div", {0: 1.0}), *(("div", {1: divisor}) for divisor in (0.25, 3.0, 0.0, 1e-40))]
CASES += [("max", {1: 0.0}), ("min", {0: np.nan}), ("log", {0: 3.0}), ("erf", {0: -0.5})]

MODULE = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry test(.param .u64 data)
{{
    .reg .pred %p;
    .reg .b32 %r<2>;
    .reg .b64 %at;
    .reg .b{bits} %x<3>, %v<{registers}>;
    ld.param.u64 %at, [data];
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %tid.x;
    mad.lo.u32 %r0, %r0, 1024, %r1;
    mad.wide.u32 %at, %r0, {row}, %at;
    {loads}
    {code}
    st.global.b{bits} [%at], %x0;
    ret;
}}
"""


def module(code, file, element):
    size = element.size
    return MODULE.format(
        bits=8 * size,
        registers=file.used + 1,
        row=3 * size,
        loads="\n".join(f"ld.global.b{8 * size} %x{i}, [%at+{i * size}];" for i in range(3)),
        code="\n".join(f"{opcode} {', '.join(operands)};" for opcode, operands in code),
    )


def module_for(kind, literals, dtype):
    element, file = dtype.accumulator, RegisterFile("%v")
    operands = [
        [literal(literals[i], element) if i in literals else f"%x{i}"]
        for i in range(OPERATORS[kind].arity)
    ]
    return module(operate(kind, ["%x0"], operands, dtype, file), file, element)


def draw(element, count):
    """Rows of three operands: all pairs of special values, and numbers of every size."""
    random, limits = np.random.default_rng(0), np.finfo(element.storage)
    edges = [0, limits.smallest_subnormal, limits.smallest_normal, 1, limits.max, np.inf, np.nan]
    edges = [sign * float(edge) for edge in edges for sign in (1, -1)]
    near_1 = 1 + random.standard_normal((count, 3)) * 2.0 ** random.integers(-30, 0, (count, 3))
    reach = np.log(limits.max)
    kinds = [
        element.decode(
            random.integers(0, 256, (count, 3 * element.size), np.uint8).view(limits.dtype)
        ),
        random.standard_normal((count, 3)),
        random.uniform(-7, 7, (count, 3)),
        random.uniform(-1.2 * reach, 1.2 * reach, (count, 3)),
        near_1,
        random.uniform(-1, 1, (count, 3)) * float(limits.smallest_normal),
    ]
    values = np.choose(random.integers(0, len(kinds), (count, 1)), kinds)
    values[: len(edges) ** 2, :2] = list(itertools.product(edges, edges))
    values[-3:, 0] = reach * (1 + float(limits.eps) * np.array([-1, 0, 1]))
    return element.encode(values)


def interpret(ptx, data):
    memory, data = Memory(), data.copy()
    run_kernel(ptx, len(data) // THREADS, THREADS, 0, [memory.add(data.view(np.uint8))], memory)
    return data[:, 0]


def check(kind, literals, dtype, run, count):
    element = dtype.accumulator
    data, limits = draw(element, count), np.finfo(element.storage)
    if dtype.name == "f16":  # its approximations flush f32's subnormal numbers
        data[np.abs(data) < limits.smallest_normal] *= 0
    got = element.decode(run(module_for(kind, literals, dtype), data))
    operands = [
        np.full(count, element.round(literals[i])) if i in literals else element.decode(data[:, i])
        for i in range(OPERATORS[kind].arity)
    ]
    with np.errstate(all="ignore"):
        wide = operands if kind == "erf" else [x.astype(np.longdouble) for x in operands]
        exact = OPERATORS[kind].function(*wide)
        relative = relative_error(kind, dtype, operands)
        # The reference has an error too: SciPy's erf is a double, and a long double has 64 bits.
        relative = relative * 1.001 + 2.0**-52 * (kind == "erf")
        allowed = relative * np.abs(exact) + absolute_error(kind, dtype)
        allowed += 2.0**-63 * np.abs(wide[-1]) * (kind == "fma")
        tiny = limits.smallest_normal if dtype.name == "f16" else 3 * limits.smallest_subnormal
        allowed += tiny * (relative > 0)
        rounded = element.round(exact.astype(np.float64))
        is_right = np.where(np.isfinite(allowed), np.abs(got - exact) <= allowed, False)
        is_right |= (got == rounded) | (np.isnan(got) & np.isnan(exact))
        if dtype.c != element:
            is_right |= np.isinf(got) & (np.sign(got) * exact + allowed > limits.max)
    if kind in ("neg", "sqrt", "tanh", "erf"):
        is_right &= (exact != 0) | (np.signbit(got) == np.signbit(exact))
    wrong = np.flatnonzero(~is_right)[:3]
    assert not wrong.size, (kind, literals, [x[wrong] for x in operands], got[wrong], exact[wrong])


@pytest.mark.parametrize("name", TYPES)
def test_operators_agree_with_numpy(name):
    for kind, literals in CASES:
        check(kind, literals, DTYPES[name], interpret, 4 * THREADS)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TYPES)
def test_operators_agree_with_numpy_on_a_gpu(device, name):
    def run(ptx, data):
        memory = device.upload(data)
        with device.load_function(ptx, "test") as function:
            function.launch((len(data) // THREADS, 1, 1), (THREADS, 1, 1), [memory.address])
        return device.download(memory.address, data.size, data.dtype.name)[::3]

    for kind, literals in CASES:
        check(kind, literals, DTYPES[name], run, 64 * THREADS)


@pytest.mark.parametrize("name", ["f64", "f32"])
@pytest.mark.parametrize(
    ("kind", "x", "exact"),
    [("exp", 0, 1), ("log", 1, 0), ("tanh", 25, 1), ("erf", 6, 1), ("erf", -np.inf, -1)],
)
def test_exact_values(name, kind, x, exact):
    dtype = DTYPES[name]
    data = dtype.b.encode(np.full((THREADS, 3), x))
    assert (interpret(module_for(kind, {}, dtype), data) == exact).all()


@pytest.mark.parametrize("name", TYPES)
def test_ptxas_assembles_every_operator(ptxas, name):
    dtype, file, total = DTYPES[name], RegisterFile("%v"), named("x0")
    for kind, literals in CASES:
        operands = [literals.get(i, named(f"x{i}")) for i in range(OPERATORS[kind].arity)]
        total = apply("add", total, apply(kind, *operands))
    inputs = {f"x{i}": [f"%x{i}"] for i in range(3)}
    code = lower([(total, ["%x0"])], inputs, dtype.accumulator, file, dtype)
    assert assemble(module(code, file, dtype.accumulator), "sm_80", ptxas)


def test_only_a_function_leaves_products_to_be_contracted():
    def opcodes(*dtype):
        node, inputs = apply("add", apply("mul", named("x"), 2), 1), {"x": ["%x"]}
        return [
            each.opcode for each in lower([(node, ["%y"])], inputs, F32, RegisterFile("%v"), *dtype)
        ]

    assert opcodes() == ["mul.rn.f32", "add.rn.f32", "mov.f32"]
    assert opcodes(DTYPES["f32"]) == ["mul.f32", "add.f32", "mov.f32"]


def test_gelu_in_bf16_is_short():
    x = named("x")
    gelu = apply(
        "mul", apply("mul", x, 0.5), apply("add", apply("erf", apply("div", x, 2**0.5)), 1)
    )
    code = lower([(gelu, ["%y"])], {"x": ["%x"]}, F32, RegisterFile("%v"), DTYPES["bf16"])
    assert sum(not re.match("mov", each.opcode) for each in code) <= 8


def test_an_exponent_must_be_a_literal():
    with pytest.raises(ValueError, match="must be a literal"):
        operate("pow", ["%y"], [["%x"], ["%e"]], DTYPES["f32"], RegisterFile("%v"))


def test_the_polynomials_are_the_derived_ones():
    for name, table in derive().items():
        assert getattr(polynomials, name) == table
