## Moves tiles between global memory and the stages at %b_at, %c_at and %c_next.
##
## A whole tile of packed, aligned columns can go by bulk copies. A ragged one is any other. Threads
## copy it in pieces, which are single elements if a pointer or a pitch allows no more.
<%!
    from autoptx.plan.addressing import Access
    from autoptx.templates.syntax import divide, numbered, repeat, words
%>\
<%namespace name="access" file="/access.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
<%namespace name="ring" file="/ring.mako"/>\
\
<%def name="set_up()">\
% if geometry.stores_in_bulk:
${address.test_bulk("%unpacked", (plan.b, plan.c))}\
## A warp starts its lanes' bulk copies one after another, so they are dealt out to the warps.
    mad.lo.u32 %copier, %lane, ${candidate.warps}, %warp;
% endif
% if geometry.loads_in_bulk:
${ring.set_up()}\
% endif
</%def>\
\
## Starts to copy the tile at column %from, if there is one.
<%def name="fetch_tile()">\
<% done = label("FETCHED") %>\
    setp.ge.s64 %p, %from, %n;
    @%p bra.uni ${done};
% if geometry.loads_in_bulk:
<% ragged = label("RAGGED") %>\
${if_ragged("%from", ragged)}\
${fetch_runs(done)}\
${ragged}:
% endif
${fetch_pieces(plan.b, geometry.b, "%b_at")}\
% if problem.beta != 0:
${unless_c_is_read(done)}\
${fetch_pieces(plan.c, geometry.c, "%c_next")}\
% endif
${done}:
    cp.async.commit_group;
</%def>\
\
<%def name="await_tile()">\
% if geometry.loads_in_bulk:
${if_ragged("%column", "AWAIT_PIECES")}\
${ring.wait(until_full=True)}\
    bra ARRIVED;
AWAIT_PIECES:
% endif
    cp.async.wait_group ${candidate.stages - 1};
    bar.sync 0;
ARRIVED:
</%def>\
\
## After its barrier, the current stage of B and the stage of C before the current one are free.
<%def name="store_tile()">\
% if geometry.stores_in_bulk:
% if geometry.c.depth > 1:
${await_stores()}\
% endif
${ring.fence()}\
    bar.sync 0;
${if_ragged("%column", "STORE_PIECES")}\
<%self:for_each_run operand="${plan.c}" stages="${geometry.c}" column="%column" stage="%c_at" args="size">\
${ring.bulk_store("[%shared]", size)}\
</%self:for_each_run>\
    bra STORED;
STORE_PIECES:
% else:
    bar.sync 0;
% endif
<%self:for_each_piece operand="${plan.c}" stages="${geometry.c}" column="%column" stage="%c_at" args="piece, place">\
<% registers = numbered("%old", piece.length) %>\
<% suffix, destination = words(registers, word) %>\
    ld.shared.${suffix} ${destination}, ${place};
## Only here do neighbouring lanes have neighbouring places in a side array.
% if problem.pointwise.side_arrays:
<% old = numbered("%side", piece.length * problem.old_arrays) %>\
${epilogue.read_old([piece], old)}${epilogue.write([piece], registers, old)}\
% else:
${access.store([piece], registers)}\
% endif
</%self:for_each_piece>\
STORED:
</%def>\
\
## A stage must last until the copy engine has read it.
<%def name="await_stores()">\
% if geometry.stores_in_bulk:
    setp.lt.u32 %p, %copier, ${geometry.c.bulk_copies};
    @%p cp.async.bulk.wait_group.read 0;
% endif
</%def>\
\
## Each role has its own copy of this barrier, which `bar.sync` does not allow.
<%def name="await_only_stage(op, mode)">\
${await_stores()}\
    barrier.sync 1, ${geometry.threads};
</%def>\
\
<%def name="if_ragged(column, destination)">\
${address.measure_tile(geometry.slabs, column, "%unpacked")}\
    @%ragged bra.uni ${destination};
</%def>\
\
<%def name="unless_c_is_read(destination)">\
% if "beta" in problem.args:
    @!%reads_c bra.uni ${destination};
