"""The simplest kernel for a small function, so that verification is tested apart from the planner.

A thread has a column, and every entry of every node is a register.
"""

from autoptx.lookup.launch import Launch
from autoptx.plan.ops import RegisterFile
from autoptx.plan.pointwise import literal, operate
from autoptx.problem.kernel import PtxKernel

THREADS = 32

_MODULE = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry plain({parameters})
{{
    .reg .pred %p;
    .reg .b16 %half;
    .reg .b32 %r<2>;
    .reg .b64 %column, %at, %d, %index;
    .reg .b{bits} %v<{registers}>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %tid.x;
    mad.lo.u32 %r0, %r0, 32, %r1;
    cvt.u64.u32 %column, %r0;
    ld.param.u64 %d, [arg_n];
    setp.ge.u64 %p, %column, %d;
    @%p ret;
    {body};
    ret;
}}
"""


def plain_kernel(function, *, stores_early=False, multiplies_zeros=False, edit=lambda ptx: ptx):
    """The options are flaws. One that `stores_early` reads its arguments anew for each output."""
    writer = _Writer(function, multiplies_zeros)
    outputs = [
        (operand, array, component, node)
        for operand, array, nodes in zip(
            function.signature.c, function.results, function.outputs, strict=True
        )
        for component, node in enumerate(nodes)
    ]
    for index, (operand, array, component, node) in enumerate(outputs):
        if stores_early or not index:
            writer.compute()
        if array.is_flat:
            writer.scatter(operand, *node.operands)
            continue
        for row, value in enumerate(writer.rows(node, array.rows)):
            writer.store(operand, array, component, row, value)
    types = ["f64" if name in function.signature.factors else "u64" for name in function.args]
    ptx = _MODULE.format(
        parameters=", ".join(map(".param .{} arg_{}".format, types, function.args)),
        bits=8 * writer.real.size,
        registers=writer.file.used + 1,
        body=";\n    ".join(writer.lines),
    )
    launch = Launch(
        "plain", "sm_80", function.args, (THREADS, 1, 1), 0, THREADS, 1, 2**26, 2**31, False
    )
    return PtxKernel("plain", ("scalar",), edit(ptx), launch, "ieee", 1)


class _Writer:
    def __init__(self, function, multiplies_zeros):
        self.function, self.multiplies_zeros = function, multiplies_zeros
        self.stored, self.real = function.dtype.b, function.dtype.accumulator
        self.file, self.lines, self.held = RegisterFile("%v"), [], {}

    def rows(self, node, count):
        return self.held[node] * (count // node.rows)

    def compute(self):
        for node in self.function.nodes:
            self.held[node] = results = self.file.take(node.rows)
            if node.kind in ("constant", "row_values"):
                values = [node.value] if node.kind == "constant" else node.value.dense()[:, 0]
                values = values if node.kind == "constant" else self.stored.round(values)
                self.held[node] = [literal(value, self.real) for value in values]
            elif node.kind == "input":
                move = "mov.b64" if self.real.size == 8 else "cvt.rn.f32.f64"
                self.lines += [f"ld.param.f64 %d, [arg_{node.value}]", f"{move} {results[0]}, %d"]
            elif node.kind == "argument":
                if not self.function.arguments[node.value[0]].is_index:
                    self.load(*node.value, results)
            elif node.kind == "gather":
                self.gather(self.function.signature.b[node.value], node.operands[0], results)
            elif node.kind == "product":
                self.multiply(node, results)
            elif node.kind != "scatter":
                operands = [self.rows(x, node.rows) for x in node.operands]
                code = operate(node.kind, results, operands, self.function.dtype, self.file)
                self.lines += (f"{opcode} {', '.join(each)}" for opcode, each in code)

    def multiply(self, node, results):
        name = self.real.name
        for row, total in enumerate(results):
            self.lines.append(f"mov.{name} {total}, {literal(0, self.real)}")
            for a, x in zip(node.matrices, node.operands, strict=True):
                entries = self.stored.round(a.dense()[row])
                self.lines += (
                    f"fma.rn.{name} {total}, {value}, {literal(entry, self.real)}, {total}"
                    for entry, value in zip(entries, self.held[x], strict=True)
                    if entry or self.multiplies_zeros
                )

    def load(self, index, component, results):
        for row, result in enumerate(results):
            self.aim(
                self.function.signature.b[index], self.function.arguments[index], component, row
            )
            self.read(result)

    def read(self, result, guard=""):
        if self.stored == self.real:
            lines = [f"ld.global.{self.real.name} {result}, [%at]"]
        elif self.stored.name == "f16":
            lines = ["ld.global.b16 %half, [%at]", f"cvt.f32.f16 {result}, %half"]
        else:
            lines = ["ld.global.u16 %r0, [%at]", f"shl.b32 {result}, %r0, 16"]
        self.lines += (guard + line for line in lines)

    def gather(self, flat, indices, results):
        for row, result in enumerate(results):
            self.aim_at_entry(flat, indices, row)
            self.lines.append(f"mov.{self.real.name} {result}, {literal(0, self.real)}")
            self.read(result, "@%p ")

    def scatter(self, flat, values, indices):
        for row, value in enumerate(self.rows(values, indices.rows)):
            self.aim_at_entry(flat, indices, row)
            self.lines.append(f"@%p red.global.add.{self.real.name} [%at], {value}")

    def aim_at_entry(self, flat, indices, row):
        """Also sets %p to whether the index is in range."""
        number, component = indices.value
        operand = self.function.signature.b[number]
        self.aim(operand, self.function.arguments[number], component, row)
        if operand.element.name == "s32":
            self.lines += ["ld.global.s32 %r0, [%at]", "cvt.s64.s32 %index, %r0"]
        else:
            self.lines.append("ld.global.s64 %index, [%at]")
        self.lines += [
            f"ld.param.u64 %d, [arg_{flat.ld}]",
            "setp.lt.u64 %p, %index, %d",
            f"ld.param.u64 %d, [arg_{flat.name}]",
            f"mad.lo.u64 %at, %index, {self.stored.size}, %d",
        ]

    def store(self, operand, array, component, row, value):
        self.aim(operand, array, component, row)
        if self.stored == self.real:
            self.lines.append(f"st.global.{self.real.name} [%at], {value}")
        else:
            rounding = f"cvt.rn.{self.stored.name}.f32 %half, {value}"
            self.lines += [rounding, "st.global.b16 [%at], %half"]

    def aim(self, operand, array, component, row):
        place, step = array.place(component, row), array.steps[-1]
        self.lines += [
            f"ld.param.u64 %d, [arg_{operand.ld}]",
            f"mad.lo.u64 %at, %d, {place.lds}, {place.elements}",
            f"mad.lo.u64 %d, %d, {step.lds}, {step.elements}",
            "mad.lo.u64 %at, %d, %column, %at",
            f"ld.param.u64 %d, [arg_{operand.name}]",
            f"mad.lo.u64 %at, %at, {operand.element.size}, %d",
        ]
