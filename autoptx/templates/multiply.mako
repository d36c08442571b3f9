## The arithmetic: preparing B, and multiplying it by A.
<%! from autoptx.templates.syntax import braces %>\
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
## The low part is left unrounded, as the tensor core ignores its last 13 bits.
<%def name="split_tf32(op, mode)">\
% for index, value in enumerate(op.values):
% if op.low:
    and.b32 ${op.high[index]}, ${value}, 0xffffe000;
    sub.rn.f32 ${op.low[index]}, ${value}, ${op.high[index]};
% else:
    cvt.${"rn" if plan.target.sm >= 90 else "rna"}.tf32.f32 ${op.high[index]}, ${value};
% endif
% endfor
</%def>\
\
<%def name="permute(op, mode)">\
    prmt.b32 ${op.result}, ${op.first}, ${op.second}, ${hex(op.selector)};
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
${widen(plan.b.element, op.values, op.words)}\
</%def>\
\
<%def name="widen(element, values, packed)">\
% for index, value in enumerate(values):
<% source, place = divmod(index, 4 // element.size) %>\
% if element.is_integer:
    bfe.${element.name[0]}32 ${value}, ${packed[source]}, ${8 * place}, 8;
% elif element.name == "f16":
    mov.b32 {%half0, %half1}, ${packed[source]};
    cvt.f32.f16 ${value}, %half${place};
% else:
    prmt.b32 ${value}, ${packed[source]}, 0, ${("0x1044", "0x3244")[place]};
% endif
% endfor
</%def>\
