## The body of a skinny kernel: each warp takes its rounds of k, and then all add up.
<%inherit file="/module.mako"/>\
<%!
    from autoptx.plan.addressing import Access
    from autoptx.templates.syntax import divide, load, numbered, repeat
%>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="warp_tile" file="/warp_tile.mako"/>\
${entry.declare()}${warp_tile.declare(tile)}\
    .reg .b32 %round, %k, %b_row, %b_vector;
    .reg .b64 %a, %a_meta;
    .reg .${word} %x<${plan.file.used}>;
${entry.arguments()}${identity()}${arithmetic.zero(numbered("%sum", tile.words))}\
${entry.await_earlier_kernel()}\
% if shape.rounds > shape.k_parts:
${prefetch_b()}\
% endif
% if shape.rounds < shape.k_parts:
    setp.ge.u32 %p, %round, ${shape.rounds};
    @%p bra.uni MULTIPLIED;
% endif
ROUND:
    .pragma "nounroll";
${read_a()}${read_b()}${arithmetic.run(plan.products)}\
% if shape.rounds > shape.k_parts:
${repeat("ROUND", "%round", shape.k_parts, shape.rounds, "bra.uni")}\
% endif
MULTIPLIED:
    mov.u32 %lane_row, 0;
    mov.u32 %lane_column, 0;
${warp_tile.locate_lane(tile, in_c=False)}\
    mad.lo.u32 %r1, %warp, ${shape.partials.part_bytes}, %arena;
${warp_tile.write_partial(tile, shape.partials, "%r1")}${warp_tile.reduce(shape.partials)}\
    ret;
\
<%def name="identity()">\
    mov.u32 %r1, %ctaid.x;
${divide("%r2", "%r3", "%r1", plan.grid.blocks_per_tile)}\
    mul.wide.u32 %column, %r2, ${tile.columns};
${address.count_columns(tile.columns)}\
${divide("%r2", "%rank", "%r3", candidate.cluster)}\
    mul.lo.u32 %tile_row, %r2, ${tile.rows};
    mad.lo.u32 %round, %rank, ${candidate.warps}, %warp;
    mul.lo.u32 %r2, %r2, ${tile.row_tiles * shape.padded_steps};
    mov.u64 %a, fragments;
    mad.wide.u32 %a, %r2, ${plan.step_bytes}, %a;
    mad.wide.u32 %a, %lane, 16, %a;
% if candidate.sparse:
    mov.u64 %a_meta, metadata;
    mad.wide.u32 %a_meta, %r2, ${128 // plan.instruction.selectors}, %a_meta;
    mad.wide.u32 %a_meta, %lane, 4, %a_meta;
% endif
    and.b32 %b_row, %lane, 3;
    mul.lo.u32 %b_row, %b_row, ${shape.b_run * plan.instruction.per_register};
${lanes.bit_fields("%b_vector", "%lane", plan.lane_column)}\
</%def>\
\
## Each round would otherwise wait for memory in turn. The threads of a tile share out its lines of B.
<%def name="prefetch_b()">\
    mov.u32 %r1, %ctaid.x;
${divide("%r2", "%r3", "%r1", plan.grid.blocks_per_tile)}\
    mad.lo.u32 %k, %r3, ${shape.threads}, %thread;
% if plan.b.is_by_row:
    mov.u32 %place, 0;
% else:
    and.b32 %place, %k, ${tile.columns - 1};
    shr.u32 %k, %k, ${tile.columns.bit_length() - 1};
    mul.lo.u32 %k, %k, ${128 // plan.b.element.size};
% endif
${address.aim(plan.b, "%place")}${address.descend(plan.b, "%k")}${address.seek(plan.b, 0)}\
${access.prefetch(plan.b, [Access(0, 1, room="%here")])}\
</%def>\
\
## Nothing reads A again, so it is kept out of L1, which other warps' B is in.
<%def name="read_a()">\
    mad.wide.u32 %at, %round, ${shape.round_steps * plan.step_bytes}, %a;
% for offset, registers in plan.a_reads:
${load("ld.global.nc.L1::no_allocate", registers, word, "%at", offset, gap=32 * 16)}\
% endfor
% if candidate.sparse:
    mad.wide.u32 %at, %round, ${shape.round_steps * 128 // plan.instruction.selectors}, %a_meta;
% for offset, register in plan.metadata_reads:
    ld.global.nc.L1::no_allocate.b32 ${register}, [%at+${offset}];
% endfor
% endif
</%def>\
\
<%def name="read_b()">\
    mul.lo.u32 %k, %round, ${plan.round_depth};
    add.u32 %line, %k, %b_row;
${address.aim(plan.b, "%b_vector")}${address.descend(plan.b, "%line")}\
<%address:by_line_mode operand="${plan.b}" first_row="%k" rows="${plan.round_depth}" args="mode">\
% for read in plan.b_reads:
${address.seek(plan.b, read.line, surely_exists=plan.b.is_by_row and problem.k % plan.round_depth == 0)}\
${access.load(plan.b, plan.b.along_line(read.place, mode), read.registers)}\
% endfor
</%address:by_line_mode>\
</%def>\
