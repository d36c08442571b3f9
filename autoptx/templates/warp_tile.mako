## A warp's tile of sums: multiplying into it with mma.sync, and bringing it to C.
<%!
    from autoptx.plan.units.warp_tile import Access
    from autoptx.templates.syntax import braces, divide, numbered, words
%>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="pieces" file="/pieces.mako"/>\
\
<%def name="declare(tile)">\
    .reg .b32 %thread, %lane, %warp, %rank, %tile_row, %lane_row, %lane_column, %line, %place, %shared;
    .reg .${word} %sum<${tile.words}>, %window<${tile.words}>, %term<128>;
</%def>\
\
<%def name="clear(tile)">\
% for register in numbered("%sum", tile.words):
    mov.${word} ${register}, 0;
% endfor
</%def>\
\
<%def name="instruction(sums, a, b, metadata)">\
% if real == "f64" and plan.target.sm < 90:
% for half, depth in ((0, 0), (1, 0), (0, 1), (1, 1)):
<% total = braces(sums[2 * half : 2 * half + 2]) %>\
    mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 ${total}, {${a[2 * depth + half]}}, {${b[depth]}}, ${total};
% endfor
% else:
    ${plan.instruction.opcode(*plan.instruction.types(problem))} ${braces(sums)}, ${braces(a)}, ${braces(b)}, ${braces(sums)}\
${", {}, {}".format(*metadata) if metadata else ""};
% endif
</%def>\
\
## Adds the products of some steps to one result. A step is (A, B, metadata), and A and B are lists
## of parts: one, or with 3xTF32 the high and the low. Those are summed in a window of their own,
## the small products first, because tensor cores truncate.
<%def name="multiply(sums, steps)">\
% if plan.arithmetic == "3xtf32":
<% window = numbered("%window", 4) %>\
% for register in window:
    mov.b32 ${register}, 0;
% endfor
% for a_part, b_part in ((0, 1), (1, 0), (0, 0)):
% for a, b, metadata in steps:
${instruction(window, a[a_part], b[b_part], metadata)}\
% endfor
% endfor
${numbers.add(sums, window)}\
% else:
% for (a,), (b,), metadata in steps:
${instruction(sums, a, b, metadata)}\
% endfor
% endif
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
## Scales sums and writes them. All of the old C is read first: a read cannot pass a write.
<%def name="write(accesses, mode, exchanges=False)">\
<%
    count = plan.c.access_bytes // problem.dtype.accumulator.size * (problem.beta != 0)
    olds = [numbered(f"%old{index}_", count) for index in range(len(accesses))]
    narrow = plan.c.element.size == 2
%>\
    {
% if count:
    .reg .${word} ${", ".join(register for old in olds for register in old)};
% for access, old in zip(accesses, olds):
${pieces.seek(plan.c, access.line)}\
% if "beta" in problem.args:
    selp.b32 %here, %here, 0, %reads_c;
% endif
${pieces.load(plan.c, access.place, old, mode)}\
% endfor
% endif
% for access, old in zip(accesses, olds):
<% results = numbered("%packed", len(access.sums) // 2) if narrow else access.sums %>\
% if exchanges and old:
${lanes.transpose_quad(old)}\
% endif
${numbers.scale(access.sums, old)}\
% if narrow:
${numbers.narrow_sums(access.sums)}\
% endif
% if exchanges:
${lanes.transpose_quad(results)}\
% endif
% if loop.first or access.line != accesses[loop.index - 1].line:
${pieces.seek(plan.c, access.line)}\
% endif
${pieces.store(access.place, results, mode)}\
% endfor
    }
</%def>\
\
## Stores the warp's sums in the part of the partial sums that starts at `part`.
<%def name="write_partial(tile, partials, part)">\
<%
    size = problem.dtype.accumulator.size
    line, place = ("%lane_row", "%lane_column")[:: 1 if problem.layout == "row" else -1]
%>\
    mad.lo.u32 %shared, ${line}, ${partials.pitch}, ${part};
    mad.lo.u32 %shared, ${place}, ${size}, %shared;
% for access in tile.accesses(size):
<% suffix, source = words(access.sums, word) %>\
    st.shared.${suffix} [%shared+${access.line * partials.pitch + access.place * size}], ${source};
% endfor
</%def>\
\
<%def name="meet(partials)">\
    barrier.sync 1, ${partials.threads};
</%def>\
\
## Adds up the partial sums in a fixed order, and writes them to C.
<%def name="reduce(partials)">\
<% parts = [("%shared", part * partials.part_bytes) for part in range(partials.parts)] %>\
% if partials.cluster == 1:
${meet(partials)}${finish(partials, "%thread", partials.threads, "shared", parts)}\
% else:
% if partials.parts > 1:
${meet(partials)}\
<%self:sweep partials="${partials}" thread="%thread" threads="${partials.threads}" args="lines">\
% for line in lines:
<% suffix, source = words(numbered("%term", partials.width), word) %>\
${add_parts(partials, [line], "shared", parts)}\
    st.shared.${suffix} [%shared+${line * partials.pitch}], ${source};
% endfor
</%self:sweep>\
% endif
    barrier.cluster.arrive.aligned;
    barrier.cluster.wait.aligned;
    mad.lo.u32 %r3, %rank, ${partials.threads}, %thread;
${finish(partials, "%r3", partials.threads * partials.cluster, "shared::cluster", [(rank, 0) for rank in range(partials.cluster)])}\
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
    mov.u32 %shared, arena;
    mad.lo.u32 %shared, %line, ${partials.pitch}, %shared;
    mad.lo.u32 %shared, %place, 16, %shared;
    mul.lo.u32 %place, %place, ${partials.width};
    setp.ge.u32 %p, %line, ${partials.lines};
    @%p bra ${done};
${caller.body(lines=range(0, partials.lines, down))}\
${done}:
</%def>\
\
<%def name="finish(partials, thread, threads, space, parts)">\
<%
    row, column = ("%line", "%place")[:: 1 if problem.layout == "row" else -1]
    batch = max(1, 16 // len(parts))
%>\
<%self:sweep partials="${partials}" thread="${thread}" threads="${threads}" args="lines">\
    add.u32 ${row}, ${row}, %tile_row;
${pieces.aim(plan.c, row, column)}\
% for first in range(0, len(lines), batch):
<%
    some = lines[first : first + batch]
    totals = numbered("%term", len(some) * partials.width)
    accesses = [Access(line, 0, totals[i * partials.width : (i + 1) * partials.width]) for i, line in enumerate(some)]
%>\
${add_parts(partials, some, space, parts)}\
<%pieces:by_mode operand="${plan.c}" first_row="%tile_row" rows="${partials.rows}" args="mode">\
${write(accesses, mode)}\
</%pieces:by_mode>\
% endfor
</%self:sweep>\
</%def>\
\
## Leaves the totals of `lines` in %term, one after another. A part is (address or rank, offset).
<%def name="add_parts(partials, lines, space, parts)">\
<%
    width, count = partials.width, len(lines) * partials.width
    terms = numbered("%term", count * len(parts))
%>\
% for index, (base, offset) in enumerate(parts):
% if space == "shared::cluster":
    mapa.shared::cluster.u32 %r0, %shared, ${base};
<% base = "%r0" %>\
% endif
% for number, line in enumerate(lines):
<% suffix, destination = words(terms[index * count + number * width :][:width], word) %>\
    ld.${space}.${suffix} ${destination}, [${base}+${offset + line * partials.pitch}];
% endfor
% endfor
% for index in range(1, len(parts)):
${numbers.add(terms[:count], terms[index * count :])}\
% endfor
</%def>\
