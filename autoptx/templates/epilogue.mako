## From finished sums to C: the repair, then alpha and beta or a function's work, then rounding.
<%!
    from autoptx.plan.addressing import Access
    from autoptx.plan.epilogue import Epilogue
    from autoptx.plan.ops import cut
    from autoptx.templates.syntax import divide, numbered, repeat
%>\
<%namespace name="access" file="access.mako"/>\
<%namespace name="address" file="address.mako"/>\
<%namespace name="arithmetic" file="arithmetic.mako"/>\
<%namespace name="entry" file="entry.mako"/>\
<%namespace name="lanes" file="lanes.mako"/>\
\
## Works out again each of some sums that is NaN. The caller's body gets the sum's offsets in
## %offset0, %offset1..., and sets %sum_row and %sum_column, which counts from the tile's first.
## Sums that `are_stored` have been through `note_stored_nan`, and are now mended in C.
<%def name="repair(sums, are_stored=False)">\
% if plan.nonzeros:
<% again, summed, skip, done = map(label, ("REPAIR", "SUMMED", "REPAIRED_ONE", "REPAIRED")) %>\
    {
    .reg .pred %p, %q, %nan<4>;
    .reg .b32 %r<2>, %high<2>, %number, %rest, %offset<3>, %sum_row, %sum_column, %next, %end;
    .reg .b64 %d0, %at, %pitch, %entries, %sum_at;
    .reg .${word} %total, %weight, %value;
${skip_unless_noted(done) if are_stored else skip_unless_nan(done, sums.registers)}\
    mov.u32 %number, 0;
${again}:
    .pragma "nounroll";
% if are_stored:
${find_offsets(sums)}${caller.body()}${find_column(skip)}${read_stored()}${skip_unless_nan(skip)}\
${sum_again(summed)}\
${summed}:
${address.find_row(plan.c, "%sum_row")}${write([Access(0, 1)], ["%total"], [])}\
${skip}:
% else:
## Registers cannot be indexed, so each trip takes the first and then moves all of them up.
    mov.${word} %total, ${sums.registers[0]};
${skip_unless_nan(skip)}${find_offsets(sums)}${caller.body()}${find_column(skip)}${sum_again(skip)}\
${skip}:
% for register, following in zip(sums.registers, [*sums.registers[1:], "%total"]):
    mov.${word} ${register}, ${following};
% endfor
% endif
${repeat(again, "%number", 1, len(sums.registers))}\
${done}:
    }
% endif
</%def>\
\
## Adds to %has_nan with no branch, which ptxas would move nothing across.
<%def name="note_nan(op, mode)">\
    {
    .reg .pred %nan<4>;
    .reg .b32 %r0, %high<2>;
${find_nan(op.registers)}\
    or.pred %has_nan, %has_nan, %nan0;
    }
</%def>\
\
## Makes %nan_witness NaN if any of some sums is. In a long program, ptxas would hold sums back to
## combine their predicates. Rounding towards zero never overflows.
<%def name="note_stored_nan(op, mode)">\
    {
    .reg .b32 %r0, %high<2>;
<%self:each_pair registers="${op.registers}" args="index, pair">\
    fma.rz.f32 %nan_witness, ${pair}, %nan_witness;
</%self:each_pair>\
    }
</%def>\
\
<%def name="skip_unless_noted(skip)">\
    setp.nan.f32 %p, %nan_witness, %nan_witness;
    @!%p bra ${skip};
</%def>\
\
<%def name="skip_unless_nan(skip, registers=('%total',))">\
${find_nan(registers)}\
    @!%nan0 bra ${skip};
</%def>\
\
## The body gets two values at a time, as floats. The upper half of a double that is not finite is a
## NaN of 32 bits, and is quicker to test.
<%def name="each_pair(registers)">\
% for pair in zip(registers[::2], [*registers[1::2], registers[-1]]):
% if real == "f64":
    mov.b64 {%r0, %high0}, ${pair[0]};
    mov.b64 {%r0, %high1}, ${pair[1]};
