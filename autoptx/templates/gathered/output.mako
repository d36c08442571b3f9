## The ops that bring a warp's sums to C.
<%! from autoptx.templates.syntax import divide %>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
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
## Each lane mends what it has stored itself, so none has to wait for another. Its vector is worked
## out anew, so that no register is kept for that.
<%def name="repair_stored(op, mode)">\
<%epilogue:repair sums="${op.sums}" are_stored="${True}">\
    mov.u32 %next, %laneid;
${lanes.bit_fields("%r1", "%next", unit.c_vector)}\
    add.u32 %offset1, %offset1, %r1;
${divide("%r0", "%r1", "%warp", candidate.column_warps)}\
    mad.lo.u32 %offset1, %r1, ${candidate.strips * unit.across}, %offset1;
${find_row(op)}${find_column(mode)}\
</%epilogue:repair>\
</%def>\
\
## `finish` has yet to move the sums to other lanes. The lane's place is worked out anew, with a
## zero that ptxas cannot see, so that no register is kept for it.
<%def name="repair(op, mode)">\
<%epilogue:repair sums="${op.sums}">\
    mov.u32 %next, %tid.x;
    add.u32 %next, %next, %zero;
${lanes.bit_fields("%r1", "%next", unit.sum_row)}\
    add.s32 %offset0, %offset0, %r1;
${lanes.bit_fields("%r1", "%next", unit.c_row)}\
    sub.s32 %offset0, %offset0, %r1;
${lanes.bit_fields("%r1", "%next", unit.sum_vector)}\
    add.u32 %offset1, %offset1, %r1;
    shr.u32 %next, %next, 5;
${divide("%r0", "%r1", "%next", candidate.column_warps)}\
    mad.lo.u32 %offset1, %r1, ${candidate.strips * unit.across}, %offset1;
${find_row(op)}${find_column(mode)}\
</%epilogue:repair>\
</%def>\
\
## The first offset of a sum counts entries of the table of rows.
<%def name="find_row(op)">\
    mad.wide.s32 %at, %offset0, ${geometry.index_bytes}, ${op.table};
    ld.global.nc.u${8 * geometry.index_bytes} %sum_row, [%at];
</%def>\
\
## The other two count vectors, and the elements of one.
<%def name="find_column(mode)">\
    mad.lo.u32 %r0, %offset1, ${unit.columns}, %offset2;
    mad.lo.u32 %r1, %offset2, ${geometry.vectors}, %offset1;
    ${"selp.b32 %sum_column, %r1, %r0, %ragged" if mode == "either" else f"mov.u32 %sum_column, %r{int(mode == 'element')}"};
</%def>\
