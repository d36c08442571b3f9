## From finished sums to C: set, scale and add, or add atomically.
<%! from autoptx.templates.syntax import guard, numbered, words %>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
\
<%def name="read_c(op, mode)">\
${access.address(plan.c, op.rows)}\
% if op.rows.is_partial:
${access.find_live(op.rows)}\
% endif
${read_old(op.vectors, mode, "%live" if op.rows.is_partial else "")}\
</%def>\
\
<%def name="write_c(op, mode)">\
${access.address(plan.c, op.rows)}\
% if op.rows.is_partial:
${access.find_live(op.rows)}\
% endif
% for vector in op.vectors:
${write(vector, mode, "%live" if op.rows.is_partial else "")}\
% endfor
</%def>\
\
## A beta that turns out to be 0 must not let an inf or NaN of the old C through.
<%def name="read_old(vectors, mode, live)">\
% if "beta" in problem.args:
    and.pred %wanted, %reads_c, ${live or "%reads_c"};
<% live = "%wanted" %>\
% endif
% for vector in vectors:
% if len(vector.registers) < unit.columns:
${load_one(vector, live)}\
% else:
${access.load(plan.c, vector.offset, vector.old, mode, live)}\
% endif
% endfor
</%def>\
\
<%def name="load_one(vector, live)">\
    mov.${word} ${vector.old[0]}, 0;
<%access:element operand="${plan.c}" distance="${vector.offset}" condition="${live}" args="place">\
    @%p ld.global.b${8 * plan.c.element.size} ${vector.old[0]}, ${place};
</%access:element>\
</%def>\
\
<%def name="write(vector, mode, live)">\
<% narrow = plan.c.element.size < unit.word_size %>\
${numbers.scale(vector.registers, vector.old)}\
% if narrow:
${numbers.narrow_sums(vector.registers)}\
% endif
<% registers = numbered("%packed", (len(vector.registers) + 1) // 2) if narrow else vector.registers %>\
% if candidate.atomic:
${add_atomically(vector, mode, live)}\
% else:
% if mode != "element":
${store_vector(vector.offset, registers, mode, live)}\
% endif
% if mode != "vector":
% for index in range(len(vector.registers)):
<%access:element operand="${plan.c}" distance="${vector.offset + index * geometry.vectors}" condition="${live}" args="place">\
% if narrow:
    mov.b32 {%half0, %half1}, ${registers[index // 2]};
% endif
    @%p st.global.b${8 * plan.c.element.size} ${place}, ${f"%half{index % 2}" if narrow else registers[index]};
</%access:element>\
% endfor
% endif
% endif
</%def>\
\
<%def name="store_vector(offset, registers, mode, live)">\
% if mode == "either":
    not.pred %p, %ragged;
% if live:
    and.pred %p, %p, ${live};
% endif
% endif
<% suffix, source = words(registers, word) %>\
    ${guard("%p" if mode == "either" else live)}st.global.${suffix} [%at+${offset * plan.c.access_bytes}], ${source};
</%def>\
\
<%def name="add_atomically(vector, mode, live)">\
% for index, total in enumerate(vector.registers):
% if mode == "vector":
    ${guard(live)}red.global.add.${real} [%at+${vector.offset * plan.c.access_bytes + index * unit.word_size}], ${total};
% else:
<%access:element operand="${plan.c}" distance="${vector.offset + index * geometry.vectors}" condition="${live}" args="place">\
    @%p red.global.add.${real} ${place}, ${total};
</%access:element>\
% endif
% endfor
</%def>\
