## A warp sums its bands round by round, adds up the parts of those that are split, and writes C.
<%inherit file="/module.mako"/>\
<%! from autoptx.templates.syntax import divide %>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="access" file="/rows/access.mako"/>\
<%namespace name="parts" file="/rows/parts.mako"/>\
<%namespace name="rounds" file="/rows/rounds.mako"/>\
${entry.declare()}\
    .reg .pred %by_element, %more, %has_row, %holds, %entry<${geometry.reads}>;
    .reg .b32 %lane, %warp, %block, %tile, %columns, %b_room, %c_room, %row, %level;
    .reg .b32 %packet, %next_packet, %rounds, %warp_level, %first_column, %slot_record;
    .reg .b32 %offsets<${geometry.reads}>, %offset<${geometry.reads}>, %codes, %parts, %partial;
    .reg .b64 %table, %offsets_at, %values_at, %tile_column, %row_at;
    .reg .${word} %v<${plan.file.used}>, %term, %coefficient<${geometry.reads}>, %wide<8>;
    .reg .${word} %old_c<${geometry.sums}>;
    mov.u32 %r0, %tid.x;
${divide("%warp", "%lane", "%r0", 32)}\
    mov.u32 %r0, %ctaid.x;
## The blocks of one tile run together, so that its columns of B stay in L2.
${divide("%tile", "%block", "%r0", plan.grid.blocks_per_tile)}\
    mad.lo.u32 %packet, %block, ${candidate.warps}, %warp;
${parts.announce_block()}\
${entry.arguments()}\
${access.find_columns()}\
% for total in plan.sums:
    mov.${word} ${total}, 0;
% endfor
## Behind the records, a prefetch would be held up: ptxas puts their first use ahead of it.
% if candidate.prefetch:
${entry.await_earlier_kernel()}${access.prefetch_b()}${rounds.read_records()}${access.prefetch_c()}\
% else:
${rounds.read_records()}${entry.await_earlier_kernel()}\
% endif
${in_each_mode(rounds.run)}\
${parts.add_up()}\
${rounds.print_ops(plan.finish)}\
${in_each_mode(access.write_c)}\
    ret;
\
<%def name="in_each_mode(body)">\
% if len(plan.modes) == 1:
${body(plan.modes[0])}\
% else:
<% by_element, done = label("by_element"), label("done") %>\
    @%by_element bra.uni ${by_element};
${body("vector")}\
    bra.uni ${done};
${by_element}:
${body("element")}\
${done}:
% endif
</%def>\
