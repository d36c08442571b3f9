## The body of a skinny kernel: each warp takes its rounds of k, and then all add up.
<%inherit file="/module.mako"/>\
<%! from autoptx.templates.syntax import divide, numbered, words %>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="pieces" file="/pieces.mako"/>\
<%namespace name="warp_tile" file="/warp_tile.mako"/>\
${entry.declare()}${pieces.declare()}${warp_tile.declare(tile)}\
    .reg .b32 %round, %k, %b_row, %b_column, %meta<${shape.round_steps * tile.row_tiles}>;
    .reg .b64 %a, %a_meta;
    .reg .${word} %x<${plan.file.used}>, %x_low<${plan.file.used}>, %x_high<${plan.file.used}>;
${entry.arguments()}${pieces.check_alignment()}${identity()}${warp_tile.clear(tile)}\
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
${read_a()}${read_b()}${multiply()}\
% if shape.rounds > shape.k_parts:
    add.u32 %round, %round, ${shape.k_parts};
    setp.lt.u32 %p, %round, ${shape.rounds};
    @%p bra.uni ROUND;
% endif
MULTIPLIED:
    mov.u32 %lane_row, 0;
    mov.u32 %lane_column, 0;
${warp_tile.locate_lane(tile, in_c=False)}\
    mov.u32 %r1, arena;
    mad.lo.u32 %r1, %warp, ${shape.partials.part_bytes}, %r1;
${warp_tile.write_partial(tile, shape.partials, "%r1")}${warp_tile.reduce(shape.partials)}\
    ret;
\
<%def name="identity()">\
    mov.u32 %thread, %tid.x;
    and.b32 %lane, %thread, 31;
    shr.u32 %warp, %thread, 5;
    mov.u32 %r1, %ctaid.x;
${divide("%r2", "%r3", "%r1", plan.grid.blocks_per_tile)}\
    mul.wide.u32 %column, %r2, ${tile.columns};
${pieces.count_columns(tile.columns)}\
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
${lanes.bit_fields("%b_column", "%lane", plan.lane_column)}\
</%def>\
\
## Each round would otherwise wait for memory in turn. The threads of a tile share out its lines of B.
<%def name="prefetch_b()">\
    mov.u32 %r1, %ctaid.x;
${divide("%r2", "%r3", "%r1", plan.grid.blocks_per_tile)}\
    mad.lo.u32 %k, %r3, ${shape.threads}, %thread;
% if problem.layout == "row":
    mov.u32 %place, 0;
% else:
    and.b32 %place, %k, ${tile.columns - 1};
    shr.u32 %k, %k, ${tile.columns.bit_length() - 1};
    mul.lo.u32 %k, %k, ${128 // plan.b.element.size};
% endif
${pieces.aim(plan.b, "%k", "%place")}\
    min.s32 %r0, %lines, %room;
    setp.gt.s32 %p, %r0, 0;
    @%p prefetch.global.L2 [%first];
</%def>\
\
## Nothing reads A again, so it is kept out of L1, which other warps' B is in.
<%def name="read_a()">\
<% each, selectors = 16 // shape.word_size, plan.instruction.selectors %>\
    mad.wide.u32 %at, %round, ${shape.round_steps * plan.step_bytes}, %a;
% for step, tiles in enumerate(plan.a):
% for row_tile, registers in enumerate(tiles):
% for first in range(0, 4, each):
<% suffix, destination = words(registers[first : first + each], word) %>\
    ld.global.nc.L1::no_allocate.${suffix} ${destination}, [%at+${(row_tile * shape.padded_steps + step) * plan.step_bytes + first // each * 512}];
% endfor
% endfor
% endfor
% if candidate.sparse:
    mad.wide.u32 %at, %round, ${shape.round_steps * 128 // selectors}, %a_meta;
% for step in range(0, shape.round_steps, selectors):
% for row_tile in range(tile.row_tiles):
    ld.global.nc.L1::no_allocate.b32 %meta${step * tile.row_tiles + row_tile}, [%at+${(row_tile * shape.padded_steps + step) * 128 // selectors}];
% endfor
% endfor
% endif
</%def>\
\
<%def name="read_b()">\
<%
    depth = shape.round_steps * plan.instruction.k
    whole = problem.layout == "row" and problem.k % depth == 0
%>\
    mul.lo.u32 %k, %round, ${depth};
    add.u32 %line, %k, %b_row;
${pieces.aim(plan.b, "%line", "%b_column")}\
<%pieces:by_mode operand="${plan.b}" first_row="%k" rows="${depth}" args="mode">\
% for read in plan.b_reads:
${pieces.seek(plan.b, read.line, surely_exists=whole)}${pieces.load(plan.b, read.place, read.registers, mode)}\
% endfor
</%pieces:by_mode>\
% for op in plan.b_permutes:
${lanes.permute(op)}\
% endfor
</%def>\
\
<%def name="multiply()">\
<%
    splits = plan.arithmetic == "3xtf32"
    window, selectors = min(shape.round_steps, 1 + splits), plan.instruction.selectors

    def parts(registers):
        names = ("%x_high", "%x_low") if splits else ("%x",)
        return [[register.replace("%x", name) for register in registers] for name in names]

    def metadata(step, row_tile):
        return candidate.sparse and (f"%meta{(step - step % selectors) * tile.row_tiles + row_tile}", step % selectors)
%>\
% for first in range(0, shape.round_steps, window):
<% steps = range(first, first + window) %>\
% for step in steps:
% for registers in plan.a[step] if splits else ():
${numbers.split_tf32(*parts(registers), registers, rounded=True)}\
% endfor
% for registers in plan.b_operands[step]:
% if splits:
${numbers.split_tf32(*parts(registers), registers, rounded=False)}\
% elif plan.arithmetic == "tf32":
${numbers.split_tf32(registers, (), registers, rounded=True)}\
% endif
% endfor
% endfor
% for row_tile in range(tile.row_tiles):
% for column_tile in range(tile.column_tiles):
${warp_tile.multiply(tile.sums(row_tile, column_tile), [(parts(plan.a[step][row_tile]), parts(plan.b_operands[step][column_tile]), metadata(step, row_tile)) for step in steps])}\
% endfor
% endfor
% endfor
</%def>\
