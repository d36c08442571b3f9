## Copies `count` rows of a tile of B, from slot `first` on, into a stage.
<%!
    from autoptx.plan.gathered.sweeps import Sweep, Turn
    from autoptx.templates.syntax import braces, divide, numbered
%>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="barriers" file="/barriers.mako"/>\
\
<%def name="rows(column, into, thread, threads, first, count, mode)">\
% if problem.layout == "row":
${along_rows(column, into, thread, threads, first, count, mode)}\
% else:
${along_columns(column, into, thread, threads, first, count)}\
% endif
</%def>\
\
## Sets `row` to the row of B in a slot, if %slot + `ahead` is one that is to be copied.
<%def name="look_up(row, wanted, first, count, ahead)">\
    add.u32 ${row}, %slot, ${ahead};
    setp.lt.u32 ${wanted}, ${row}, ${count};
% if plan.staged_rows:
    add.u32 %r0, %slot, ${first};
    mov.u64 %list, indices;
    mad.wide.u32 %list, %part, ${plan.staged_rows.block_bytes}, %list;
    mad.wide.u32 %list, %r0, 2, %list;
    @${wanted} ld.global.nc.u16 ${row}, [%list+${plan.staged_rows.at + 2 * ahead}];
% else:
    add.u32 ${row}, ${row}, ${first};
% endif
</%def>\
\
<%def name="piece(destination, source, size, wanted)">\
% if plan.target.sm >= 80 and size >= 4:
    @${wanted} cp.async.${"cg" if size == 16 else "ca"}.shared.global ${destination}, ${source}, ${size};
% else:
<%
    registers = numbered("%piece", max(1, size // 4))
    suffix = f"v{len(registers)}.b32" if size > 4 else f"u{8 * size}"
    data = braces(registers) if size > 4 else registers[0]
%>\
% for register in registers:
    mov.b32 ${register}, 0;
% endfor
    @${wanted} ${plan.b_load}.${suffix} ${data}, ${source};
    @${wanted} st.shared.${suffix} ${destination}, ${data};
% endif
</%def>\
\
<%def name="along_rows(column, into, thread, threads, first, count, mode)">\
<%
    size = plan.b.element.size
    piece_bytes = 16 if mode == "vector" else plan.b.access_bytes
    sweep = Sweep(threads, geometry.chunk_slots, geometry.row_bytes // piece_bytes)
    again = label("COPY")
%>\
${divide("%slot", "%r1", thread, sweep.across)}\
${access.aim(plan.b, column, "%r1", piece_bytes // size, mode)}\
    mad.lo.u32 %r1, %r1, ${piece_bytes}, ${into};
${again}:
    .pragma "nounroll";
% for trip in range(sweep.unroll):
${look_up(f"%rows{trip}", f"%copies{trip}", first, count, trip * sweep.down)}\
% endfor
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %r1;
% for trip in range(sweep.unroll):
${access.locate(plan.b.buffers, f"%rows{trip}")}\
% for offset in sweep.offsets:
<% at, wanted = trip * sweep.down * geometry.pitch + offset * piece_bytes, f"%copies{trip}" %>\
% if mode == "vector":
${piece(f"[%r2+{at}]", f"[%at+{16 * offset}]", 16, wanted)}\
% else:
% for index in range(unit.columns):
<%access:element operand="${plan.b}" distance="${offset + index * geometry.vectors}" condition="${wanted}" args="place">\
${piece(f"[%r2+{at + index * size}]", place, size, "%p")}\
</%access:element>\
% endfor
% endif
% endfor
% endfor
% if sweep.unroll * sweep.down < sweep.rows:
    add.u32 %slot, %slot, ${sweep.unroll * sweep.down};
    setp.lt.u32 %p, %slot, ${count};
    @%p bra ${again};
% endif
</%def>\
\
## For column-major operands: runs the caller's body with neighbouring lanes in neighbouring
## rows. It gets the row's place in %slot, and the place of an element of that row in %r2.
<%def name="turn(operand, column, thread, shape)">\
<% again, done = label("TURN"), label("TURNED") %>\
    mov.u32 %rounds, ${thread};
    setp.ge.u32 %p, %rounds, ${shape.items};
    @%p bra ${done};
${again}:
    .pragma "nounroll";
${divide("%r1", "%r2", "%rounds", unit.columns)}\
${divide("%r0", "%slot", "%r1", shape.rows)}\
    mad.lo.u32 %r1, %r2, ${geometry.vectors}, %r0;
    mad.lo.u32 %r2, %r0, ${unit.columns}, %r2;
${access.aim(operand, column, "%r1", 1, "element")}\
${caller.body()}\
    add.u32 %rounds, %rounds, ${shape.threads};
    setp.lt.u32 %p, %rounds, ${shape.items};
    @%p bra ${again};
${done}:
</%def>\
\
<%def name="along_columns(column, into, thread, threads, first, count)">\
<% size, shape = plan.b.element.size, Turn(threads, geometry.chunk_slots, geometry.vectors, unit.columns) %>\
<%self:turn operand="${plan.b}" column="${column}" thread="${thread}" shape="${shape}">\
${look_up("%rows0", "%copies0", first, count, 0)}\
${access.locate(plan.b.buffers, "%rows0")}\
    mad.lo.u32 %r2, %r2, ${size}, ${into};
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %r2;
% for offset in shape.offsets:
<%access:element operand="${plan.b}" distance="${offset}" condition="%copies0" args="place">\
${piece(f"[%r2+{offset * plan.b.access_bytes}]", place, size, "%p")}\
</%access:element>\
% endfor
</%self:turn>\
</%def>\
\
## Each row is one copy. Every producer thread arrives, as it does for the other kinds of copy.
<%def name="bulk_rows(full)">\
<% again = label("BULK") %>\
## The mbarrier does not order a read of the stage against the copy engine; without this fence a
## read that is stuck behind global loads sees the next tile.
    fence.proxy.async.shared::cta;
    setp.eq.u32 %p, %thread, 0;
    mul.lo.u32 %r0, %count, ${geometry.row_bytes};
    @%p mbarrier.arrive.expect_tx.shared.b64 _, ${full}, %r0;
    @!%p mbarrier.arrive.shared.b64 _, ${full};
    mov.u32 %r1, 0;
${access.aim(plan.b, "%column", "%r1", 1, "vector")}\
    shr.u32 %slot, %thread, 5;
    mad.lo.u32 %slot, %lane, ${candidate.producers}, %slot;
${again}:
    .pragma "nounroll";
${look_up("%rows0", "%copies0", "%first", "%count", 0)}\
${access.locate(plan.b.buffers, "%rows0")}\
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %into;
    @%copies0 ${barriers.bulk_copy()} [%r2], [%at], ${geometry.row_bytes}, ${full};
    add.u32 %slot, %slot, ${32 * candidate.producers};
    setp.lt.u32 %p, %slot, %count;
    @%p bra ${again};
</%def>\
