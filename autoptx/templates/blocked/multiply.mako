## The multipliers, by wgmma or by mma.sync.
<%!
    from autoptx.plan.blocked.plan import SLAB_TILES
    from autoptx.plan.blocked.stage import LINE_BYTES, SLAB_PLANE_BYTES
    from autoptx.templates.syntax import braces, divide, numbered, words
%>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="warp_tile" file="/warp_tile.mako"/>\
<%namespace name="ring" file="ring.mako"/>\
<%namespace name="store" file="store.mako"/>\
\
<%def name="set_up()">\
    .reg .pred %begun;
    .reg .b32 %a_shared, %meta_shared, %last_barrier, %meta<${max(1, tile.row_tiles * stage.metadata_words)}>;
    .reg .b64 %a_descriptor, %b_descriptor;
    setp.lt.u32 %elected, %lane, ${shape.releasing_lanes};
${divide("%r1", "%r2", "%warp", candidate.columns // tile.columns)}\
    mul.lo.u32 %lane_row, %r1, ${tile.rows};
    mul.lo.u32 %lane_column, %r2, ${tile.columns};
## %r2 becomes the slab that has the warp's first 16 rows, and %r3 their place among its four.
% if candidate.wgmma:
${divide("%r2", "%r3", "%r1", SLAB_TILES)}\
    mul.lo.u32 %r2, %r2, ${tile.row_tiles};
% else:
    mul.lo.u32 %r1, %r1, ${tile.row_tiles};
${divide("%r2", "%r3", "%r1", SLAB_TILES)}\
% endif
    mad.lo.u32 %a_shared, %r2, ${stage.slab_bytes}, ${stage.a_at};
    mad.lo.u32 %meta_shared, %r3, 32, %lane;
    mad.lo.u32 %meta_shared, %meta_shared, ${4 * stage.metadata_words}, %a_shared;
% if not candidate.wgmma:
${find_operands()}\
% endif
${warp_tile.locate_lane(tile, in_c=not shape.partials)}\
</%def>\
\
<%def name="find_operands()">\
    .reg .${word} %y<${plan.reading.file.used}>, %y_low<${plan.reading.file.used}>, %z<16>;
    mad.lo.u32 %a_shared, %r3, ${SLAB_PLANE_BYTES // SLAB_TILES}, %a_shared;
    mad.lo.u32 %a_shared, %lane, 16, %a_shared;
${lanes.bit_fields("%r1", "%lane", plan.reading.line)}${lanes.bit_fields("%r2", "%lane", plan.reading.chunk)}\
% if stage.is_along_k:
    add.u32 %r1, %r1, %lane_column;
% else:
${divide("%r3", "%r0", "%lane_column", 16 // plan.b.element.size)}\
    add.u32 %r2, %r2, %r3;
% endif
${ring.locate("%r1", "%r2")}\
</%def>\
\
<%def name="run_stages()">\
<% overlaps = candidate.wgmma and not candidate.sparse and stage.planes == 1 %>\
% if candidate.wgmma and stage.planes == 1:
    setp.ne.u32 %begun, 0, 0;
% else:
${warp_tile.clear(tile)}\
% endif
<%ring:each_stage>\
${ring.wait(until_full=True)}${read_metadata()}\
% if not candidate.wgmma:
${by_mma()}\
${release("%barrier")}\
% elif overlaps:
## One stage's products run while the next are issued. The next stage's fence waits for the stores,
## so they go first.
${by_wgmma()}${store.write_part()}\
    wgmma.wait_group.sync.aligned 1;
    and.pred %p, %elected, %begun;
${release("%last_barrier", "%p")}\
    mov.u32 %last_barrier, %barrier;
% else:
## The metadata, or the window, is needed again for the next stage.
${by_wgmma()}${store.write_part()}\
    wgmma.wait_group.sync.aligned 0;
${release("%barrier")}\
% if stage.planes > 1:
${numbers.add(numbered("%sum", tile.words), numbered("%window", tile.words))}\
% endif
% endif
    setp.eq.u32 %begun, 0, 0;
</%ring:each_stage>\
% if overlaps:
    wgmma.wait_group.sync.aligned 0;
${release("%last_barrier")}\
% endif
</%def>\
\
<%def name="release(barrier, guard='%elected')">\
    @${guard} mbarrier.arrive.shared.b64 _, ${ring.empty(barrier)};
</%def>\
\
<%def name="read_metadata()">\
<%
    count = stage.metadata_words
    spacing = stage.slab_bytes if candidate.wgmma else 32 * 4 * count
%>\
% for row_tile in range(tile.row_tiles * candidate.sparse):
<% suffix, destination = words(numbered("%meta", (row_tile + 1) * count)[-count:], "b32") %>\
    add.u32 %shared, %meta_shared, %staged;
    ld.shared.${suffix} ${destination}, [%shared+${stage.planes * SLAB_PLANE_BYTES + row_tile * spacing}];
% endfor
</%def>\
\
## With 3xTF32 a stage is one window: the small products go first, because tensor cores truncate.
<%def name="by_wgmma()">\
<%
    mma, size = plan.instruction, plan.b.element.size
    opcode = f"wgmma.mma_async{'.sp' * mma.sparse}.sync.aligned.m64n{tile.columns}k{mma.k}.{real}.{'.'.join(mma.types(problem))}"
    # The signs of A and of B, and then whether either is transposed.
    flags = {1: "", 2: f", 1, 1, 0, {int(not stage.is_along_k)}", 4: ", 1, 1"}[size]
    planes = ((0, 1), (1, 0), (0, 0)) if stage.planes > 1 else ((0, 0),)
    products = [(a_plane, b_plane, step) for a_plane, b_plane in planes for step in range(stage.steps)]
    sums, each = numbered("%window" if stage.planes > 1 else "%sum", tile.words), 4 * tile.column_tiles
%>\
% if stage.is_copied:
    fence.proxy.async.shared::cta;
% endif
    add.u32 %shared, %a_shared, %staged;
% for name, address in (("a", "%shared"), ("b", "%staged")):
    bfe.u32 %r0, ${address}, 4, 14;
    cvt.u64.u32 %${name}_descriptor, %r0;
    or.b64 %${name}_descriptor, %${name}_descriptor, ${hex(plan.descriptor_bits(is_b=name == "b"))};
% endfor
    wgmma.fence.sync.aligned;
% for index, (a_plane, b_plane, step) in enumerate(products):
% for row_tile in range(tile.row_tiles):
<%
    adds = 1 if index else 0 if stage.planes > 1 else "%begun"
    metadata = ", {}, {}".format(*plan.metadata(step, row_tile)) if mma.sparse else ""
%>\
    add.u64 %d0, %a_descriptor, ${plan.a_offset(step, a_plane, row_tile) // 16};
    add.u64 %d1, %b_descriptor, ${plan.b_offset(step, b_plane) // 16};
    ${opcode} ${braces(sums[row_tile * each :][:each])}, %d0, %d1${metadata}, ${adds}${flags};
% endfor
% endfor
    wgmma.commit_group.sync.aligned;
</%def>\
\
<%def name="by_mma()">\
<%
    reading, planes, each = plan.reading, range(stage.planes), 16 // problem.dtype.accumulator.size
    b_words = len(plan.instruction.right[0])

    def in_plane(registers, plane):
        return [register.replace("%y", "%y_low") for register in registers] if plane else registers
%>\
% for span, chunks in enumerate(reading.spans):
% for chunk in chunks:
${ring.address(chunk)}\
% for plane in planes:
    ${"ld.shared.v2.b64" if real == "f64" else f"ldmatrix.sync.aligned.m8n8.x4{'' if stage.is_along_k else '.trans'}.shared.b16"} ${braces(in_plane(chunk.registers, plane))}, [%shared+${chunk.offset + plane * stage.plane_bytes}];
% endfor
% endfor
    add.u32 %shared, %a_shared, %staged;
% for row_tile in range(tile.row_tiles):
<%
    steps = range(span * reading.span_steps, (span + 1) * reading.span_steps)
    a = [[numbered("%z", 16)[8 * index + 4 * plane :][:4] for plane in planes] for index in range(len(steps))]
%>\
% for step, parts in zip(steps, a):
% for plane, registers in enumerate(parts):
% for first in range(0, 4, each):
<% suffix, destination = words(registers[first : first + each], word) %>\
    ld.shared.${suffix} ${destination}, [%shared+${plan.a_offset(step, plane, row_tile) + first // each * 512}];
% endfor
% endfor
% endfor
% for column_tile, b in enumerate(reading.operands):
${warp_tile.multiply(tile.sums(row_tile, column_tile), [(a[index], [in_plane(b[index * b_words :][:b_words], plane) for plane in planes], plan.metadata(step, row_tile)) for index, step in enumerate(steps)])}\
% endfor
% endfor
% endfor
</%def>\
