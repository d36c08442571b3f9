## Addresses in B and C, and reads of them.
##
## A whole, aligned tile is accessed in "vector" mode: vector x is adjacent columns. In "element"
## mode its elements are columns x, x + vectors, x + 2*vectors..., so that lanes still coalesce.
<%! from autoptx.templates.syntax import guard, insert_selector, words %>\
<%namespace name="pieces" file="/pieces.mako"/>\
\
<%def name="measure_tile(column)">\
${pieces.count_columns(geometry.tile_columns, column)}\
    setp.lt.or.s32 %ragged, %left, ${geometry.tile_columns}, %misaligned;
</%def>\
\
## Runs the caller's body once for each mode, and jumps to the one that the tile needs.
<%def name="by_mode(modes)">\
% if len(modes) == 1:
${caller.body(mode=modes[0])}\
% else:
<% ragged, done = label("RAGGED"), label("DONE") %>\
    @%ragged bra.uni ${ragged};
${caller.body(mode="vector")}\
    bra.uni ${done};
${ragged}:
${caller.body(mode="element")}\
${done}:
% endif
</%def>\
\
## Points a lane at its first piece of `width` columns, and counts the columns left from there.
<%def name="aim(operand, column, piece, width, mode)">\
    mul.lo.u32 %r0, ${piece}, ${1 if mode == "element" else width};
    sub.s32 %${operand.name}_room, %left, ${piece};
% if mode == "either":
    selp.b32 %r0, ${piece}, %r0, %ragged;
    selp.b32 %${operand.name}_room, %${operand.name}_room, 0, %ragged;
% endif
    cvt.u64.u32 %d0, %r0;
    add.u64 %d0, %d0, ${column};
% for buffer in operand.buffers:
    mad.lo.u64 %${buffer.name}_lane, %d0, ${buffer.column_pitch}, %${buffer.name};
% endfor
</%def>\
\
<%def name="pick(rows)">\
% if rows.table:
    ld.global.nc.u${8 * geometry.index_bytes} %row, [${rows.table}];
% elif rows.stride is not None:
    mad.lo.s32 %row, ${rows.selector}, ${rows.stride}, ${rows.values[0]};
% else:
    prmt.b32 %row, ${rows.packed[0]}, ${rows.packed[1]}, ${rows.selector.replace("row", "select")};
% endif
</%def>\
\
## Sets %at to the lane's place in row `row`, which lies in one of `buffers`. If there are
## several, %pitch becomes the leading dimension of that one.
<%def name="locate(buffers, row)">\
    cvt.u64.u32 %d0, ${row};
% if len(buffers) == 1:
    mad.lo.u64 %at, %d0, ${buffers[0].row_pitch}, %${buffers[0].name}_lane;
${note_pitch(buffers[0])}\
% else:
    mov.b64 %at, %${buffers[0].name}_lane;
    mov.b64 %pitch, %ld${buffers[0].name};
% for buffer in buffers[1:]:
    setp.ge.u32 %q, ${row}, ${buffer.first_row};
    selp.b64 %at, %${buffer.name}_lane, %at, %q;
    selp.b64 %pitch, %ld${buffer.name}, %pitch, %q;
% endfor
    mad.lo.u64 %at, %d0, ${"%pitch" if problem.layout == "row" else buffers[0].row_pitch}, %at;
% endif
</%def>\
\
## `element` steps from column to column by %pitch.
<%def name="note_pitch(buffer)">\
% if problem.layout == "col":
    mov.b64 %pitch, %ld${buffer.name};
% endif
</%def>\
\
<%def name="address(operand, rows)">\
% if rows.is_uniform:
<% buffer = operand.holding(rows.values)[0] %>\
    mad.lo.u64 %at, ${buffer.row_pitch}, ${rows.values[0]}, %${buffer.name}_lane;
${note_pitch(buffer)}\
% else:
${pick(rows)}${locate(operand.holding(rows.values), "%row")}\
% endif
</%def>\
\
## Sets %live for the lanes that have a row. Follows `pick`.
<%def name="find_live(rows)">\
% if rows.values:
    setp.lt.u32 %live, ${rows.selector}, ${len(rows.values)};
% else:
    setp.ne.u32 %live, %row, ${plan.no_row};
% endif
</%def>\
\
## Sets %p if the element `distance` columns on exists, and gives the caller its address.
<%def name="element(operand, distance, condition)">\
% if condition:
    setp.gt.and.s32 %p, %${operand.name}_room, ${distance}, ${condition};
% else:
    setp.gt.s32 %p, %${operand.name}_room, ${distance};
% endif
% if problem.layout == "row":
${caller.body(place=f"[%at+{distance * operand.element.size}]")}\
% else:
    mad.lo.u64 %d1, %pitch, ${distance}, %at;
${caller.body(place="[%d1]")}\
% endif
</%def>\
\
## Reads the vector `offset` vectors past %at. What is not read is zero.
<%def name="load(operand, offset, registers, mode, condition)">\
<%
    opcode = plan.b_load if operand.name == "b" else "ld.global"
    size = operand.element.size
    per_word = unit.word_size // size
%>\
% if mode == "element" or condition:
% for register in registers:
    mov.${word} ${register}, 0;
% endfor
% endif
% if mode == "vector":
<% suffix, destination = words(registers, word) %>\
    ${guard(condition)}${opcode}.${suffix} ${destination}, [%at+${offset * operand.access_bytes}];
% else:
% for index in range(len(registers) * per_word):
<% register = registers[index // per_word] %>\
<%self:element operand="${operand}" distance="${offset + index * geometry.vectors}" condition="${condition}" args="place">\
% if per_word == 1:
    @%p ${opcode}.${word} ${register}, ${place};
% else:
    mov.b32 %element, 0;
    @%p ${opcode}.u${8 * size} %element, ${place};
    prmt.b32 ${register}, ${register}, %element, ${insert_selector(size, index % per_word)};
% endif
</%self:element>\
% endfor
% endif
</%def>\
\
## Sets %r0 so that the lane's row of a shared array is at %r0 plus the first row's offset.
<%def name="shared_row(rows, base, pitch)">\
% if rows.stride is not None:
    mad.lo.s32 %r0, ${rows.selector}, ${rows.stride * pitch}, ${base};
% else:
${pick(rows)}\
    mad.lo.s32 %r0, %row, ${pitch}, ${base};
% endif
</%def>\