% endif
${caller.body(index=loop.index, pair="%high0, %high1" if real == "f64" else ", ".join(pair))}\
% endfor
</%def>\
\
## Sets %nan0.
<%def name="find_nan(registers)">\
<% chains = min(4, 1 + (len(registers) + 1) // 16) %>\
<%self:each_pair registers="${registers}" args="index, pair">\
<% found = f"%nan{index % chains}" %>\
    ${f"setp.nan.f32 {found}, {pair}" if index < chains else f"setp.nan.or.f32 {found}, {pair}, {found}"};
</%self:each_pair>\
% for chain in range(1, chains):
    or.pred %nan0, %nan0, %nan${chain};
% endfor
</%def>\
\
<%def name="find_offsets(sums)">\
% for index, start in enumerate(sums.start):
    mov.u32 %offset${index}, ${start};
% endfor
    mov.u32 %rest, %number;
% for extent, steps in sums.digits:
${divide("%r1", "%r0", "%rest", extent)}\
    mov.u32 %rest, %r1;
% for index, step in enumerate(steps):
% if step:
    mad.lo.s32 %offset${index}, %r0, ${step}, %offset${index};
% endif
% endfor
% endfor
</%def>\
\
## Sets %sum_at to the sum's column of C, or jumps if C has no such entry.
<%def name="find_column(missing)">\
    cvt.u64.u32 %sum_at, %sum_column;
    mad.lo.u64 %sum_at, %column, ${plan.true_b[1]}, %sum_at;
    ld.param.u64 %d0, [arg_n];
    setp.ge.s64 %p, %sum_at, %d0;
    setp.ge.or.u32 %p, %sum_row, ${problem.m}, %p;
    @%p bra ${missing};
</%def>\
\
## These two set %total. They read arguments anew, so that the kernel need not keep them in registers.
<%def name="read_stored()">\
${entry.declare_operand(plan.c)}${entry.read_operand(plan.c)}${address.aim_at_column(plan.c, "%sum_at")}\
${address.find_row(plan.c, "%sum_row")}${access.load(plan.c, [Access(0, 1)], ["%total"])}\
${arithmetic.unpack(plan.c.element, ["%total"], ["%total"]) if plan.c.element.size < 4 else ""}\
</%def>\
<%def name="sum_again(done)">\
<% table, again, size, b = plan.nonzeros, label("NONZERO"), plan.b.element.size, plan.true_b[0] %>\
${entry.declare_operand(b)}\
${entry.read_operand(b)}${address.aim_at_column(b, "%sum_at")}\
    mov.u64 %entries, nonzeros;
    mad.wide.u32 %at, %sum_row, 4, %entries;
    ld.global.nc.u32 %next, [%at];
    ld.global.nc.u32 %end, [%at+4];
    mov.${word} %total, 0;
${again}:
    .pragma "nounroll";
    setp.eq.u32 %p, %next, %end;
    @%p bra ${done};
    mad.wide.u32 %at, %next, ${table.column_bytes}, %entries;
    ld.global.nc.u${8 * table.column_bytes} %r1, [%at+${table.columns_at}];
    mad.wide.u32 %at, %next, ${size}, %entries;
    ld.global.nc.u${8 * size} %weight, [%at+${table.values_at}];
${address.find_row(b, "%r1")}\
    ${plan.b_load}.u${8 * size} %value, [%at];
% for register in ("%weight", "%value") if size < 4 else ():
${arithmetic.unpack(plan.b.element, [register], [register])}\
% endfor
    fma.rn.${real} %total, %weight, %value, %total;
    add.u32 %next, %next, 1;
    setp.nan.${real} %p, %total, %total;
    @!%p bra ${again};
</%def>\
\
## Gives the caller the condition for reading the old C. A beta that turns out to be 0 must not let
## an inf or NaN of it through.
<%def name="if_c_is_read(condition='')">\
% if "beta" in problem.args and condition:
    and.pred %wanted, %reads_c, ${condition};
% endif
${caller.body(wanted=condition if "beta" not in problem.args else "%wanted" if condition else "%reads_c")}\
</%def>\
\
## Reads the old C or else, one after another, each of the arrays that a function reads.
<%def name="read_old(accesses, registers, condition='')">\
% if problem.pointwise.outputs:
% for side, own in zip(plan.beside_c(problem.pointwise.loads), cut(registers, problem.old_arrays)):
<%self:at_side side="${side}">${access.load(side, side.accesses(accesses), own, condition)}</%self:at_side>\
% endfor
% else:
<%self:if_c_is_read condition="${condition}" args="wanted">${access.load(plan.c, accesses, registers, wanted)}</%self:if_c_is_read>\
% endif
</%def>\
\
## Runs the caller's body with %at in a side array, at the row and the column that it has in C.
<%def name="at_side(side)">\
    {
    .reg .b64 %at;
${entry.read_view(side.view, "%at", "%down", "%across")}\
    cvt.u64.u32 %d0, %at_row;
    mad.lo.u64 %at, %d0, %down, %at;
    mad.lo.u64 %at, %at_column, %across, %at;
${caller.body()}\
    }
</%def>\
\
## Turns sums into the elements of C, in `plan.results(sums)`. `old` is what `read_old` read. Only a
## function needs the rest, which say how C will be written from %at.
<%def name="finish(sums, old, accesses=(), condition='', exchanges=False)">\
% if problem.pointwise.outputs:
${compute(sums, old, accesses, condition, exchanges)}\
% else:
<% olds = numbered("%old", len(sums)) if old and plan.c.element.size < 4 else old %>\
% if olds is not old:
${arithmetic.unpack(plan.c.element, olds, old)}\
% endif
% for index, total in enumerate(sums):
${arithmetic.pointwise(plan.epilogue(total, olds[index] if olds else ""))}\
% endfor
% endif
${round_results(sums)}\
</%def>\
\
## A function's work. Its other results are stored at once.
<%def name="compute(sums, old, accesses, condition, exchanges)">\
<% work, size = Epilogue(problem, sums, accesses), problem.dtype.accumulator.size %>\
    {
    .reg .pred %p, %q;
    .reg .b32 %r<4>;
    .reg .b64 %entries;
    .reg .${word} %work<${max(1, work.file.used)}>;
## A lane that has no row reads the last. With no guard, ptxas reads each row's values only once.
% for offset, values in work.by_row.items() if problem.pointwise.row_values else ():
    add.u32 %r0, %at_row, ${offset};
    min.u32 %r0, %r0, ${problem.m - 1};
    mov.u64 %entries, row_values;
    mad.wide.u32 %entries, %r0, ${size * len(values)}, %entries;
% for index, value in enumerate(values):
    ld.global.nc.${word} ${value}, [%entries+${size * index}];
% endfor
% endfor
% for values, read in zip(work.loaded, cut(old, len(work.loaded))):
% if plan.c.element.size < 4:
${arithmetic.unpack(plan.c.element, values, read)}\
% else:
% for value, source in zip(values, read):
    mov.${word} ${value}, ${source};
% endfor
% endif
% endfor
${arithmetic.pointwise(work.code)}\
% for side, values in zip(plan.beside_c(problem.pointwise.stores), work.stored):
${round_results(values)}${lanes.transpose_quad(plan.results(values)) if exchanges else ""}\
<%self:at_side side="${side}">${access.store(side.accesses(accesses), plan.results(values), condition, side)}</%self:at_side>\
% endfor
    }
</%def>\
\
<%def name="round_results(values)">\
% for index, packed in enumerate(plan.results(values) if plan.c.element.size < 4 else ()):
${arithmetic.round_pair(plan.c.element, packed, values[2 * index], values[min(2 * index + 1, len(values) - 1)])}\
% endfor
</%def>\
\
<%def name="write(accesses, sums, old, condition='')">\
${finish(sums, old, accesses, condition)}${access.store(accesses, plan.results(sums), condition)}\
</%def>\
