## How a multiplier writes its sums to C.
##
## All SMs end a tile at about the same time, and memory is slow to take such a burst. So results
## that fit spare registers wait there, and go out in parts during the first stages of the next tile.
<%! from autoptx.templates.syntax import numbered %>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="pieces" file="/pieces.mako"/>\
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
<%
    accesses = tile.c_accesses()
    batch = 8 if shape.register_split else 4  # reads of the old C in flight
%>\
    add.u32 %line, %tile_row, %lane_row;
${pieces.aim(plan.c, "%line", "%lane_column")}\
<%pieces:by_mode operand="${plan.c}" first_row="%tile_row" rows="${candidate.rows}" args="mode">\
<% now = accesses[sum(map(len, plan.deferred)) * (mode == "vector") :] %>\
% for first in range(0, len(now), batch):
${warp_tile.write(now[first : first + batch], mode, tile.exchanges)}\
% endfor
% if mode == "vector" and plan.deferred:
${defer()}\
% endif
</%pieces:by_mode>\
</%def>\
\
<%def name="defer()">\
% for part in plan.deferred:
% for access, registers in part:
<% narrow = plan.c.element.size == 2 %>\
${numbers.scale(access.sums, ())}${numbers.narrow_sums(access.sums) if narrow else ""}\
% for register, result in zip(registers, numbered("%packed", len(registers)) if narrow else access.sums):
    mov.b32 ${register}, ${result};
% endfor
% endfor
% endfor
    mov.u32 %parts_left, ${len(plan.deferred)};
</%def>\
\
## Writes the next deferred part, if one is left. %first still points at the tile that it is from.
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
% for access, registers in part:
${lanes.transpose_quad(registers) if tile.exchanges else ""}\
${pieces.seek(plan.c, access.line)}${pieces.store(access.place, registers, "vector")}\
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
