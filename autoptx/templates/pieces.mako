## Guarded accesses to B and C, a piece of up to 16 bytes at a time.
##
## A line is a row in the row-major layout and a column in the other, and a place counts elements
## along it. In "vector" mode a piece is one access, and lies wholly inside the matrix or outside.
## In "element" mode each of its elements is an access of its own.
<%! from autoptx.templates.syntax import insert_selector, words %>\
\
<%def name="declare()">\
    .reg .pred %ragged, %b_misaligned, %c_misaligned;
    .reg .b32 %left, %lines, %room, %here;
    .reg .b64 %column, %first;
</%def>\
\
<%def name="check_alignment()">\
% for operand in (plan.b, plan.c):
    or.b64 %d0, %${operand.name}, %ld${operand.name};
    and.b64 %d0, %d0, ${operand.alignment - 1};
    setp.ne.u64 %${operand.name}_misaligned, %d0, 0;
% endfor
</%def>\
\
## Sets `left` to the columns that exist, of a tile of `columns` that starts at `first`.
<%def name="count_columns(columns, first='%column', left='%left')">\
    sub.s64 %d0, %n, ${first};
    min.s64 %d0, %d0, ${columns};
    cvt.u32.u64 ${left}, %d0;
</%def>\
\
## Runs the caller's body in the mode that suits `rows` rows of the tile from row `first_row` on.
<%def name="by_mode(operand, first_row, rows, allows_part_pieces=False)">\
<%
    ragged, done = label("RAGGED"), label("DONE")
    width = operand.access_bytes // operand.element.size
    height = problem.k if operand.name == "b" else problem.m
%>\
% if width == 1:
${caller.body(mode="vector")}\
% else:
% if allows_part_pieces or (problem.layout == "col" and height % width == 0):
    mov.pred %ragged, %${operand.name}_misaligned;
% else:
% if problem.layout == "row":
    and.b32 %r0, %left, ${width - 1};
% else:
    sub.s32 %r0, ${height}, ${first_row};
    min.s32 %r0, %r0, ${rows};
    and.b32 %r0, %r0, ${width - 1};
% endif
    setp.ne.or.u32 %ragged, %r0, 0, %${operand.name}_misaligned;
% endif
    @%ragged bra.uni ${ragged};
${caller.body(mode="vector")}\
    bra.uni ${done};
${ragged}:
${caller.body(mode="element")}\
${done}:
% endif
</%def>\
\
## Points %first at a row, and at a column of the tile. From there, %lines lines and %room places exist.
<%def name="aim(operand, row, column)">\
<%
    (buffer,) = operand.buffers
    down, along = ("%lines", "%room") if problem.layout == "row" else ("%room", "%lines")
%>\
    sub.s32 ${down}, ${problem.k if operand.name == "b" else problem.m}, ${row};
    sub.s32 ${along}, %left, ${column};
    cvt.u64.u32 %d0, ${column};
    add.u64 %d0, %d0, %column;
    mad.lo.u64 %first, %d0, ${buffer.column_pitch}, %${buffer.name};
    cvt.u64.u32 %d0, ${row};
    mad.lo.u64 %first, %d0, ${buffer.row_pitch}, %first;
</%def>\
\
## Points %at `line` lines past %first, where %here places exist.
<%def name="seek(operand, line, surely_exists=False)">\
    mad.lo.u64 %at, %ld${operand.name}, ${line}, %first;
% if surely_exists:
    mov.b32 %here, %room;
% else:
    setp.gt.s32 %p, %lines, ${line};
    selp.b32 %here, %room, 0, %p;
% endif
</%def>\
\
## Reads the piece `place` elements past %at. What does not exist is zero.
<%def name="load(operand, place, registers, mode)">\
<%
    opcode = plan.b_load if operand.name == "b" else "ld.global"
    size = operand.element.size
    per_word = max(1, 4 // size)
%>\
% for register in registers:
    mov.${word} ${register}, 0;
% endfor
% if mode == "vector":
<% suffix, destination = words(registers, word if operand.access_bytes >= 4 else f"u{8 * operand.access_bytes}") %>\
    setp.gt.s32 %p, %here, ${place};
    @%p ${opcode}.${suffix} ${destination}, [%at+${place * size}];
% else:
% for index in range(operand.access_bytes // size):
<% register, at = registers[index // per_word], f"[%at+{(place + index) * size}]" %>\
    setp.gt.s32 %p, %here, ${place + index};
% if index % per_word == 0:
    @%p ${opcode}.u${8 * size} ${register}, ${at};
% else:
    mov.b32 %piece0, 0;
    @%p ${opcode}.u${8 * size} %piece0, ${at};
    prmt.b32 ${register}, ${register}, %piece0, ${insert_selector(size, index % per_word)};
% endif
% endfor
% endif
</%def>\
\
## Writes what exists of the piece of C that lies `place` elements past %at.
<%def name="store(place, registers, mode)">\
<% size = plan.c.element.size %>\
% if mode == "vector":
<% suffix, source = words(registers, word) %>\
    setp.gt.s32 %p, %here, ${place};
    @%p st.global.${suffix} [%at+${place * size}], ${source};
% else:
% for index in range(plan.c.access_bytes // size):
<% source = registers[index * min(size, 4) // 4] %>\
% if size == 2 and index % 2:
    shr.u32 %piece0, ${source}, 16;
<% source = "%piece0" %>\
% endif
    setp.gt.s32 %p, %here, ${place + index};
    @%p st.global.u${8 * size} [%at+${(place + index) * size}], ${source};
% endfor
% endif
</%def>\
