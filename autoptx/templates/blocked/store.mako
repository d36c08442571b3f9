## How a multiplier writes its sums to C.
##
## All SMs end a tile at about the same time, and memory is slow to take such a burst. So results
## that fit spare registers wait there, and go out in parts during the first stages of the next tile.
<%namespace name="address" file="/address.mako"/>\
<%namespace name="warp_tile" file="/warp_tile.mako"/>\
\
<%def name="set_up()">\
% if plan.deferred:
    .reg .b32 %parts_left, %deferred<${shape.deferred_words}>;
    mov.u32 %parts_left, 0;
% endif
</%def>\
\
<%def name="write_tile()">\
## `batch` reads of the old C are in flight together.
<% runs, batch = tile.c_runs(), max(1, (8 if shape.register_split else 4) // max(1, problem.old_arrays)) %>\
    add.u32 %line, %tile_row, %lane_row;
${address.aim(plan.c, "%lane_column")}${address.descend(plan.c, "%line")}\
## Lanes that will exchange their results are aimed 8 columns apart, but hold columns 2 apart.
    and.b32 %r2, %lane, 3;
    mad.lo.s32 %r2, %r2, ${-6 * tile.exchanges}, %lane_column;
${warp_tile.repair(tile.runs(plan.c.element.size), "%line", "%r2")}\
<%address:by_line_mode operand="${plan.c}" first_row="%tile_row" rows="${candidate.rows}" args="mode">\
<% now = runs[sum(map(len, plan.deferred)) * (mode == "vector") :] %>\
% for first in range(0, len(now), batch):
${warp_tile.write(now[first : first + batch], mode, tile.exchanges)}\
% endfor
% if mode == "vector" and plan.deferred:
${defer()}\
% endif
</%address:by_line_mode>\
</%def>\
\
<%def name="defer()">\
% for part in plan.deferred:
% for run, registers in part:
${warp_tile.finish_run(run, (), "vector", tile.exchanges)}\
% for register, result in zip(registers, plan.results(run.sums)):
    mov.b32 ${register}, ${result};
% endfor
% endfor
% endfor
    mov.u32 %parts_left, ${len(plan.deferred)};
</%def>\
\
## Writes the next deferred part, if one is left. %c_lane still points at the tile that it is from.
<%def name="write_part()">\
% if plan.deferred:
<% done = label("WRITTEN") %>\
    setp.eq.u32 %p, %parts_left, 0;
    @%p bra.uni ${done};
    sub.u32 %parts_left, %parts_left, 1;
% for part in plan.deferred:
<% later = label("LATER_PART") %>\
    setp.ne.u32 %p, %parts_left, ${loop.reverse_index};
    @%p bra.uni ${later};
% for run, registers in part:
${warp_tile.store(run, registers, "vector", tile.exchanges)}\
% endfor
    bra.uni ${done};
${later}:
% endfor
${done}:
% endif
</%def>\
\
<%def name="write_remaining_parts()">\
% if plan.deferred:
REMAINING_PARTS:
${write_part()}\
    setp.ne.u32 %p, %parts_left, 0;
    @%p bra.uni REMAINING_PARTS;
% endif
</%def>\
