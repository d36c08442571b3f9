## The ring of stages. Each has an mbarrier that says it is full, then one that says it is empty.
<%! from autoptx.plan.blocked.shape import BARRIER_BYTES, GROUP_THREADS %>\
<%namespace name="barriers" file="/barriers.mako"/>\
\
<%def name="declare()">\
    .reg .pred %elected;
    .reg .b32 %arena, %stage, %phase, %barrier, %staged;
</%def>\
\
<%def name="set_up()">\
    mov.u32 %arena, arena;
    mov.u32 %stage, 0;
    mov.u32 %phase, 0;
    setp.lt.u32 %p, %thread, ${shape.stages};
    mad.lo.u32 %barrier, %thread, ${BARRIER_BYTES}, %arena;
    @%p mbarrier.init.shared.b64 ${full()}, ${GROUP_THREADS + shape.uses_bulk_copies};
    @%p mbarrier.init.shared.b64 ${empty()}, ${candidate.warps * shape.releasing_lanes};
% if shape.uses_bulk_copies:
    @%p fence.proxy.async.shared::cta;
% endif
    bar.sync 0;
</%def>\
\
<%def name="full()">[%barrier+${shape.barriers_at}]</%def>\
<%def name="empty(barrier='%barrier')">[${barrier}+${shape.barriers_at + 8}]</%def>\
\
## Waits until the current stage, at %staged, is full or else empty.
<%def name="wait(until_full)">\
    mad.lo.u32 %barrier, %stage, ${BARRIER_BYTES}, %arena;
    mad.lo.u32 %staged, %stage, ${stage.size}, %arena;
${barriers.wait(capture(full if until_full else empty))}\
</%def>\
\
## Runs the body for each stage of a tile.
<%def name="each_stage()">\
<% again = label("STAGE") %>\
${again}:
    .pragma "nounroll";
${caller.body()}\
${barriers.next_stage(shape.stages)}\
    add.u32 %next, %next, 1;
    setp.lt.u32 %p, %next, %end;
    @%p bra.uni ${again};
</%def>\
\
## Sets %b_shared to where a chunk of a line of B lies within a stage.
<%def name="locate(line, chunk)">\
    xor.b32 %r0, ${line}, ${chunk};
    and.b32 %r0, %r0, 7;
    mad.lo.u32 %r0, ${line}, 8, %r0;
    shr.u32 %b_shared, ${chunk}, 3;
    mul.lo.u32 %b_shared, %b_shared, ${stage.panel_bytes};
    mad.lo.u32 %b_shared, %r0, 16, %b_shared;
</%def>\
\
## Sets %shared so that a chunk lies at its offset from there.
<%def name="address(chunk)">\
    xor.b32 %shared, %b_shared, ${chunk.flip};
    add.u32 %shared, %shared, %staged;
</%def>\
