## How the warps' programs read the current stage of B, and write that of C.
<%!
    from autoptx.plan.addressing import Access
    from autoptx.templates.syntax import divide, guard, load, numbered, store
%>\
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="output" file="/gathered/output.mako"/>\
<%namespace name="rows" file="/gathered/rows.mako"/>\
\
<%def name="aim(op, base)">\
% if op.rows:
${rows.in_shared(op.rows, base, geometry.row_step)}\
% else:
    mov.u32 %r0, ${base};
% endif
</%def>\
\
## Sets %r1 so that an access lies at its offset from there.
<%def name="find_column(side, access)">\
    add.u32 %r1, %r0, ${0 if access.column is None else f"%{side}_place{access.column}"};
</%def>\
\
<%def name="read(op, mode)">\
${aim(op, "%staged")}\
% for access in op.accesses:
${find_column("b", access)}${load("ld.shared", access.registers, word, "%r1", access.offset)}\
% endfor
</%def>\
\
<%def name="write(op, mode)">\
% if problem.pointwise.row_values and op.rows:
${rows.pick(op.rows)}\
% endif
% if problem.pointwise.row_values:
    mov.u32 %at_row, ${"%row" if op.rows else op.first_row};
% endif
${aim(op, "%c_staged")}\
% for access in op.accesses:
<% live, old = op.rows.live if op.rows else "", numbered("%old", len(access.registers) * (problem.beta != 0)) %>\
% if geometry.may_be_idle(access.column):
    setp.lt${".and" * bool(live)}.s32 %in_tile, %lane_column, ${geometry.used_columns - access.column}${f", {live}" * bool(live)};
<% live = "%in_tile" %>\
% endif
${find_column("c", access)}\
% if old:
<%epilogue:if_c_is_read condition="${live}" args="wanted">\
${arithmetic.zero(old if wanted else ())}${load(guard(wanted) + "ld.shared", old, word, "%r1", access.offset)}\
</%epilogue:if_c_is_read>\
% endif
% if not problem.pointwise.side_arrays:
${epilogue.finish(access.registers, old, [Access(0, len(access.registers), is_down=True)])}\
% endif
${store(guard(live) + "st.shared", access.registers, word, "%r1", access.offset)}\
% endfor
</%def>\
\
<%def name="repair(op, mode)">\
<%epilogue:repair sums="${op.sums}">\
    mov.u64 %c_picks, indices;
    mad.wide.u32 %c_picks, %c_row, ${geometry.index_bytes}, %c_picks;
${output.find_row(op)}\
    mad.lo.u32 %next, %offset2, ${geometry.vectors}, %offset1;
    add.u32 %next, %next, %lane_column;
${divide("%r1", "%r0", "%next", geometry.runs)}\
    mad.lo.u32 %sum_column, %r0, ${geometry.used_columns // geometry.runs}, %r1;
</%epilogue:repair>\
</%def>\
