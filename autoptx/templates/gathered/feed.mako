## How B reaches the warps that multiply.
##
## direct: each warp reads global memory itself.
## staged: all warps copy a whole tile to shared memory, `stages - 1` tiles ahead.
## ring, bulk: producer warps fill a ring of chunks; each stage has a full and an empty mbarrier.
<%! from autoptx.templates.syntax import braces, words %>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="barriers" file="/barriers.mako"/>\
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
    setp.ne.u32 %p, %thread, 0;
    @%p bra INITIALISED;
% for at in range(geometry.barriers_at, geometry.barriers_at + 16 * candidate.stages, 16):
    mbarrier.init.shared.b64 [%arena+${at}], ${32 * candidate.producers};
    mbarrier.init.shared.b64 [%arena+${at + 8}], ${geometry.consumers};
% endfor
% if candidate.feed == "bulk":
    fence.proxy.async.shared::cta;
% endif
INITIALISED:
    bar.sync 0;
    setp.ge.u32 %p, %warp, ${candidate.warps};
    @%p bra.uni PRODUCER;
% endif
</%def>\
\
<%def name="start()">\
% if candidate.producers and plan.fragments.shared_packets:
    cp.async.wait_all;
${publish_a()}${meet()}\
% elif candidate.feed == "staged" and candidate.is_persistent:
## The first trips only fill the stages.
    mad.lo.s64 %column, %hop, -${candidate.stages - 1}, %column;
% endif
</%def>\
\
## wgmma reads shared memory by another path than the one that A was copied on.
<%def name="publish_a()">\
% if unit.uses_wgmma:
    fence.proxy.async.shared::cta;
% endif
</%def>\
\
## A barrier for the warps that multiply.
<%def name="meet()">\
    ${f"barrier.sync 1, {geometry.consumers}" if candidate.producers else "bar.sync 0"};
</%def>\
\
<%def name="next_tile()">\
% if candidate.feed == "staged" and candidate.is_persistent:
    cp.async.wait_group ${candidate.stages - 2};
${publish_a()}\
${meet()}\
    mad.lo.s64 %from, %hop, ${candidate.stages - 1}, %column;
    mad.lo.u32 %into, %stage, ${geometry.stage_bytes}, %arena;
    setp.ge.s64 %p, %from, %n;
    @%p bra.uni FETCHED;
${fetch_tile("%from", "%into")}\
FETCHED:
    cp.async.commit_group;
${barriers.next_stage(candidate.stages)}\
    mad.lo.u32 %staged, %stage, ${geometry.stage_bytes}, %b_shared;
    setp.lt.s64 %p, %column, 0;
    @%p bra.uni ADVANCE;
% elif candidate.feed == "staged":
${fetch_tile("%column", "%arena")}\
% if plan.target.sm >= 80:
    cp.async.wait_all;
${publish_a()}\
% endif
${meet()}\
% endif
</%def>\
\
<%def name="fetch_tile(column, into)">\
${access.measure_tile(column)}\
<%access:by_mode modes="${plan.copy_modes}" args="mode">\
${copy.rows(column, into, "%thread", geometry.threads, 0, geometry.slots, mode)}\
</%access:by_mode>\
</%def>\
\
<%def name="wait(offset)">\
    mad.lo.u32 %r3, %stage, 16, %arena;
${barriers.wait(f"[%r3+{geometry.barriers_at + offset}]")}\
</%def>\
\
<%def name="await_chunk(op, mode)">\
${wait(0)}\
    mad.lo.u32 %staged, %stage, ${geometry.stage_bytes}, %b_shared;
</%def>\
\
<%def name="release_chunk(op, mode)">\
    mad.lo.u32 %r3, %stage, 16, %arena;
    mbarrier.arrive.shared.b64 _, [%r3+${geometry.barriers_at + 8}];
${barriers.next_stage(candidate.stages)}\
</%def>\
\
<%def name="produce()">\
<% threads, full = 32 * candidate.producers, f"[%r3+{geometry.barriers_at}]" %>\
    sub.u32 %thread, %thread, ${geometry.consumers};
## A fresh barrier counts as having completed a phase of parity 1.
    mov.u32 %phase, 1;
PRODUCE_TILE:
${access.measure_tile("%column")}\
    mov.u32 %first, 0;
PRODUCE_CHUNK:
    .pragma "nounroll";
    sub.u32 %count, ${geometry.slots}, %first;
    min.u32 %count, %count, ${geometry.chunk_slots};
${wait(8)}\
    mad.lo.u32 %into, %stage, ${geometry.stage_bytes}, %arena;
<%access:by_mode modes="${plan.copy_modes}" args="mode">\
% if mode == "vector" and candidate.feed == "bulk":
${copy.bulk_rows(full)}\
% else:
${copy.rows("%column", "%into", "%thread", threads, "%first", "%count", mode)}\
% if plan.copies_async(mode):
    cp.async.mbarrier.arrive.noinc.shared.b64 ${full};
% else:
    mbarrier.arrive.shared.b64 _, ${full};
% endif
% endif
</%access:by_mode>\
${barriers.next_stage(candidate.stages)}\
    add.u32 %first, %first, ${geometry.chunk_slots};
    setp.lt.u32 %p, %first, ${geometry.slots};
    @%p bra.uni PRODUCE_CHUNK;
    add.s64 %column, %column, %hop;
    setp.lt.s64 %p, %column, %n;
    @%p bra.uni PRODUCE_TILE;
    cp.async.wait_all;
</%def>\
\
<%def name="read_b(op, mode)">\
% if not candidate.is_staged:
${access.address(plan.b, op.rows)}\
% for vector in op.vectors:
${access.load(plan.b, vector.offset, vector.registers, mode, "")}\
% endfor
% else:
${access.shared_row(op.rows, "%staged", geometry.pitch)}\
% for vector in op.vectors:
<% at = op.rows.origin * geometry.pitch + vector.offset * plan.b.access_bytes %>\
% if unit.uses_ldmatrix:
<% each = unit.depth // 8 %>\
% for index in range(unit.across):
    ldmatrix.sync.aligned.m8n8.x${each}.trans.shared.b16 ${braces(vector.registers[each * index : each * (index + 1)])}, [%r0+${at + 16 * index}];
% endfor
% else:
<% suffix, destination = words(vector.registers, word) %>\
    ld.shared.${suffix} ${destination}, [%r0+${at}];
% endif
% endfor
% endif
</%def>\