% endif
</%def>\
\
<%def name="fetch_runs(done)">\
<% b_bytes, c_bytes = (stages.runs * stages.run_bytes for stages in (geometry.b, geometry.c)) %>\
${ring.find_barriers()}\
% if "beta" in problem.args:
    selp.b32 %r0, ${b_bytes + c_bytes}, ${b_bytes}, %reads_c;
% else:
    mov.u32 %r0, ${b_bytes + c_bytes * (problem.beta != 0)};
% endif
    setp.eq.u32 %p, %thread, 0;
${ring.expect("%r0", "%p")}\
${load_runs(plan.b, geometry.b, "%b_at")}\
% if problem.beta != 0:
${unless_c_is_read(done)}\
${load_runs(plan.c, geometry.c, "%c_next")}\
% endif
    bra.uni ${done};
</%def>\
\
<%def name="load_runs(operand, stages, stage)">\
<%self:for_each_run operand="${operand}" stages="${stages}" column="%from" stage="${stage}" args="size">\
${ring.bulk_load("[%shared]", size)}\
</%self:for_each_run>\
</%def>\
\
<%def name="fetch_pieces(operand, stages, stage)">\
<%self:for_each_piece operand="${operand}" stages="${stages}" column="%from" stage="${stage}" args="piece, place">\
${access.copy(operand, piece, place)}\
</%self:for_each_piece>\
</%def>\
\
## Runs the caller's body in one thread for each bulk copy of a tile, with %at and %shared set.
<%def name="for_each_run(operand, stages, column, stage)">\
<% idle = label("NO_RUN") %>\
    setp.ge.u32 %p, %copier, ${stages.bulk_copies};
    @%p bra ${idle};
    mul.lo.u32 %r0, %copier, ${geometry.run_slabs};
${address.aim(operand, "%r0", column)}${address.find_row(operand, 0)}\
    mad.lo.u32 %shared, %copier, ${stages.run_pitch}, ${stage};
${caller.body(size=stages.runs * stages.run_bytes // stages.bulk_copies)}\
${idle}:
## Otherwise the idle lanes could start to wait before their warp has begun its copies.
    bar.warp.sync 0xffffffff;
</%def>\
\
## Runs the caller's body for each of the thread's pieces, with its access and its place in the stage.
<%def name="for_each_piece(operand, stages, column, stage)">\
<% widths, done = dict.fromkeys((operand.access_bytes, unit.word_size)), label("COPIED") %>\
${address.count_columns(geometry.slabs, column)}\
% for width in widths:
<% narrower = label("NARROWER") if width > unit.word_size else "" %>\
% if narrower:
    @%misaligned bra.uni ${narrower};
% endif
% for span in plan.spans(operand, width):
<% again, finished = label("PIECE"), label("PIECES") %>\
    mul.lo.u32 %slot, %left, ${span.size // width};
    mov.u32 %item, %thread;
    setp.ge.u32 %p, %item, %slot;
    @%p bra ${finished};
${again}:
    .pragma "nounroll";
${locate_piece(operand.only(span.buffer), column, stages, stage, span.size // width, width)}\
${caller.body(piece=Access(span.start // unit.word_size, width // unit.word_size, is_down=True), place=f"[%shared+{span.start}]")}\
${repeat(again, "%item", geometry.threads, "%slot")}\
${finished}:
% endfor
% if narrower:
    bra ${done};
${narrower}:
% endif
% endfor
${done}:
    bar.warp.sync 0xffffffff;
</%def>\
\
## Piece number %item, if each slab has `pieces`. %r0 is its slab, and %r1 its elements along that.
<%def name="locate_piece(operand, column, stages, stage, pieces, width)">\
${divide("%r0", "%r1", "%item", pieces)}\
    mul.lo.u32 %r1, %r1, ${width // unit.word_size};
${address.aim(operand, "%r0", column)}${address.find_row(operand, "%r1")}\
${divide("%r2", "%r3", "%r0", geometry.run_slabs)}\
    mad.lo.u32 %shared, %r1, ${unit.word_size}, ${stage};
    mad.lo.u32 %shared, %r0, ${stages.slab_bytes}, %shared;
    mad.lo.u32 %shared, %r2, ${stages.run_pitch - stages.run_bytes}, %shared;
</%def>\
