## Brings the fragments of A to their homes, and reads them from there.
<%! from autoptx.templates.syntax import words %>\
\
<%def name="set_up()">\
<% table = plan.fragments %>\
    mov.u64 %a_global, fragments;
% if table.shared_packets:
${copy_to_shared(table)}\
% endif
% if unit.instruction:
    mad.wide.u32 %a_global, %lane, 16, %a_global;
% endif
% if table.register_packets:
    mad.wide.u32 %at, %role, ${table.register_packets * 512}, %a_global;
% for packet, registers in enumerate(plan.resident_registers):
<% suffix, destination = words(registers, word) %>\
    ld.global.nc.${suffix} ${destination}, [%at+${packet * 512}];
% endfor
% endif
% if plan.compact:
${find_pass(plan.compact)}\
% endif
</%def>\
\
## The feed waits for these copies before the first tile.
<%def name="copy_to_shared(table)">\
<% again = label("COPY_A") %>\
    mad.lo.u32 %a_shared, %lane, 16, %arena;
    mad.wide.u32 %d1, %part, ${table.shared_packets * 512}, %a_global;
    mov.u32 %slot, %thread;
${again}:
    setp.lt.u32 %p, %slot, ${table.shared_packets * 32};
    mad.wide.u32 %at, %slot, 16, %d1;
    mad.lo.u32 %r0, %slot, 16, %arena;
    @%p cp.async.cg.shared.global [%r0+${geometry.fragments_at}], [%at+${table.shared_at}], 16;
    add.u32 %slot, %slot, ${geometry.consumers};
    setp.lt.u32 %p, %slot, ${table.shared_packets * 32};
    @%p bra ${again};
</%def>\
\
<%def name="find_pass(tables)">\
    mov.u64 %at, rounds;
    mad.wide.u32 %at, %role, 4, %at;
    ld.global.nc.u32 %first, [%at];
    ld.global.nc.u32 %rounds, [%at+4];
    sub.u32 %rounds, %rounds, %first;
    mad.wide.u32 %c_picks, %role, ${tables.rows_bytes}, %c_picks;
    add.u64 %b_picks, %b_picks, ${tables.steps_at};
</%def>\
\
<%def name="read_a(op, mode)">\
<% suffix, destination = words(op.registers, word) %>\
% if op.home == "shared":
    ld.shared.${suffix} ${destination}, [%a_shared+${geometry.fragments_at + op.offset}];
% elif op.home == "global":
    ld.global.nc.${suffix} ${destination}, [%a_global+${op.offset}];
% endif
</%def>\
