## One sweep: the threads take its items in turn. An item is a line of points in a few columns.
<%! from autoptx.templates.syntax import divide, guard, words %>\
<%namespace name="numbers" file="/numbers.mako"/>\
\
## Runs the caller's body for each of the thread's items, with its indices and %column set.
<%def name="for_each_item(code, is_ragged)">\
<% again, skip, done = label("ITEM"), label("NEXT"), label("SWEPT") %>\
    mov.u32 %item, %thread;
% if code.items < candidate.threads:
    setp.ge.u32 %p, %item, ${code.items};
    @%p bra ${done};
% endif
${again}:
% if code.items > candidate.threads:
    .pragma "nounroll";
% endif
    mov.u32 %r0, %item;
% for index, extent in code.indices[:-1]:
${divide("%r1", index, "%r0", extent)}\
    mov.u32 %r0, %r1;
% endfor
    mov.u32 ${code.indices[-1][0]}, %r0;
% if code.column_step > 1:
    mul.lo.u32 %column, %column, ${code.column_step};
% endif
% if is_ragged:
    setp.ge.s32 %p, %column, %left;
    @%p bra ${skip};
% endif
${caller.body()}\
${skip}:
% if code.items > candidate.threads:
    add.u32 %item, %item, ${candidate.threads};
    setp.lt.u32 %p, %item, ${code.items};
    @%p bra ${again};
% endif
${done}:
</%def>\
\
## Points %shared, or %at for B and C, at the start of the thread's line.
<%def name="aim(line)">\
% if line.space == "shared":
    add.u32 %shared, %arena, ${line.start};
% for index, stride in line.strides:
    mad.lo.u32 %shared, ${index}, ${stride}, %shared;
% endfor
% else:
<% buffer = getattr(plan, line.space).buffers[0] %>\
    mov.u32 %r0, ${line.start};
% for index, stride in line.strides:
    mad.lo.u32 %r0, ${index}, ${stride}, %r0;
% endfor
    cvt.u64.u32 %d0, %r0;
    mad.lo.u64 %at, %d0, ${buffer.row_pitch}, %${buffer.name};
    cvt.u64.u32 %d0, %column;
    mad.lo.u64 %at, %d0, ${buffer.column_pitch}, %at;
% endif
</%def>\
\
## Gives the caller each piece of a line, with its address.
<%def name="for_each_piece(line)">\
${aim(line)}\
<% pitches = 0 %>\
% for piece in line.pieces:
% if piece.pitches != pitches:
    mad.lo.u64 %at, %ld${line.space}, ${piece.pitches - pitches}, %at;
<% pitches = piece.pitches %>\
% endif
${caller.body(index=loop.index, piece=piece, address=f"[{'%shared' if line.space == 'shared' else '%at'}+{piece.offset}]")}\
% endfor
</%def>\
\
<%def name="read(line, condition='')">\
<% opcode = {"b": plan.b_load + plan.b_hint, "c": "ld.global", "shared": "ld.shared"}[line.space] %>\
<%self:for_each_piece line="${line}" args="index, piece, address">\
% for register in piece.registers if condition else ():
    mov.${word} ${register}, 0;
% endfor
<% suffix, registers = words(piece.registers, word) %>\
    ${guard(condition)}${opcode}.${suffix} ${registers}, ${address};
</%self:for_each_piece>\
</%def>\
\
<%def name="write(result)">\
<%self:for_each_piece line="${result.line}" args="index, piece, address">\
% if result.is_scaled:
${numbers.scale(piece.registers, result.old.pieces[index].registers if result.old else ())}\
% endif
<% suffix, registers = words(piece.registers, word) %>\
    st.${"shared" if result.line.space == "shared" else "global"}.${suffix} ${address}, ${registers};
</%self:for_each_piece>\
</%def>\
\
<%def name="through_registers(code, is_ragged)">\
<%self:for_each_item code="${code}" is_ragged="${is_ragged}">\
% for line in code.sources:
${read(line)}\
% endfor
## A beta that turns out to be 0 must not let an inf or NaN of the old C through.
% for result in code.results:
% if result.old:
${read(result.old, "%reads_c" if "beta" in problem.args else "")}\
% endif
% endfor
% for opcode, operands in code.operations:
    ${opcode}.${real} ${", ".join(operands)};
% endfor
% for result in code.results:
${write(result)}\
% endfor
</%self:for_each_item>\
</%def>\
\
## Starts to copy B to shared memory, with no registers in between.
<%def name="copy_async(code, is_ragged)">\
<% destination = code.results[0].line %>\
<%self:for_each_item code="${code}" is_ragged="${is_ragged}">\
${aim(destination)}\
<%self:for_each_piece line="${code.sources[0]}" args="index, piece, address">\
<% size = len(piece.registers) * plan.b.element.size %>\
    cp.async.${"cg" if size == 16 else "ca"}.shared.global${plan.b_hint} [%shared+${destination.pieces[index].offset}], ${address}, ${size};
</%self:for_each_piece>\
</%self:for_each_item>\
</%def>\
