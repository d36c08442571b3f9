## The warps' programs: which one a warp runs, and the loops of the compact form.
<%namespace name="address" file="/address.mako"/>\
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="epilogue" file="/epilogue.mako"/>\
\
<%def name="declare()">\
    .reg .${word} %v<${max(1, plan.value_registers)}>, %a<${max(1, plan.fragment_registers)}>;
    .reg .b32 %nan_witness, %window<${max(1, unit.window_words)}>;
</%def>\
\
<%def name="bodies()">\
<%address:by_mode modes="${plan.body_modes}" args="mode">\
<% done = label("MULTIPLIED") %>\
% if not candidate.is_staged:
${address.aim_at_vector(plan.b, "%b_vector", unit.columns, mode)}\
% endif
% if not geometry.has_partials:
${address.aim_at_vector(plan.c, "%c_vector", unit.columns, mode)}\
% endif
% if geometry.repairs_in_c:
    mov.b32 %nan_witness, 0;
% endif
% if plan.idles_spare_lanes:
    setp.ge.u32 %p, %c_vector, %left;
    @%p bra ${done};
% endif
${choose_role(0, len(plan.roles), mode, done)}\
${done}:
</%address:by_mode>\
</%def>\
\
<%def name="choose_role(first, last, mode, done)">\
% if last - first == 1:
${arithmetic.run(plan.roles[first], mode)}\
    bra.uni ${done};
% else:
<% middle, upper = (first + last) // 2, label("ROLES") %>\
    setp.ge.u32 %p, %role, ${middle};
    @%p bra.uni ${upper};
${choose_role(first, middle, mode, done)}\
${upper}:
${choose_role(middle, last, mode, done)}\
% endif
</%def>\
\
## Adding a zero that ptxas cannot see hides that addresses repeat.
<%def name="fence(op, mode)">\
% if candidate.is_staged:
    add.u32 %staged, %staged, %zero;
% else:
% for buffer in plan.b.buffers:
    mad.wide.u32 %${buffer.name}_lane, %zero, 1, %${buffer.name}_lane;
% endfor
% endif
% if unit.instruction:
% for register in ("%b_row", "%b_select", "%c_row", "%c_select"):
    add.u32 ${register}, ${register}, %zero;
% endfor
% endif
</%def>\
\
<%def name="table_loops(op, mode)">\
<% next_pass, next_round, done = label("PASS"), label("ROUND"), label("PASSED") %>\
    setp.eq.u32 %p, %start1, 0;
    @%p bra ${done};
    mov.u32 %passes, %start1;
    mov.u64 %pass, indices;
    mad.wide.u32 %pass, %start0, ${op.pass_bytes}, %pass;
    add.u64 %c_table, %c_picks, ${plan.compact.passes_at};
    mad.wide.u32 %c_table, %start0, ${op.pass_bytes}, %c_table;
    add.u64 %b_table, %b_picks, ${plan.compact.rounds_at};
    mad.wide.u32 %b_table, %start2, ${op.index_bytes}, %b_table;
    mad.wide.u32 %a_global, %start2, ${op.fragment_bytes}, %a_first;
${next_pass}:
    .pragma "nounroll";
${arithmetic.run(op.before, mode)}\
    ld.global.nc.u${8 * geometry.index_bytes} %rounds, [%pass+${plan.compact.passes_at}];
${next_round}:
    .pragma "nounroll";
${arithmetic.run(op.round, mode)}\
    add.u64 %b_table, %b_table, ${op.index_bytes};
    add.u64 %a_global, %a_global, ${op.fragment_bytes};
    sub.u32 %rounds, %rounds, 1;
    setp.ne.u32 %p, %rounds, 0;
    @%p bra ${next_round};
${arithmetic.run(op.after, mode)}\
    add.u64 %pass, %pass, ${op.pass_bytes};
    add.u64 %c_table, %c_table, ${op.pass_bytes};
    sub.u32 %passes, %passes, 1;
    setp.ne.u32 %p, %passes, 0;
    @%p bra ${next_pass};
% if op.repair:
<% mend_pass = label("MEND_PASS") %>\
${epilogue.skip_unless_noted(done)}\
    mov.u32 %passes, %start1;
${mend_pass}:
    .pragma "nounroll";
    sub.u64 %c_table, %c_table, ${op.pass_bytes};
${arithmetic.run(op.repair, mode)}\
    sub.u32 %passes, %passes, 1;
    setp.ne.u32 %p, %passes, 0;
    @%p bra ${mend_pass};
% endif
${done}:
</%def>\
