## Sums that pass through shared memory, as [part of k][row][column], on their way to C.
<%!
    from autoptx.plan.ops import Vector
    from autoptx.plan.gathered.sweeps import Sweep, Turn
    from autoptx.templates.syntax import divide, guard, numbered, words
%>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="copy" file="copy.mako"/>\
<%namespace name="epilogue" file="epilogue.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="feed" file="feed.mako"/>\
\
<%def name="write_partial(op, mode)">\
<%
    vector_bytes, each = unit.columns * unit.word_size, 16 // unit.word_size
    row = geometry.partials_at + op.part * geometry.part_bytes + op.rows.origin * geometry.partial_pitch
%>\
    mad.lo.u32 %r1, %c_vector, ${vector_bytes}, %arena;
${access.shared_row(op.rows, "%r1", geometry.partial_pitch)}\
% if op.rows.is_partial:
${access.find_live(op.rows)}\
% endif
% for vector in op.vectors:
% for first in range(0, unit.columns, each):
<% suffix, source = words(vector.registers[first : first + each], word) %>\
    ${guard("%live" if op.rows.is_partial else "")}st.shared.${suffix} [%r0+${row + vector.offset * vector_bytes + first * unit.word_size}], ${source};
% endfor
% endfor
</%def>\
\
<%def name="meet()">\
% if geometry.cluster > 1:
    barrier.cluster.arrive.aligned;
    barrier.cluster.wait.aligned;
% else:
${feed.meet()}\
% endif
</%def>\
\
## All the threads of the block, or of the cluster, share out the adding and the writing.
<%def name="reduce()">\
<% threads, rows = geometry.consumers * geometry.cluster, geometry.outline.most_block_rows %>\
${meet()}\
${divide("%r0", "%first", "%part", geometry.cluster)}\
    mad.lo.u32 %first, %first, ${geometry.consumers}, %thread;
% if problem.layout == "row":
<%access:by_mode modes="${plan.copy_modes}" args="mode">\
${along_rows(Sweep(threads, rows, geometry.vectors), mode)}\
</%access:by_mode>\
% else:
<% shape = Turn(threads, rows, geometry.vectors, unit.columns) %>\
<%copy:turn operand="${plan.c}" column="%column" thread="%first" shape="${shape}">\
    mad.lo.u32 %r1, %r2, ${unit.word_size}, %arena;
${finish_row(shape.offsets, 1, "element")}\
</%copy:turn>\
% endif
## No warp may overwrite its sums, and no block exit, while another still reads them.
% if geometry.cluster > 1 or candidate.producers:
${meet()}\
% endif
</%def>\
\
<%def name="along_rows(sweep, mode)">\
<% again, done = label("REDUCE"), label("REDUCED") %>\
${divide("%slot", "%r1", "%first", sweep.across)}\
${access.aim(plan.c, "%column", "%r1", unit.columns, mode)}\
    mad.lo.u32 %r1, %r1, ${unit.columns * unit.word_size}, %arena;
    setp.ge.u32 %p, %slot, ${sweep.rows};
    @%p bra ${done};
${again}:
    .pragma "nounroll";
${finish_row(sweep.offsets, unit.columns, mode)}\
    add.u32 %slot, %slot, ${sweep.down};
    setp.lt.u32 %p, %slot, ${sweep.rows};
    @%p bra ${again};
${done}:
</%def>\
\
## Adds and writes `width` columns at each of `offsets`, in the row in %slot, from %r1 on.
<%def name="finish_row(offsets, width, mode)">\
<%
    skip = label("NO_ROW")
    old_words = max(1, width * plan.c.element.size // unit.word_size) * plan.reads_old_c
    olds = [numbered(f"%old{index}_", old_words) for index in range(len(offsets))]
    vectors = [Vector(offset, numbered("%sum", width), old) for offset, old in zip(offsets, olds)]
%>\
% if plan.partial_rows:
    mov.u64 %list, indices;
    mad.wide.u32 %list, %part, ${plan.partial_rows.block_bytes}, %list;
    mad.wide.u32 %list, %slot, 2, %list;
    ld.global.nc.u16 %row, [%list+${plan.partial_rows.at}];
    setp.eq.u32 %p, %row, ${plan.no_row};
    @%p bra ${skip};
% endif
${access.locate(plan.c.buffers, "%row" if plan.partial_rows else "%slot")}\
    mad.lo.u32 %r2, %slot, ${geometry.partial_pitch}, %r1;
% if geometry.cluster > 1:
% for rank in range(geometry.cluster):
    mapa.shared::cluster.u32 %remote${rank}, %r2, ${rank};
% endfor
% endif
    {
% if old_words:
    .reg .${word} ${", ".join(register for old in olds for register in old)};
${epilogue.read_old(vectors, mode, "")}\
% endif
% for vector in vectors:
${add_parts(vector)}\
${epilogue.write(vector, mode, "")}\
% endfor
    }
${skip}:
</%def>\
\
## The order is fixed, so every run gives the same bits.
<%def name="add_parts(vector)">\
<%
    each, width = 16 // unit.word_size, len(vector.registers)
    space = "shared::cluster" if geometry.cluster > 1 else "shared"
    bases = numbered("%remote", geometry.cluster) if geometry.cluster > 1 else ["%r2"]
    start = geometry.partials_at + vector.offset * unit.columns * unit.word_size
    places = [(base, start + part * geometry.part_bytes) for base in bases for part in range(candidate.k_warps)]
%>\
% for index, (base, at) in enumerate(places):
<% terms = numbered("%term", width) if index else vector.registers %>\
% for first in range(0, width, each):
<% suffix, destination = words(terms[first : first + each], word) %>\
    ld.${space}.${suffix} ${destination}, [${base}+${at + first * unit.word_size}];
% endfor
${numbers.add(vector.registers, terms if index else ())}\
% endfor
</%def>\
