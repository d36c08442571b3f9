## Copies `count` rows of a tile of B, from slot `first` on, into a stage.
<%!
    from autoptx.plan.addressing import Access, by_element
    from autoptx.plan.gathered.sweeps import Sweep, Turn
    from autoptx.templates.syntax import divide, repeat
%>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="ring" file="/ring.mako"/>\
\
<%def name="rows(column, into, thread, threads, first, count, mode)">\
% if plan.b.is_by_row:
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
<%def name="along_rows(column, into, thread, threads, first, count, mode)">\
<%
    size = plan.b.element.size
    piece_bytes = 16 if mode == "vector" else plan.b.access_bytes
    sweep = Sweep(threads, geometry.chunk_slots, geometry.row_bytes // piece_bytes)
    again = label("COPY")
%>\
${divide("%slot", "%r1", thread, sweep.across)}\
${address.aim_at_vector(plan.b, "%r1", piece_bytes // size, mode, column)}\
    mad.lo.u32 %r1, %r1, ${piece_bytes}, ${into};
${again}:
    .pragma "nounroll";
% for trip in range(sweep.unroll):
${look_up(f"%rows{trip}", f"%copies{trip}", first, count, trip * sweep.down)}\
% endfor
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %r1;
% for trip in range(sweep.unroll):
${address.find_row(plan.b, f"%rows{trip}")}\
% for offset in sweep.offsets:
<% at, wanted = trip * sweep.down * geometry.pitch + offset * piece_bytes, f"%copies{trip}" %>\
% if mode == "vector":
${access.copy(plan.b, Access(offset * 16 // size, 16 // size), f"[%r2+{at}]", wanted)}\
% else:
% for each in by_element(Access(offset, unit.columns, room="%b_room"), geometry.vectors):
${access.copy(plan.b, each, f"[%r2+{at + each.first * size}]", wanted)}\
% endfor
% endif
% endfor
% endfor
% if sweep.unroll * sweep.down < sweep.rows:
${repeat(again, "%slot", sweep.unroll * sweep.down, count)}\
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
${address.aim(operand, "%r1", column)}\
${caller.body()}\
${repeat(again, "%rounds", shape.threads, shape.items)}\
${done}:
</%def>\
\
<%def name="along_columns(column, into, thread, threads, first, count)">\
<% size, shape = plan.b.element.size, Turn(threads, geometry.chunk_slots, geometry.vectors, unit.columns) %>\
<%self:turn operand="${plan.b}" column="${column}" thread="${thread}" shape="${shape}">\
${look_up("%rows0", "%copies0", first, count, 0)}\
${address.find_row(plan.b, "%rows0")}\
    mad.lo.u32 %r2, %r2, ${size}, ${into};
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %r2;
% for offset in shape.offsets:
${access.copy(plan.b, Access(offset, 1, room="%b_room"), f"[%r2+{offset * plan.b.access_bytes}]", "%copies0")}\
% endfor
</%self:turn>\
</%def>\
\
## Each row is one copy. Every producer thread arrives, as it does for the other kinds of copy.
<%def name="bulk_rows()">\
<% again = label("BULK") %>\
## Without this, a read of the stage that is stuck behind global loads sees the next tile.
${ring.fence()}\
    setp.eq.u32 %p, %thread, 0;
    mul.lo.u32 %r0, %count, ${geometry.row_bytes};
${ring.expect("%r0", "%p")}${ring.arrive("!%p")}${address.aim(plan.b, 0)}\
    shr.u32 %slot, %thread, 5;
    mad.lo.u32 %slot, %lane, ${candidate.producers}, %slot;
${again}:
    .pragma "nounroll";
${look_up("%rows0", "%copies0", "%first", "%count", 0)}\
${address.find_row(plan.b, "%rows0")}\
    mad.lo.u32 %r2, %slot, ${geometry.pitch}, %into;
${ring.bulk_load("[%r2]", geometry.row_bytes, "%copies0")}\
${repeat(again, "%slot", 32 * candidate.producers, "%count")}\
</%def>\
