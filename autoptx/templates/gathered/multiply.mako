## The arithmetic: preparing B, and multiplying it by A.
<%! from autoptx.templates.syntax import braces %>\
<%namespace name="numbers" file="/numbers.mako"/>\
\
<%def name="clear(op, mode)">\
% for register in op.registers:
    mov.${word} ${register}, 0;
% endfor
</%def>\
\
<%def name="fma(op, mode)">\
% for total, value in zip(op.sums, op.values):
    ${"mad.lo" if real == "s32" else "fma.rn"}.${real} ${total}, ${value}, ${op.coefficient}, ${total};
% endfor
</%def>\
\
<%def name="multiply_tile(op, mode)">\
    ${op.opcode} ${braces(op.sums)}, ${braces(op.left)}, ${braces(op.right)}, ${braces(op.sums)}\
${", {}, {}".format(*op.metadata) if op.metadata else ""};
</%def>\
\
<%def name="add(op, mode)">\
% for total, term in zip(op.sums, op.terms):
    add.rn.f32 ${total}, ${total}, ${term};
% endfor
</%def>\
\
## While this warpgroup waits, and then adds, another keeps the tensor cores busy.
<%def name="multiply_wide(op, mode)">\
    wgmma.fence.sync.aligned;
% for b, tile, low in op.products:
    add.u64 %d0, %a_descriptor, ${tile.offset // 16 + 16 * low};
    wgmma.mma_async.sync.aligned.m64n${unit.height}k8.f32.tf32.tf32 ${braces(op.sums)}, ${braces(b)}, %d0, ${int(not loop.first)}, 1, 1;
% endfor
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
</%def>\
\
## A part that is not rounded is cut by the tensor core, which ignores its last 13 bits. Given the
## mask as a literal, ptxas drops the `and` and instead moves the operands into place for every mma.
<%def name="split_tf32(op, mode)">\
<% convert = "cvt.rn.tf32.f32" if plan.target.sm >= 90 else "cvt.rna.tf32.f32" %>\
% for index, value in enumerate(op.values):
% if op.rounded:
    ${convert} ${op.high[index]}, ${value};
% else:
    and.b32 ${op.high[index]}, ${value}, %tf32_mask;
% endif
% if op.low:
    sub.rn.f32 ${op.low[index]}, ${value}, ${op.high[index]};
% if op.rounded:
    ${convert} ${op.low[index]}, ${op.low[index]};
% endif
% endif
% endfor
</%def>\
\
<%def name="permute(op, mode)">\
    prmt.b32 ${op.result}, ${op.first}, ${op.second}, ${hex(op.selector)};
</%def>\
\
<%def name="shuffle(op, mode)">\
    mul.lo.u32 %r0, %lane, 33;
    shr.u32 %r0, %r0, ${5 - op.rotation};
% for register in op.registers:
% if unit.word_size == 8:
    mov.b64 {%r1, %r2}, ${register};
    shfl.sync.idx.b32 %r1, %r1, %r0, 31, 0xffffffff;
    shfl.sync.idx.b32 %r2, %r2, %r0, 31, 0xffffffff;
    mov.b64 ${register}, {%r1, %r2};
% else:
    shfl.sync.idx.b32 ${register}, ${register}, %r0, 31, 0xffffffff;
% endif
% endfor
</%def>\
\
<%def name="exchange(op, mode)">\
    and.b32 %r0, %lane, ${op.distance};
    setp.eq.u32 %p, %r0, 0;
% for first, second in zip(op.first, op.second):
    selp.b32 %r0, ${second}, ${first}, %p;
    shfl.sync.bfly.b32 %r0, %r0, ${op.distance}, 31, 0xffffffff;
    selp.b32 ${first}, ${first}, %r0, %p;
    selp.b32 ${second}, %r0, ${second}, %p;
% endfor
</%def>\
\
<%def name="widen_b(op, mode)">\
${numbers.widen(plan.b.element, op.values, op.words)}\
</%def>\
