## Sums that pass through shared memory, as [part of k][row][column], on their way to C.
<%!
    from autoptx.plan.gathered.sweeps import Sweep, Turn
    from autoptx.plan.ops import Vector
    from autoptx.plan.repair import Sums
    from autoptx.templates.syntax import divide, guard, numbered, repeat
%>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="reduction" file="/reduction.mako"/>\
<%namespace name="copy" file="copy.mako"/>\
<%namespace name="output" file="output.mako"/>\
<%namespace name="rows" file="rows.mako"/>\
\
<%def name="write_partial(op, mode)">\
<%
    vector_bytes = unit.columns * unit.word_size
    row = geometry.partials_at + op.part * geometry.part_bytes + op.rows.origin * geometry.partial_pitch
%>\
    mad.lo.u32 %r1, %c_vector, ${vector_bytes}, %arena;
${rows.in_shared(op.rows, "%r1", geometry.partial_pitch)}\
% for vector in op.vectors:
${reduction.store(vector.registers, "%r0", row + vector.offset * vector_bytes, guard(op.rows.live))}\
% endfor
</%def>\
\
## All the threads of the block, or of the cluster, share out the adding and the writing.
<%def name="reduce()">\
<% threads, height = geometry.consumers * geometry.cluster, geometry.outline.most_block_rows %>\
${reduction.publish(geometry.consumers, geometry.cluster)}\
${divide("%r0", "%first", "%part", geometry.cluster)}\
    mad.lo.u32 %first, %first, ${geometry.consumers}, %thread;
% if plan.c.is_by_row:
<%address:by_mode modes="${plan.copy_modes}" args="mode">\
${along_rows(Sweep(threads, height, geometry.vectors), mode)}\
</%address:by_mode>\
% else:
<% shape = Turn(threads, height, geometry.vectors, unit.columns) %>\
<%copy:turn operand="${plan.c}" column="%column" thread="%first" shape="${shape}">\
    mad.lo.u32 %r1, %r2, ${unit.word_size}, %arena;
${finish_row(shape.offsets, 1, "element")}\
</%copy:turn>\
% endif
## No warp may overwrite its sums, and no block exit, while another still reads them.
% if geometry.cluster > 1 or candidate.producers:
${reduction.meet(geometry.consumers, geometry.cluster)}\
% endif
</%def>\
\
<%def name="along_rows(sweep, mode)">\
<% again, done = label("REDUCE"), label("REDUCED") %>\
${divide("%slot", "%r1", "%first", sweep.across)}\
${address.aim_at_vector(plan.c, "%r1", unit.columns, mode)}\
    mad.lo.u32 %r1, %r1, ${unit.columns * unit.word_size}, %arena;
    setp.ge.u32 %p, %slot, ${sweep.rows};
    @%p bra ${done};
${again}:
    .pragma "nounroll";
${finish_row(sweep.offsets, unit.columns, mode)}\
${repeat(again, "%slot", sweep.down, sweep.rows)}\
${done}:
</%def>\
\
## Adds and writes `width` columns at each of `offsets`, in the row in %slot, from %r1 on.
<%def name="finish_row(offsets, width, mode)">\
<%
    skip = label("NO_ROW")
    row = "%row" if plan.partial_rows else "%slot"
    old_words = max(1, width * plan.c.element.size // unit.word_size) * plan.old_arrays
    vectors = [
        Vector(offset, numbered(f"%sum{offset}_", width), numbered(f"%old{offset}_", old_words)) for offset in offsets
    ]
    parts = [geometry.partials_at + part * geometry.part_bytes for part in range(candidate.k_warps)]
    sums = Sums.at([((0, each.offset, index), total) for each in vectors for index, total in enumerate(each.registers)])
%>\
% if plan.partial_rows:
    mov.u64 %list, indices;
    mad.wide.u32 %list, %part, ${plan.partial_rows.block_bytes}, %list;
    mad.wide.u32 %list, %slot, 2, %list;
    ld.global.nc.u16 %row, [%list+${plan.partial_rows.at}];
    setp.eq.u32 %p, %row, ${plan.no_row};
    @%p bra ${skip};
% endif
${address.find_row(plan.c, row)}\
    mad.lo.u32 %r2, %slot, ${geometry.partial_pitch}, %r1;
    {
    .reg .${word} ${", ".join(register for each in vectors for register in (*each.registers, *each.old))};
% for vector in vectors if old_words else ():
${epilogue.read_old(plan.accesses(plan.c, vector, mode, width), vector.old)}\
% endfor
% for vector in vectors:
${reduction.add_parts([(vector.offset * unit.columns * unit.word_size, vector.registers)], "%r2", parts, geometry.cluster)}\
% endfor
<%epilogue:repair sums="${sums}">\
    mov.u32 %sum_row, ${row};
${output.find_column(mode)}\
    add.u32 %sum_column, %sum_column, %c_column;
</%epilogue:repair>\
% for vector in vectors:
${epilogue.write(plan.accesses(plan.c, vector, mode, width), vector.registers, vector.old)}\
% endfor
    }
${skip}:
</%def>\
