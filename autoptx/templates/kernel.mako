## The module: its tables, its entry, and the loop over tiles of columns.
<%! from autoptx.templates.syntax import divide %>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="feed" file="feed.mako"/>\
<%namespace name="fragments" file="fragments.mako"/>\
<%namespace name="partials" file="partials.mako"/>\
<%namespace name="program" file="program.mako"/>\
// autoptx: C = alpha*A*B + beta*C
% for name, value in facts.items():
// ${name}: ${value}
% endfor
// grid: [blocks_per_tile * min(ceil(n / tile_columns), max_tiles), ${"batch count" if problem.batch else 1}, 1]

.version ${plan.ptx_version[0]}.${plan.ptx_version[1]}
.target ${plan.launch.target}
.address_size 64

${tables()}\

.visible .entry ${plan.launch.entry}(
% for name in problem.args:
    .param .${"f64" if name in ("alpha", "beta") else "u64"} arg_${name}${"" if loop.last else ","}
% endfor
)
.reqntid ${geometry.threads}, 1, 1
## Told how many registers it has, ptxas uses them all: it reads earlier, and spills sooner.
% if candidate.eager or geometry.register_split or (candidate.is_persistent and geometry.resident_blocks > 1):
.minnctapersm ${geometry.resident_blocks}
% endif
% if geometry.cluster > 1:
.explicitcluster
.reqnctapercluster ${geometry.cluster}, 1, 1
% endif
{
${declarations()}\
${arguments()}\
${identity()}\
${feed.set_up()}\
% if geometry.register_split:
    setmaxnreg.inc.sync.aligned.u32 ${geometry.register_split[0]};
% endif
${fragments.set_up()}\
${await_earlier_kernel()}\
${feed.start()}\
TILE:
${feed.next_tile()}\
${access.measure_tile("%column")}\
${program.bodies()}\
% if geometry.has_partials:
${partials.reduce()}\
% endif
ADVANCE:
% if candidate.is_persistent:
    add.s64 %column, %column, %hop;
    setp.lt.s64 %p, %column, %n;
    @%p bra.uni TILE;
% endif
    ret;
% if candidate.producers:
PRODUCER:
% if geometry.register_split:
    setmaxnreg.dec.sync.aligned.u32 ${geometry.register_split[1]};
% endif
${await_earlier_kernel()}\
${feed.produce()}\
    ret;
% endif
}
\
<%def name="tables()">\
    .global .align 16 .b64 fragments[${max(1, len(plan.fragments.data) // 8)}] = {
${hex_lines(plan.fragments.data or bytes(8))}};
    .global .align 2 .u16 indices[${max(1, len(plan.indices.values))}] = {${",".join(map(str, plan.indices.values or [0]))}};
% if plan.compact:
    .global .align 4 .u32 starts[${len(plan.compact.starts)}] = {${",".join(map(str, plan.compact.starts))}};
% endif
% if plan.launch.shared_bytes:
    .extern .shared .align 128 .b8 arena[];
% endif
</%def>\
\
<%def name="declarations()">\
    .reg .pred %p, %q, %live, %wanted, %misaligned, %ragged, %reads_c, %copies<8>;
    .reg .b16 %half<2>;
    .reg .b32 %r<4>, %thread, %lane, %warp, %role, %part, %left, %row, %rows<8>, %slot, %room;
    .reg .b32 %b_row, %b_select, %b_vector, %b_room, %c_row, %c_select, %c_vector, %c_room;
    .reg .b32 %arena, %b_shared, %a_shared, %stage, %phase, %staged, %into, %first, %count, %rounds;
    .reg .b32 %piece<4>, %remote<8>, %zero, %tf32_mask, %start<4>, %passes, %chunk;
    .reg .b64 %pass, %a_first, %a_descriptor, %b_table, %c_table;
    .reg .b64 %d<2>, %n, %column, %from, %hop, %at, %pitch, %a_global, %b_picks, %c_picks, %list;
% for buffer in plan.b.buffers + plan.c.buffers:
    .reg .b64 %${buffer.name}, %ld${buffer.name}, %${buffer.name}_lane;
% endfor
    .reg .${word} %alpha, %beta, %old<8>, %sum<8>, %term<8>, %packed<4>, %element;
    .reg .${word} %v<${max(1, plan.value_registers)}>, %a<${max(1, plan.fragment_registers)}>;
% if unit.uses_wgmma:
    .reg .b32 %window<${unit.window_words}>;
% endif
</%def>\
\
## Pitches become bytes, and a later buffer's base moves back to where its row 0 would be.
<%def name="arguments()">\
    ld.param.u64 %n, [arg_n];
    shr.u64 %d0, %n, 63;
    cvt.u32.u64 %zero, %d0;
    add.u32 %tf32_mask, %zero, 0xffffe000;
    mov.b64 %d1, 0;
% for operand in (plan.b, plan.c):
% for buffer in operand.buffers:
<% base, pitch = "%" + buffer.name, "%ld" + buffer.name %>\
    ld.param.u64 ${base}, [arg_${buffer.name}];
    cvta.to.global.u64 ${base}, ${base};
    ld.param.u64 ${pitch}, [arg_ld${buffer.name}];
    mul.lo.u64 ${pitch}, ${pitch}, ${operand.element.size};
% if buffer.first_row:
    mad.lo.s64 ${base}, ${pitch}, -${buffer.first_row}, ${base};
% endif
% if problem.batch:
    ld.param.u64 %d0, [arg_stride_${operand.name}];
    mov.u32 %r0, %ctaid.y;
    mul.wide.u32 %at, %r0, ${operand.element.size};
    mad.lo.u64 ${base}, %d0, %at, ${base};
% endif
    or.b64 %d0, ${base}, ${pitch};
    and.b64 %d0, %d0, ${operand.alignment - 1};
    or.b64 %d1, %d1, %d0;
% endfor
% endfor
    setp.ne.u64 %misaligned, %d1, 0;
% for name in ("alpha", "beta"):
% if name in problem.args:
    ld.param.f64 %d0, [arg_${name}];
    ${{"f64": "mov.b64", "f32": "cvt.rn.f32.f64", "s32": "cvt.rzi.s32.f64"}[real]} %${name}, %d0;
% endif
% endfor
% if "beta" in problem.args:
    setp.${"ne" if real == "s32" else "neu"}.${real} %reads_c, %beta, ${plan.number(0)};
% endif
</%def>\
\
<%def name="identity()">\
    mov.u32 %thread, %tid.x;
    and.b32 %lane, %thread, 31;
    shr.u32 %warp, %thread, 5;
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
${lane_function(f"%{name}_row", row)}\
${lane_function(f"%{name}_vector", vector)}\
    mad.lo.u32 %${name}_vector, %r1, ${candidate.strips * unit.across}, %${name}_vector;
## For prmt: two bytes, then their sign twice, which is zero.
    mad.lo.u32 %${name}_select, %${name}_row, 0x2222, 0x9910;
    mov.u64 %${name}_picks, indices;
    mad.wide.u32 %${name}_picks, %${name}_row, ${2 * plan.pick_spacing(name)}, %${name}_picks;
% endfor
% if plan.launch.shared_bytes:
    mov.u32 %arena, arena;
% endif
</%def>\
\
<%def name="lane_function(result, fields)">\
    mov.u32 ${result}, 0;
% for source, width, destination in fields:
    shr.u32 %r0, %lane, ${source};
    and.b32 %r0, %r0, ${(1 << width) - 1};
    mad.lo.u32 ${result}, %r0, ${1 << destination}, ${result};
% endfor
</%def>\
\
## Under dependent launch, all that comes before this overlaps the kernel that writes B.
<%def name="await_earlier_kernel()">\
% if plan.launch.dependent_launch:
    griddepcontrol.wait;
    griddepcontrol.launch_dependents;
% endif
</%def>\
