"""A plain f64 kernel, right or with a flaw of choice, and a builder that offers these."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np

from autoptx.assembler.ptxas import assemble
from autoptx.lookup.launch import Launch
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.tables import BareKernel
from autoptx.search.workers.build_tasks import Builder, Pick

Candidate = namedtuple("Candidate", "name families", defaults=[("scalar",)])

TILE = 128

# What each flaw does before the product, and after each store of `sum` to [out].
FLAWS = {
    "right": ("", ""),
    "hangs": ("spin: ld.volatile.global.u64 t, [b]; setp.ne.u64 p, t, 1; @p bra spin;", ""),
    "faults": ("mov.u64 t, 8; st.global.u64 [t], n;", ""),
    "rounds-to-f32": (
        "",
        "cvt.rn.f32.f64 narrow, sum; cvt.f64.f32 sum, narrow; st.global.f64 [out], sum;",
    ),
    "misses-one-entry": (
        "",
        "setp.eq.u64 p, j, 300; mul.f64 sum, sum, 0d3FF0000000010000; @p st.global.f64 [out], sum;",
    ),
    "skips-the-last-column": ("sub.u64 n, n, 1;", ""),
    "writes-past-n": ("", "setp.eq.u64 p, n, 1; @p st.global.f64 [out+8], sum;"),
    "writes-before-c": ("setp.eq.u64 p, j, 0; @p st.global.u64 [c+-8], n;", ""),
    "takes-ldc-for-ldb": ("mov.u64 ldb, ldc;", ""),
    "needs-aligned-b": ("and.b64 b, b, -16;", ""),
    "never-loops": ("mov.u64 step, n;", ""),
    "reads-c": ("", ""),
}


def literal(value):
    return f"0d{np.float64(value).view(np.uint64):016X}"


def make_kernel(problem, flaw="right", max_tiles=4096):
    before, after = FLAWS[flaw]
    body = [f"mad.lo.u64 t, ldb, {8 * r}, in; ld.global.f64 x{r}, [t];" for r in range(problem.k)]
    for row, values in enumerate(problem.alpha * problem.a.dense()):
        body += [f"mad.lo.u64 out, ldc, {8 * row}, first; mov.f64 sum, {literal(0)};"]
        if problem.beta or flaw == "reads-c":
            body += [f"ld.global.f64 sum, [out]; mul.f64 sum, sum, {literal(problem.beta)};"]
        body += [f"fma.rn.f64 sum, x{r}, {literal(a)}, sum;" for r, a in enumerate(values) if a]
        body += ["st.global.f64 [out], sum;", after]
    lines = "\n".join(body)
    ptx = f"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry product({", ".join(f".param .u64 {name}_" for name in problem.args)})
{{
.reg .pred p; .reg .b32 r<3>; .reg .f32 narrow; .reg .f64 sum, x<{problem.k}>;
.reg .b64 b, c, n, ldb, ldc, j, step, t, in, first, out;
{" ".join(f"ld.param.u64 {name}, [{name}_];" for name in problem.args)}
mov.u32 r0, %ctaid.x; mov.u32 r1, %tid.x; mov.u32 r2, %nctaid.x;
mad.lo.u32 r0, r0, {TILE}, r1; cvt.u64.u32 j, r0; mul.wide.u32 step, r2, {TILE};
{before}
next:
setp.ge.u64 p, j, n;
@p bra done;
mad.lo.u64 in, j, 8, b; mad.lo.u64 first, j, 8, c;
{lines}
add.u64 j, j, step;
bra next;
done:
ret;
}}
"""
    launch = Launch(
        "product", "sm_70", problem.args, (TILE, 1, 1), 0, TILE, 1, max_tiles, 2**40, False
    )
    return PtxKernel(flaw, ("scalar",), ptx, launch, "ieee", 1)


@dataclass(frozen=True)
class HandmadeBuilder(Builder):
    """Offers the flaws that a job names as its candidates."""

    def count(self, problem, sizes):
        return len(self.names)

    def propose(self, problem, asks):
        return [[Pick(Candidate(name), 0) for name in self.names] for _ in asks]

    def build(self, problem, candidate):
        kernel = make_kernel(problem, candidate.name)
        bare = BareKernel(kernel)
        return bare.with_cubin(assemble(kernel.ptx, self.arch, self.ptxas)) if self.ptxas else bare
