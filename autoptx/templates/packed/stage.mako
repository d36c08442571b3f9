## How the warps' programs read the current stage of B, and write that of C.
<%! from autoptx.templates.syntax import guard, numbered, words %>\
<%namespace name="access" file="/gathered/access.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
\
<%def name="aim(rows, base)">\
% if rows:
${access.shared_row(rows, base, unit.word_size)}\
% else:
    mov.u32 %r0, ${base};
% endif
</%def>\
\
<%def name="read(op, mode)">\
${aim(op.rows, "%staged")}\
% for offset, registers in op.accesses:
<% suffix, destination = words(registers, word) %>\
    ld.shared.${suffix} ${destination}, [%r0+${offset}];
% endfor
</%def>\
\
<%def name="write(op, mode)">\
<% live = "%live" if op.rows and op.rows.is_partial else "" %>\
${aim(op.rows, "%c_staged")}\
% if live:
${access.find_live(op.rows)}\
% endif
% for offset, registers in op.accesses:
<% old = numbered("%old", len(registers)) if problem.beta != 0 else () %>\
% if old:
${read_old(old, offset, live)}\
% endif
${numbers.scale(registers, old)}\
<% suffix, source = words(registers, word) %>\
    ${guard(live)}st.shared.${suffix} [%r0+${offset}], ${source};
% endfor
</%def>\
\
## With a beta that turns out to be 0, the old C has not been fetched.
<%def name="read_old(registers, offset, live)">\
<% suffix, destination = words(registers, word) %>\
% if "beta" in problem.args:
    and.pred %p, %reads_c, ${live or "%reads_c"};
<% live = "%p" %>\
% endif
% for register in registers if live else ():
    mov.${word} ${register}, 0;
% endfor
    ${guard(live)}ld.shared.${suffix} ${destination}, [%r0+${offset}];
</%def>\
