## The arithmetic: preparing B, and multiplying it by A.
<%! from autoptx.templates.syntax import braces %>\
<%namespace name="lanes" file="/lanes.mako"/>\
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
${numbers.add(op.sums, op.terms)}\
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
<%def name="split_tf32(op, mode)">\
${numbers.split_tf32(op.high, op.low, op.values, op.rounded)}\
</%def>\
\
<%def name="permute(op, mode)">\
${lanes.permute(op)}\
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
${lanes.exchange(op.first, op.second, op.distance)}\
</%def>\
\
<%def name="widen_b(op, mode)">\
${numbers.widen(plan.b.element, op.values, op.words)}\
</%def>\
