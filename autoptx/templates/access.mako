## Moves a lane's registers from B or C, and to C. Elements of under 32 bits are packed in them.
<%! from autoptx.templates.syntax import insert_selector, moved %>\
<%namespace name="address" file="address.mako"/>\
\
## What is not read is zero, unless the caller will not look at it.
<%def name="load(operand, accesses, registers, condition='', clears=True)">\
<% opcode, size = plan.b_load if operand.name == "b" else "ld.global", operand.element.size %>\
% for register in registers if clears and (condition or accesses[-1].room) else ():
    mov.${word} ${register}, 0;
% endfor
% for access in accesses:
<% suffix, destination, within = moved(registers, access.first, access.length, size) %>\
<%address:reach operand="${operand}" access="${access}" condition="${condition}" args="when, place">\
% if within:
    mov.b32 %piece0, 0;
    ${when}${opcode}.${suffix} %piece0, ${place};
    prmt.b32 ${destination}, ${destination}, %piece0, ${insert_selector(size, within)};
% else:
    ${when}${opcode}.${suffix} ${destination}, ${place};
% endif
</%address:reach>\
% endfor
</%def>\
\
<%def name="store(accesses, registers, condition='', operand=None)">\
% for access in accesses:
<% suffix, source, within = moved(registers, access.first, access.length, plan.c.element.size) %>\
<%address:reach operand="${operand or plan.c}" access="${access}" condition="${condition}" args="when, place">\
% if within:
    shr.u32 %piece0, ${source}, 16;
% endif
% if plan.adds_atomically:
    ${when}red.global.add.${real} ${place}, ${source};
% else:
    ${when}${plan.c_store}.${suffix} ${place}, ${"%piece0" if within else source};
% endif
</%address:reach>\
% endfor
</%def>\
\
<%def name="prefetch(operand, accesses, condition='')">\
% for access in accesses:
<%address:reach operand="${operand}" access="${access}" condition="${condition}" args="when, place">\
    ${when}prefetch.global.L2 ${place};
</%address:reach>\
% endfor
</%def>\
\
## Starts to copy one access to shared memory. Where cp.async cannot, it goes through registers.
<%def name="copy(operand, access, destination, condition='')">\
<% size = access.length * operand.element.size %>\
<%address:reach operand="${operand}" access="${access}" condition="${condition}" args="when, place">\
% if plan.target.sm >= 80 and size >= 4:
    ${when}cp.async.${"cg" if size == 16 else "ca"}.shared.global${plan.b_hint} ${destination}, ${place}, ${size};
% else:
<% suffix, data, _ = moved(["%piece0", "%piece1", "%piece2", "%piece3"], 0, size, 1) %>\
% for index in range(max(1, size // 4)):
    mov.b32 %piece${index}, 0;
% endfor
    ${when}${plan.b_load}.${suffix} ${data}, ${place};
    ${when}st.shared.${suffix} ${destination}, ${data};
% endif
</%address:reach>\
</%def>\
\
## The same for 16 bytes of B, of which those that do not exist become zero.
<%def name="copy_or_clear(access, destination)">\
<% size = plan.b.element.size %>\
    mad.lo.s32 %r0, ${access.room}, ${size}, ${-access.place * size};
    max.s32 %r0, %r0, 0;
    min.s32 %r0, %r0, 16;
<%address:reach operand="${plan.b}" access="${access._replace(room='')}" args="when, place">\
    cp.async.cg.shared.global ${destination}, ${place}, 16, %r0;
</%address:reach>\
</%def>\
