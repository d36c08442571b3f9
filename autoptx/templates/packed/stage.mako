## How the warps' programs read the current stage of B, and write that of C.
<%!
    from autoptx.plan.packed.geometry import RUNS
    from autoptx.templates.syntax import guard, numbered, words
%>\
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="output" file="/gathered/output.mako"/>\
<%namespace name="rows" file="/gathered/rows.mako"/>\
\
<%def name="aim(op, base)">\
% if op.rows:
${rows.in_shared(op.rows, base, unit.word_size)}\
% else:
    mov.u32 %r0, ${base};
% endif
</%def>\
\
<%def name="load(registers, offset, condition='')">\
<% suffix, destination = words(registers, word) %>\
${arithmetic.zero(registers if condition else ())}\
    ${guard(condition)}ld.shared.${suffix} ${destination}, [%r0+${offset}];
</%def>\
\
<%def name="read(op, mode)">\
${aim(op, "%staged")}\
% for offset, registers in op.accesses:
${load(registers, offset)}\
% endfor
</%def>\
\
<%def name="write(op, mode)">\
<% live = op.rows.live if op.rows else "" %>\
${aim(op, "%c_staged")}\
% for offset, registers in op.accesses:
<% old = numbered("%old", len(registers)) if problem.beta != 0 else () %>\
% if old:
<%epilogue:if_c_is_read condition="${live}" args="wanted">${load(old, offset, wanted)}</%epilogue:if_c_is_read>\
% endif
${epilogue.finish(registers, old)}\
<% suffix, source = words(registers, word) %>\
    ${guard(live)}st.shared.${suffix} [%r0+${offset}], ${source};
% endfor
</%def>\
\
<%def name="repair(op, mode)">\
<%epilogue:repair sums="${op.sums}">\
    mov.u64 %c_picks, indices;
    mad.wide.u32 %c_picks, %c_row, ${geometry.index_bytes}, %c_picks;
${output.find_row(op)}\
    mad.lo.u32 %sum_column, %offset2, ${geometry.vectors}, %offset1;
    shr.u32 %sum_column, %sum_column, ${RUNS.bit_length() - 1};
    add.u32 %sum_column, %sum_column, %lane_column;
</%epilogue:repair>\
</%def>\
