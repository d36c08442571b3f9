## How B reaches the warps that multiply.
##
## direct: each warp reads global memory itself.
## staged: all warps copy a whole tile to shared memory, `stages - 1` tiles ahead.
## ring, bulk: producer warps fill a ring of chunks; each stage has a full and an empty mbarrier.
<%! from autoptx.templates.syntax import load, repeat %>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="reduction" file="/reduction.mako"/>\
<%namespace name="ring" file="/ring.mako"/>\
<%namespace name="rows" file="rows.mako"/>\
<%namespace name="copy" file="copy.mako"/>\
\
<%def name="set_up()">\
% if candidate.is_staged:
    mad.lo.u32 %b_shared, %b_vector, ${plan.b.access_bytes}, %arena;
    mov.u32 %staged, %b_shared;
    mov.u32 %stage, 0;
    mov.u32 %phase, 0;
% endif
% if candidate.producers:
${ring.set_up()}\
    setp.ge.u32 %p, %warp, ${candidate.warps};
    @%p bra.uni PRODUCER;
% endif
</%def>\
\
<%def name="start()">\
% if candidate.producers and plan.fragments.shared_packets:
    cp.async.wait_all;
${publish()}\
% elif candidate.feed == "staged" and candidate.is_persistent:
## The first trips only fill the stages.
    mad.lo.s64 %column, %hop, -${candidate.stages - 1}, %column;
% endif
</%def>\
\
## Makes what the warps that multiply have copied visible to them all, and to wgmma.
<%def name="publish()">\
${ring.fence() if unit.uses_wgmma else ""}${reduction.meet(geometry.consumers)}\
</%def>\
\
<%def name="next_tile()">\
% if candidate.feed == "staged" and candidate.is_persistent:
    cp.async.wait_group ${candidate.stages - 2};
${publish()}\
    mad.lo.s64 %from, %hop, ${candidate.stages - 1}, %column;
    mad.lo.u32 %into, %stage, ${geometry.stage_bytes}, %arena;
    setp.ge.s64 %p, %from, %n;
    @%p bra.uni FETCHED;
${fetch_tile("%from", "%into")}\
FETCHED:
    cp.async.commit_group;
${ring.next_stage(candidate.stages)}\
    mad.lo.u32 %staged, %stage, ${geometry.stage_bytes}, %b_shared;
    setp.lt.s64 %p, %column, 0;
    @%p bra.uni ADVANCE;
% elif candidate.feed == "staged":
${fetch_tile("%column", "%arena")}\
% if plan.target.sm >= 80:
    cp.async.wait_all;
% endif
${publish()}\
% endif
</%def>\
\
<%def name="fetch_tile(column, into)">\
${address.measure_tile(geometry.tile_columns, column)}\
<%address:by_mode modes="${plan.copy_modes}" args="mode">\
${copy.rows(column, into, "%thread", geometry.threads, 0, geometry.slots, mode)}\
</%address:by_mode>\
</%def>\
\
<%def name="await_chunk(op, mode)">\
${ring.wait(until_full=True)}\
    mad.lo.u32 %staged, %stage, ${geometry.stage_bytes}, %b_shared;
</%def>\
\
<%def name="release_chunk(op, mode)">\
${ring.find_barriers()}${ring.release()}${ring.next_stage(candidate.stages)}\
</%def>\
\
<%def name="produce()">\
    sub.u32 %thread, %thread, ${geometry.consumers};
${ring.start_empty()}\
PRODUCE_TILE:
${address.measure_tile(geometry.tile_columns)}\
    mov.u32 %first, 0;
PRODUCE_CHUNK:
    .pragma "nounroll";
    sub.u32 %count, ${geometry.slots}, %first;
    min.u32 %count, %count, ${geometry.chunk_slots};
${ring.wait(until_full=False)}\
    mad.lo.u32 %into, %stage, ${geometry.stage_bytes}, %arena;
<%address:by_mode modes="${plan.copy_modes}" args="mode">\
% if mode == "vector" and candidate.feed == "bulk":
${copy.bulk_rows()}\
% else:
${copy.rows("%column", "%into", "%thread", 32 * candidate.producers, "%first", "%count", mode)}\
${ring.arrive_after_copies() if plan.copies_async(mode) else ring.arrive()}\
% endif
</%address:by_mode>\
${ring.next_stage(candidate.stages)}\
${repeat("PRODUCE_CHUNK", "%first", geometry.chunk_slots, geometry.slots, "bra.uni")}\
${repeat("PRODUCE_TILE", "%column", "%hop", "%n", "bra.uni")}\
    cp.async.wait_all;
</%def>\
\
<%def name="read_b(op, mode)">\
% if not candidate.is_staged:
${rows.in_global(plan.b, op.rows)}\
% for vector in op.vectors:
${access.load(plan.b, plan.accesses(plan.b, vector, mode), vector.registers)}\
% endfor
% else:
${rows.in_shared(op.rows, "%staged", geometry.pitch)}\
% for vector in op.vectors:
${load("ld.shared", vector.registers, word, "%r0", op.rows.origin * geometry.pitch + vector.offset * plan.b.access_bytes)}\
% endfor
% endif
</%def>\
