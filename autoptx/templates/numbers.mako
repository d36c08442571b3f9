## Conversions between the types of B and C and the type of the sums.
<%! from autoptx.templates.syntax import numbered %>\
\
## Sets `sums` to alpha * sums + beta * old C. `old` holds C's elements packed, or nothing.
<%def name="scale(sums, old)">\
<% olds = numbered("%old", len(sums)) if old and plan.c.element.size < 4 else old %>\
% if olds is not old:
${widen(plan.c.element, olds, old)}\
% endif
% for index, total in enumerate(sums):
% if problem.alpha != 1:
    ${"mul.lo" if real == "s32" else "mul.rn"}.${real} ${total}, ${total}, ${plan.factor("alpha")};
% endif
% if olds:
    ${"mad.lo" if real == "s32" else "fma.rn"}.${real} ${total}, ${olds[index]}, ${plan.factor("beta")}, ${total};
% endif
% endfor
</%def>\
\
## Rounds f32 sums to 16 bits, in pairs, into %packed.
<%def name="narrow_sums(sums)">\
% for index in range(0, len(sums), 2):
<% low, high = sums[index], sums[min(index + 1, len(sums) - 1)] %>\
% if plan.target.sm >= 80:
    cvt.rn.${plan.c.element.name}x2.f32 %packed${index // 2}, ${high}, ${low};
% elif plan.c.element.name == "bf16":
${round_to_bf16("%piece0", low)}${round_to_bf16("%piece1", high)}\
    prmt.b32 %packed${index // 2}, %piece0, %piece1, 0x7632;
% else:
    cvt.rn.f16.f32 %half0, ${low};
    cvt.rn.f16.f32 %half1, ${high};
    mov.b32 %packed${index // 2}, {%half0, %half1};
% endif
% endfor
</%def>\
\
## To nearest, ties to even, in the upper half; before sm_80 no instruction does it.
<%def name="round_to_bf16(result, value)">\
    bfe.u32 ${result}, ${value}, 16, 1;
    add.u32 ${result}, ${result}, 0x7fff;
    add.u32 ${result}, ${result}, ${value};
    setp.neu.f32 %p, ${value}, ${value};
    selp.b32 ${result}, 0x7fff0000, ${result}, %p;
</%def>\
\
## Unpacks elements of 8 or 16 bits, each into a register of the sums' type.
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
\
## A part that is not rounded is cut by the tensor core, which ignores its last 13 bits. Given the
## mask as a literal, ptxas drops the `and` and instead moves the operands into place for every mma.
<%def name="split_tf32(high, low, values, rounded)">\
<% convert = "cvt.rn.tf32.f32" if plan.target.sm >= 90 else "cvt.rna.tf32.f32" %>\
% for index, value in enumerate(values):
% if rounded:
    ${convert} ${high[index]}, ${value};
% else:
    and.b32 ${high[index]}, ${value}, %tf32_mask;
% endif
% if low:
    sub.rn.f32 ${low[index]}, ${value}, ${high[index]};
% if rounded:
    ${convert} ${low[index]}, ${low[index]};
% endif
% endif
% endfor
</%def>\
\
<%def name="add(sums, terms)">\
% for total, term in zip(sums, terms):
    ${"add" if real == "s32" else "add.rn"}.${real} ${total}, ${total}, ${term};
% endfor
</%def>\
