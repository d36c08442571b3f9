## The loaders. A warpgroup fills a whole stage; if there are two, they take turns.
<%!
    from autoptx.plan.blocked.shape import GROUP_THREADS
    from autoptx.plan.blocked.stage import LINE_BYTES
    from autoptx.templates.syntax import numbered, words
%>\
<%namespace name="barriers" file="/barriers.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="pieces" file="/pieces.mako"/>\
<%namespace name="ring" file="ring.mako"/>\
\
<%def name="set_up()">\
<%
    loading = plan.loading
    line, place = ("%lane_row", "%lane_column")[:: 1 if problem.layout == "row" else -1]
%>\
    .reg .b32 %k, %turn, %high<4>, %low<4>;
    .reg .${word} %x<${loading.file.used}>;
    sub.u32 %turn, %warp, ${candidate.warps};
    shr.u32 %turn, %turn, 2;
    and.b32 %thread, %thread, ${GROUP_THREADS - 1};
    setp.eq.u32 %elected, %thread, 0;
## A fresh barrier counts as having completed a phase of parity 1.
    mov.u32 %phase, 1;
${lanes.bit_fields(line, "%thread", loading.global_line)}\
${lanes.bit_fields(place, "%thread", loading.global_place)}\
${lanes.bit_fields("%r1", "%thread", loading.shared_line)}\
${lanes.bit_fields("%r2", "%thread", loading.shared_chunk)}\
${ring.locate("%r1", "%r2")}\
</%def>\
\
<%def name="run_stages()">\
<%ring:each_stage>\
% if candidate.loaders > 4:
    xor.b32 %turn, %turn, 1;
    setp.eq.u32 %p, %turn, 0;
    @%p bra.uni LOADED;
% endif
% if shape.skips:
    mov.u64 %at, needed;
    mad.wide.u32 %at, %next, 2, %at;
    ld.global.nc.u16 %k, [%at];
% else:
    mov.u32 %k, %next;
% endif
${ring.wait(until_full=False)}${copy_a()}\
    mul.lo.u32 %k, %k, ${stage.depth};
    add.u32 %line, %k, %lane_row;
${pieces.aim(plan.b, "%line", "%lane_column")}\
<%pieces:by_mode operand="${plan.b}" first_row="%k" rows="${stage.depth}" allows_part_pieces="${stage.is_copied}" args="mode">\
% if not stage.is_copied:
${convert_b(plan.loading.pieces, plan.loading.chunks, mode)}${announce()}\
% elif mode == "vector":
${copy_b()}\
% else:
${gather_b()}${announce()}\
% endif
</%pieces:by_mode>\
LOADED:
</%ring:each_stage>\
</%def>\
\
<%def name="copy_a()">\
    mov.u64 %at, slabs;
    mad.wide.u32 %at, %k, ${plan.slabs * stage.slab_bytes}, %at;
    mad.wide.u32 %at, %row_block, ${stage.a_bytes}, %at;
% if shape.uses_bulk_copies:
## The mbarrier does not order the reads of this stage against the copy engine.
    @%elected fence.proxy.async.shared::cta;
    @%elected mbarrier.arrive.expect_tx.shared.b64 _, ${ring.full()}, ${stage.a_bytes};
    @%elected ${barriers.bulk_copy()} [%staged+${stage.a_at}], [%at], ${stage.a_bytes}, ${ring.full()};
% else:
    mad.wide.u32 %at, %thread, 16, %at;
    mad.lo.u32 %shared, %thread, 16, %staged;
% for offset in range(0, stage.a_bytes, 16 * GROUP_THREADS):
    setp.lt.u32 %p, %thread, ${(stage.a_bytes - offset) // 16};
    @%p cp.async.cg.shared.global [%shared+${stage.a_at + offset}], [%at+${offset}], 16;
% endfor
% endif
</%def>\
\
<%def name="seek(piece)">\
${pieces.seek(plan.b, piece.line, surely_exists=problem.layout == "row" and problem.k % stage.depth == 0)}\
</%def>\
\
## What lies outside B is filled with zeros.
<%def name="copy_b()">\
<% size = plan.b.element.size %>\
    add.u32 %shared, %b_shared, %staged;
% for piece, chunk in zip(plan.loading.pieces, plan.loading.chunks):
${seek(piece)}\
    mad.lo.s32 %r0, %here, ${size}, ${-piece.place * size};
    max.s32 %r0, %r0, 0;
    min.s32 %r0, %r0, 16;
    cp.async.cg.shared.global [%shared+${chunk.offset}], [%at+${piece.place * size}], 16, %r0;
% endfor
    cp.async.mbarrier.arrive.noinc.shared.b64 ${ring.full()};
</%def>\
\
## A loader that is meant for cp.async has few registers, so this takes a few pieces at a time.
<%def name="gather_b()">\
<%
    loading, batch, again = plan.loading, 4, label("GATHER")
    down = loading.pieces[batch].line if len(loading.pieces) > batch else stage.lines
%>\
    mov.u32 %r3, 0;
${again}:
    .pragma "nounroll";
${convert_b(loading.pieces[:batch], loading.chunks[:batch], "element")}\
    mad.lo.u64 %first, %ldb, ${down}, %first;
    sub.s32 %lines, %lines, ${down};
    add.u32 %staged, %staged, ${down * LINE_BYTES};
    add.u32 %r3, %r3, ${down};
    setp.lt.u32 %p, %r3, ${stage.lines};
    @%p bra.uni ${again};
</%def>\
\
## Brings B through registers, in which it may be turned, and rounded or split.
<%def name="convert_b(sources, chunks, mode)">\
% for piece in sources:
${seek(piece)}${pieces.load(plan.b, piece.place, piece.registers, mode)}\
% endfor
% for op in plan.loading.permutes:
${lanes.permute(op)}\
% endfor
% for chunk in chunks:
<% planes = [chunk.registers] %>\
% if stage.planes > 1:
<% planes = [numbered("%high", 4), numbered("%low", 4)] %>\
${numbers.split_tf32(*planes, chunk.registers, rounded=False)}\
% elif plan.arithmetic == "tf32" and not stage.is_copied:
${numbers.split_tf32(chunk.registers, (), chunk.registers, rounded=True)}\
% endif
${ring.address(chunk)}\
% for plane, registers in enumerate(planes):
<% suffix, source = words(registers, word) %>\
    st.shared.${suffix} [%shared+${chunk.offset + plane * stage.plane_bytes}], ${source};
% endfor
% endfor
</%def>\
\
## Says that this thread has stored its share of the stage.
<%def name="announce()">\
% if candidate.wgmma and not stage.is_copied:
    fence.proxy.async.shared::cta;
% endif
% if not shape.uses_bulk_copies:
    cp.async.mbarrier.arrive.shared.b64 ${ring.full()};
% endif
    mbarrier.arrive.shared.b64 _, ${ring.full()};
</%def>\
