## Brings a warp's tile of sums to C, at once or by way of partial sums.
<%!
    from autoptx.plan.ops import cut
    from autoptx.plan.units.warp_tile import sums_of
    from autoptx.templates.syntax import divide, numbered
%>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="address" file="address.mako"/>\
<%namespace name="epilogue" file="epilogue.mako"/>\
<%namespace name="lanes" file="lanes.mako"/>\
<%namespace name="reduction" file="reduction.mako"/>\
\
<%def name="declare(tile)">\
    .reg .b32 %rank, %tile_row, %lane_row, %lane_column, %line, %place, %shared;
    .reg .${word} %sum<${tile.words}>, %window<${tile.words}>, %term<64>;
</%def>\
\
## Adds the lane's first row and column within its warp's tile to %lane_row and %lane_column.
<%def name="locate_lane(tile, in_c)">\
    shr.u32 %r0, %lane, 2;
    mad.lo.u32 %lane_row, %r0, ${tile.row(0, 1)}, %lane_row;
    and.b32 %r0, %lane, 3;
    mad.lo.u32 %lane_column, %r0, ${8 if in_c and tile.exchanges else tile.column(0, 2)}, %lane_column;
</%def>\
\
## Finishes sums and writes them. All of the old C is read first: a read cannot pass a write.
<%def name="write(runs, mode, exchanges=False)">\
<%
    count = plan.c.access_bytes // problem.dtype.accumulator.size * problem.old_arrays
    olds = [numbered(f"%old{index}_", count) for index in range(len(runs))]
%>\
    {
% if count:
    .reg .${word} ${", ".join(register for old in olds for register in old)};
% for run, old in zip(runs, olds):
${address.seek(plan.c, run.line)}${epilogue.read_old(plan.c.along_line(run.place, mode), old)}\
% endfor
% endif
% for run, old in zip(runs, olds):
% for one in cut(old, problem.old_arrays * exchanges):
${lanes.transpose_quad(one)}\
% endfor
${finish_run(run, old, mode, exchanges)}\
${store(run, plan.results(run.sums), mode, exchanges, loop.first or run.line != runs[loop.index - 1].line)}\
% endfor
    }
</%def>\
\
<%def name="finish_run(run, old, mode, exchanges)">\
${address.seek(plan.c, run.line) if plan.c.notes_place else ""}\
${epilogue.finish(run.sums, old, plan.c.along_line(run.place, mode), exchanges=exchanges)}\
</%def>\
\
<%def name="store(run, results, mode, exchanges, is_new_line=True)">\
% if exchanges:
${lanes.transpose_quad(results)}\
% endif
% if is_new_line:
${address.seek(plan.c, run.line)}\
% endif
${access.store(plan.c.along_line(run.place, mode), results)}\
</%def>\
\
## Stores the warp's sums in the part of the partial sums that starts at `part`.
<%def name="write_partial(tile, partials, part)">\
<% size, (line, place) = problem.dtype.accumulator.size, plan.c.line_first("%lane_row", "%lane_column") %>\
    mad.lo.u32 %shared, ${line}, ${partials.pitch}, ${part};
    mad.lo.u32 %shared, ${place}, ${size}, %shared;
% for run in tile.runs(size):
${reduction.store(run.sums, "%shared", run.line * partials.pitch + run.place * size)}\
% endfor
</%def>\
\
## Adds up the partial sums, first in each block and then in the cluster, and writes them to C.
<%def name="reduce(partials)">\
<% parts = range(0, partials.size, partials.part_bytes) %>\
% if partials.cluster == 1:
${reduction.meet(partials.threads)}${finish(partials, "%thread", parts)}\
% else:
% if partials.parts > 1:
${reduction.meet(partials.threads)}\
<%self:sweep partials="${partials}" thread="%thread" threads="${partials.threads}" args="lines">\
% for line in lines:
<% offset, totals = line * partials.pitch, numbered("%term", partials.width) %>\
${reduction.add_parts([(offset, totals)], "%shared", parts)}${reduction.store(totals, "%shared", offset)}\
% endfor
</%self:sweep>\
% endif
${reduction.publish(partials.threads, partials.cluster)}\
    mad.lo.u32 %r3, %rank, ${partials.threads}, %thread;
${finish(partials, "%r3", [0])}\
## No block may exit while another still reads its sums.
    barrier.cluster.arrive.relaxed;
    barrier.cluster.wait;
% endif
</%def>\
\
## Shares the tile among `threads` threads. The body gets a thread's lines, counted from %line.
<%def name="sweep(partials, thread, threads)">\
<% done, down = label("SWEPT"), threads // partials.across %>\
${divide("%line", "%place", thread, partials.across)}\
    mad.lo.u32 %shared, %line, ${partials.pitch}, %arena;
    mad.lo.u32 %shared, %place, 16, %shared;
    mul.lo.u32 %place, %place, ${partials.width};
    setp.ge.u32 %p, %line, ${partials.lines};
    @%p bra ${done};
${caller.body(lines=range(0, partials.lines, down))}\
${done}:
</%def>\
\
<%def name="finish(partials, thread, parts)">\
<% row, column = plan.c.line_first("%line", "%place") %>\
<%self:sweep partials="${partials}" thread="${thread}" threads="${partials.threads * partials.cluster}" args="lines">\
    add.u32 ${row}, ${row}, %tile_row;
${address.aim(plan.c, column)}${address.descend(plan.c, row)}\
% for runs in partials.batches(lines, len(parts) * partials.cluster):
${reduction.add_parts([(run.line * partials.pitch, run.sums) for run in runs], "%shared", parts, partials.cluster)}\
${repair(runs, row, column)}\
<%address:by_line_mode operand="${plan.c}" first_row="%tile_row" rows="${partials.rows}" args="mode">\
${write(runs, mode)}\
</%address:by_line_mode>\
% endfor
</%self:sweep>\
</%def>\
\
## The runs count from `row` and `column`.
<%def name="repair(runs, row, column)">\
<% down, across = plan.c.line_first("%offset0", "%offset1") %>\
<%epilogue:repair sums="${sums_of(runs)}">\
    add.u32 %sum_row, ${row}, ${down};
    add.u32 %sum_column, ${column}, ${across};
</%epilogue:repair>\
</%def>\
