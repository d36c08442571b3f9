## The ops that bring a warp's sums to C.
<%namespace name="access" file="/access.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="rows" file="rows.mako"/>\
\
<%def name="read_c(op, mode)">\
${rows.in_global(plan.c, op.rows)}\
% for vector in op.vectors:
${epilogue.read_old(plan.accesses(plan.c, vector, mode), vector.old, op.rows.live)}\
% endfor
</%def>\
\
<%def name="write_c(op, mode)">\
${rows.in_global(plan.c, op.rows)}\
% if mode == "either":
    and.pred %wanted, %ragged, ${op.rows.live or "%ragged"};
    not.pred %live_whole, %ragged;
    and.pred %live_whole, %live_whole, ${op.rows.live or "%live_whole"};
% endif
% for vector in op.vectors:
% if mode == "either":
${epilogue.write(plan.accesses(plan.c, vector, "vector"), vector.registers, vector.old, "%live_whole")}\
${access.store(plan.accesses(plan.c, vector, "element"), plan.results(vector.registers), "%wanted")}\
% else:
${epilogue.write(plan.accesses(plan.c, vector, mode), vector.registers, vector.old, op.rows.live)}\
% endif
% endfor
</%def>\
\
<%def name="repair(op, mode)">\
<%epilogue:repair sums="${op.sums}">${find_row(op)}${find_column(mode)}</%epilogue:repair>\
</%def>\
\
## The first offset of a sum counts entries of the table of rows.
<%def name="find_row(op)">\
    mad.wide.u32 %at, %offset0, ${geometry.index_bytes}, ${op.table};
    ld.global.nc.u${8 * geometry.index_bytes} %sum_row, [%at];
</%def>\
\
## The other two count vectors, and the elements of one.
<%def name="find_column(mode)">\
    mad.lo.u32 %r0, %offset1, ${unit.columns}, %offset2;
    mad.lo.u32 %r1, %offset2, ${geometry.vectors}, %offset1;
    ${"selp.b32 %sum_column, %r1, %r0, %ragged" if mode == "either" else f"mov.u32 %sum_column, %r{int(mode == 'element')}"};
</%def>\
