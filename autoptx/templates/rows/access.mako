## Reading B and writing C, by vectors or by elements.
<%!
from autoptx.integers import ceil_div
from autoptx.templates.syntax import insert_selector, numbered, words
%>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="numbers" file="/numbers.mako"/>\
<%namespace name="pieces" file="/pieces.mako"/>\
\
## Moves `size` bytes between memory and `registers`, each of type `kind`.
<%def name="move(opcode, registers, size, address, kind)">\
<%
    suffix, operand = words(registers, kind) if size >= 4 else (f"u{8 * size}", registers[0])
    operands = (f"[{address}]", operand) if opcode.split()[-1].startswith("st") else (operand, f"[{address}]")
%>\
    ${opcode}.${suffix} ${", ".join(operands)};
</%def>\
\
## Points %b and %c at the lane's first column. Their rooms count the columns from there to n.
<%def name="find_columns()">\
    mul.wide.u32 %tile_column, %tile, ${candidate.tile_columns};
${pieces.count_columns(candidate.tile_columns, "%tile_column", "%columns")}\
% if "vector" in plan.modes:
    and.b32 %r0, %columns, ${candidate.width - 1};
    setp.ne.or.u32 %by_element, %r0, 0, %misaligned;
    selp.b32 %r2, 1, ${candidate.width}, %by_element;
% endif
% for operand, field in ((plan.b, plan.roles.b_vector), (plan.c, plan.roles.c_vector)):
${lanes.bit_fields("%r1", "%lane", field)}\
% if "vector" in plan.modes:
    mul.lo.u32 %r1, %r1, %r2;
% endif
    sub.s32 %${operand.name}_room, %columns, %r1;
    cvt.u64.u32 %d0, %r1;
    add.u64 %d0, %d0, %tile_column;
    mad.lo.u64 %${operand.name}, %d0, ${plan.pitches(operand)[1]}, %${operand.name};
% endfor
</%def>\
\
<%def name="find_row(result, operand, row)">\
    cvt.u64.u32 %d0, ${row};
    mad.lo.u64 ${result}, %d0, ${plan.pitches(operand)[0]}, %${operand.name};
</%def>\
\
## Sets %at to an access in the row at %row_at, and %p to whether it lies before n and `wanted` holds.
<%def name="locate(operand, access, wanted)">\
    mad.lo.u64 %at, ${plan.pitches(operand)[1]}, ${access.column}, %row_at;
% if access.column == 0 and candidate.lanes == 1:
    mov.pred %p, ${wanted};
% elif wanted:
    setp.gt.and.s32 %p, %${operand.name}_room, ${access.column}, ${wanted};
% else:
    setp.gt.s32 %p, %${operand.name}_room, ${access.column};
% endif
</%def>\
\
## Reads the lane's columns of one row of B into the registers of each of its `vectors`.
<%def name="read_b(vectors, row, mode, wanted='')">\
<% size = plan.b.element.size %>\
${find_row("%row_at", plan.b, row)}\
% for access in plan.accesses(mode):
<% registers = vectors[access.vector] %>\
${locate(plan.b, access, wanted)}\
% if access.columns == candidate.width:
${move(f"@%p {plan.b_load}", registers, plan.b.access_bytes, "%at", word)}\
% elif size >= 4:
${move(f"@%p {plan.b_load}", [registers[access.first]], size, "%at", word)}\
% else:
<% packed, place = divmod(access.first, 4 // size) %>\
    mov.b32 %piece0, 0;
${move(f"@%p {plan.b_load}", ["%piece0"], size, "%at", word)}\
    prmt.b32 ${registers[packed]}, ${registers[packed] if place else 0}, %piece0, ${insert_selector(size, place)};
% endif
% endfor
</%def>\
\
## Sets %row_at to a row of C, and %has_row to whether the lane writes it.
<%def name="find_output(output)">\
${lanes.bit_fields("%r1", "%lane", plan.roles.c_row)}\
    and.b32 %row, %slot_record, ${(1 << plan.row_bits) - 1};
    add.u32 %row, %row, %r1;
    add.u32 %row, %row, ${output.row};
    setp.lt.u32 %has_row, %row, ${problem.m};
${find_row("%row_at", plan.c, "%row")}\
</%def>\
\
## The tile's warps share out the rows of B in order, which needs nothing from A's table.
<%def name="prefetch_b()">\
% for first in plan.prefetched_rows:
${lanes.bit_fields("%r1", "%lane", plan.roles.offsets)}\
    mad.lo.u32 %row, %packet, ${sections.offsets.readers}, %r1;
    add.u32 %row, %row, ${first};
    setp.lt.u32 %has_row, %row, ${problem.k};
${find_row("%row_at", plan.b, "%row")}\
${prefetch_row(plan.b)}\
% endfor
</%def>\
\
<%def name="prefetch_c()">\
% for output in plan.outputs if problem.beta != 0 else ():
${find_output(output)}\
% if "beta" in problem.args:
    and.pred %has_row, %has_row, %reads_c;
% endif
${prefetch_row(plan.c)}\
% endfor
</%def>\
\
<%def name="prefetch_row(operand)">\
% for access in plan.accesses(plan.modes[0]):
${locate(operand, access, "%has_row")}\
    @%p prefetch.global.L2 [%at];
% endfor
</%def>\
\
<%def name="write_c(mode)">\
<% size, accesses = plan.c.element.size, plan.accesses(mode) %>\
<% count = ceil_div(accesses[0].columns * size, geometry.word_size) %>\
<% olds = [numbered("%old_c", count * (index + 1))[-count:] for index in range(len(accesses))] %>\
% for output in plan.outputs:
${find_output(output)}\
## All of the old row is read first, since ptxas may not move a read ahead of a write.
% for access, old in zip(accesses, olds) if problem.beta != 0 else ():
${locate(plan.c, access, "%has_row")}\
% if "beta" in problem.args:
    and.pred %p, %p, %reads_c;
% endif
% for register in old:
    mov.${word} ${register}, 0;
% endfor
${move("@%p ld.global", old, access.columns * size, "%at", word)}\
% endfor
% for access, old in zip(accesses, olds):
<% sums = output.vectors[access.vector][access.first :][: access.columns] %>\
${numbers.scale(sums, old if problem.beta != 0 else ())}\
% if size < 4:
${numbers.narrow_sums(sums)}\
% endif
${locate(plan.c, access, "%has_row")}\
${move(f"@%p {plan.c_store}", numbered("%packed", count) if size < 4 else sums, access.columns * size, "%at", word)}\
% endfor
% endfor
</%def>\
