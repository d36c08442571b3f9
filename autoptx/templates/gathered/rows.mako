## The row of B or C that each lane has, of an op's `Rows`.
<%namespace name="address" file="/address.mako"/>\
\
<%def name="pick(rows)">\
% if rows.table:
    ld.global.nc.u${8 * geometry.index_bytes} %row, [${rows.table}];
% elif rows.stride is not None:
    mad.lo.s32 %row, ${rows.selector}, ${rows.stride}, ${rows.values[0]};
% else:
    prmt.b32 %row, ${rows.packed[0]}, ${rows.packed[1]}, ${rows.selector.replace("row", "select")};
% endif
</%def>\
\
<%def name="in_global(operand, rows)">\
% if rows.is_uniform:
${address.find_row(operand, rows.values[0])}\
% else:
${pick(rows)}${address.find_row(operand, "%row", rows.values)}\
% endif
${find_live(rows)}\
</%def>\
\
## Sets %r0 so that the lane's row of a shared array is at %r0 plus the first row's offset.
<%def name="in_shared(rows, base, pitch)">\
% if rows.stride is not None:
    mad.lo.s32 %r0, ${rows.selector}, ${rows.stride * pitch}, ${base};
% else:
${pick(rows)}\
    mad.lo.s32 %r0, %row, ${pitch}, ${base};
% endif
${find_live(rows)}\
</%def>\
\
## If some lanes may have no row, sets %live for the others.
<%def name="find_live(rows)">\
% if rows.live and rows.values:
    setp.lt.u32 %live, ${rows.selector}, ${len(rows.values)};
% elif rows.live:
    setp.ne.u32 %live, %row, ${plan.no_row};
% endif
</%def>\
