## The body of a gathered kernel: the loop over tiles of columns.
<%inherit file="/module.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%! from autoptx.templates.syntax import divide, repeat %>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="feed" file="feed.mako"/>\
<%namespace name="fragments" file="fragments.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="partials" file="partials.mako"/>\
<%namespace name="program" file="program.mako"/>\
${declarations()}\
${entry.arguments()}\
${identity()}\
${feed.set_up()}\
% if resources.register_split:
    setmaxnreg.inc.sync.aligned.u32 ${resources.register_split[0]};
% endif
${fragments.set_up()}\
${entry.await_earlier_kernel()}\
${feed.start()}\
TILE:
${feed.next_tile()}\
${address.measure_tile(geometry.tile_columns)}\
${program.bodies()}\
% if geometry.has_partials:
${partials.reduce()}\
% endif
ADVANCE:
% if candidate.is_persistent:
${repeat("TILE", "%column", "%hop", "%n", "bra.uni")}\
% endif
    ret;
% if candidate.producers:
PRODUCER:
% if resources.register_split:
    setmaxnreg.dec.sync.aligned.u32 ${resources.register_split[1]};
% endif
${entry.await_earlier_kernel()}\
${feed.produce()}\
    ret;
% endif
\
<%def name="declarations()">\
${entry.declare()}\
    .reg .pred %live, %live_whole, %copies<8>;
    .reg .b32 %role, %part, %row, %rows<8>, %slot, %b_row, %b_select, %b_vector, %c_row, %c_select, %c_vector;
    .reg .b32 %b_shared, %a_shared, %staged, %into, %first, %count, %rounds, %start<3>, %passes;
    .reg .b64 %pass, %a_first, %a_descriptor, %b_table, %c_table, %from, %hop, %a_global, %b_picks, %c_picks, %list;
${program.declare()}\
</%def>\
\
<%def name="identity()">\
    mov.u32 %r1, %ctaid.x;
${divide("%r0", "%part", "%r1", geometry.blocks_per_tile)}\
    mul.wide.u32 %column, %r0, ${geometry.tile_columns};
% if candidate.is_persistent:
    mov.u32 %r1, %nctaid.x;
${divide("%r0", "%r2", "%r1", geometry.blocks_per_tile)}\
    mul.wide.u32 %hop, %r0, ${geometry.tile_columns};
% endif
${divide("%role", "%r1", "%warp", candidate.column_warps)}\
    mad.lo.u32 %role, %part, ${candidate.row_warps * candidate.k_warps}, %role;
% for name, row, vector in (("b", unit.b_row, unit.b_vector), ("c", unit.c_row, unit.c_vector)):
${lanes.bit_fields(f"%{name}_row", "%lane", row)}\
${lanes.bit_fields(f"%{name}_vector", "%lane", vector)}\
    mad.lo.u32 %${name}_vector, %r1, ${candidate.strips * unit.across}, %${name}_vector;
## For prmt: two bytes, then their sign twice, which is zero.
    mad.lo.u32 %${name}_select, %${name}_row, 0x2222, 0x9910;
    mov.u64 %${name}_picks, indices;
    mad.wide.u32 %${name}_picks, %${name}_row, ${geometry.index_bytes * plan.pick_spacing(name)}, %${name}_picks;
% endfor
</%def>\
