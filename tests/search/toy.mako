<%inherit file="/module.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%! from autoptx.plan.addressing import Access %>\
${entry.declare()}${entry.arguments()}${entry.await_earlier_kernel()}\
    .reg .b64 %value;
    mov.u32 %r0, %ctaid.x;
    mul.wide.u32 %column, %r0, ${candidate.threads};
${address.count_columns(candidate.threads)}${address.aim(plan.b, "%thread")}${address.aim(plan.c, "%thread")}\
% for row in range(problem.m):
${address.find_row(plan.b, row)}${access.load(plan.b, [Access(0, 1, room="%b_room")], ["%value"])}\
    ld.global.nc.b64 %d0, [diagonal+${8 * row}];
    mul.rn.f64 %value, %value, %d0;
${address.find_row(plan.c, row)}${epilogue.write([Access(0, 1, room="%c_room")], ["%value"], ())}\
% endfor
    ret;
