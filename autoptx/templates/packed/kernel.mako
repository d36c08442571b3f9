## The body of a packed kernel. A persistent block fetches `stages` tiles ahead.
<%inherit file="/module.mako"/>\
<%! from autoptx.templates.syntax import divide, repeat %>\
<%namespace name="ring" file="/ring.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="fragments" file="/gathered/fragments.mako"/>\
<%namespace name="program" file="/gathered/program.mako"/>\
<%namespace name="copy" file="copy.mako"/>\
${entry.declare()}\
    .reg .pred %live, %in_tile, %unpacked;
    .reg .b32 %role, %part, %row, %slot, %item, %shared, %copier, %b_row, %b_select, %c_row, %c_select;
    .reg .b32 %b_place, %c_place, %lane_column, %staged, %c_staged, %a_shared, %b_at, %c_at, %c_next;
    .reg .b64 %from, %hop, %a_global, %a_descriptor, %c_picks;
    .reg .${word} %side<${4 * max(1, problem.old_arrays)}>;
${program.declare()}\
${entry.arguments()}${address.count_slabs(problem.inner)}\
${identity()}\
${copy.set_up()}\
% if unit.instruction:
${fragments.set_up()}\
% endif
% if plan.fragments.shared_packets:
    cp.async.commit_group;
% endif
${entry.await_earlier_kernel()}\
${fill_stages()}\
TILE:
    .pragma "nounroll";
${copy.await_tile()}\
    add.u32 %staged, %b_at, %b_place;
    add.u32 %c_staged, %c_at, %c_place;
${program.choose_role(0, len(plan.roles), "", "MULTIPLIED")}\
MULTIPLIED:
${copy.store_tile()}\
% if candidate.is_persistent:
    mad.lo.s64 %from, %hop, ${candidate.stages}, %column;
${copy.fetch_tile()}\
${next_b_stage()}\
    mov.u32 %c_next, %c_at;
    add.u32 %c_at, %c_at, ${geometry.c.size};
    sub.u32 %r0, %c_at, %arena;
    setp.eq.u32 %p, %r0, ${geometry.c.end};
    @%p add.u32 %c_at, %arena, ${geometry.c.at};
${repeat("TILE", "%column", "%hop", "%n", "bra.uni")}\
% endif
${copy.await_stores()}\
    ret;
\
<%def name="identity()">\
    mov.u32 %part, 0;
    mov.u32 %r0, %ctaid.x;
    mul.wide.u32 %column, %r0, ${geometry.slabs};
    mov.u32 %r0, %nctaid.x;
    mul.wide.u32 %hop, %r0, ${geometry.slabs};
${divide("%role", "%r1", "%warp", candidate.column_warps)}\
## Four neighbouring lanes of a tensor core have the same columns, and a row each.
    shr.u32 %r2, %lane, ${2 if unit.instruction else 0};
    mad.lo.u32 %r2, %r1, ${candidate.strips * unit.across}, %r2;
    mov.u32 %lane_column, %r2;
% for stages in (geometry.b, geometry.c):
% if problem.inner:
    mov.u32 %${stages.side}_place, 0;
% for column in geometry.lane_columns:
    .reg .b32 %${stages.side}_place${column};
${find_place(f"%{stages.side}_place{column}", stages, column)}\
% endfor
% else:
${find_place(f"%{stages.side}_place", stages, 0)}\
% endif
    add.u32 %${stages.side}_at, %arena, ${stages.at};
    and.b32 %${stages.side}_row, %lane, 3;
## For prmt: two bytes, then their sign twice, which is zero.
    mad.lo.u32 %${stages.side}_select, %${stages.side}_row, 0x2222, 0x9910;
% endfor
</%def>\
\
## Where in a stage a lane's column lies. Lanes past the tile's last read that one again.
<%def name="find_place(result, stages, column)">\
    add.u32 %r2, %lane_column, ${column};
% if geometry.used_columns < geometry.tile_columns:
    min.u32 %r2, %r2, ${geometry.used_columns - 1};
% endif
${divide("%r1", "%r0", "%r2", geometry.runs)}${divide("%r2", "%r3", "%r1", problem.inner or 1)}\
    mul.lo.u32 ${result}, %r0, ${stages.run_pitch};
    mad.lo.u32 ${result}, %r2, ${stages.slab_bytes}, ${result};
    mad.lo.u32 ${result}, %r3, ${unit.word_size}, ${result};
</%def>\
\
## It leaves the first stage current, in phase 0, and %c_next at the stage of C that is still free.
<%def name="fill_stages()">\
    mov.u32 %stage, 0;
    mov.u32 %phase, 1;
    mov.u32 %c_next, %c_at;
    mov.b64 %from, %column;
FILL:
    .pragma "nounroll";
${copy.fetch_tile()}\
% if candidate.is_persistent:
${next_b_stage()}\
    add.u32 %c_next, %c_next, ${geometry.c.size};
    add.s64 %from, %from, %hop;
    setp.ne.u32 %p, %stage, 0;
    @%p bra.uni FILL;
% else:
    mov.u32 %phase, 0;
% endif
% if plan.fragments.shared_packets:
    cp.async.wait_group ${candidate.stages};
${ring.fence() if unit.uses_wgmma else ""}\
    bar.sync 0;
% endif
</%def>\
\
<%def name="next_b_stage()">\
${ring.next_stage(candidate.stages)}\
    mad.lo.u32 %b_at, %stage, ${geometry.b.size}, %arena;
</%def>\
