## The warps' programs: which one a warp runs, and the def that prints each op.
<%namespace name="access" file="access.mako"/>\
<%namespace name="epilogue" file="epilogue.mako"/>\
<%namespace name="feed" file="feed.mako"/>\
<%namespace name="fragments" file="fragments.mako"/>\
<%namespace name="multiply" file="multiply.mako"/>\
<%namespace name="partials" file="partials.mako"/>\
\
<%def name="bodies()">\
<%access:by_mode modes="${plan.body_modes}" args="mode">\
<% done = label("MULTIPLIED") %>\
% if not candidate.is_staged:
${access.aim(plan.b, "%column", "%b_vector", unit.columns, mode)}\
% endif
% if not geometry.has_partials:
${access.aim(plan.c, "%column", "%c_vector", unit.columns, mode)}\
% endif
${choose_role(0, len(plan.roles), mode, done)}\
${done}:
</%access:by_mode>\
</%def>\
\
<%def name="choose_role(first, last, mode, done)">\
% if last - first == 1:
${run(plan.roles[first], mode)}\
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
<%def name="run(ops, mode)">\
<%
    templates = dict(epilogue=epilogue, feed=feed, fragments=fragments, multiply=multiply, partials=partials, program=local)
    for op in ops:
        template, name = op.printer
        getattr(templates[template], name)(op, mode)
%>\
</%def>\
\
<%def name="table_loop(op, mode)">\
<% again, done = label("ROUND"), label("SUMMED") %>\
    setp.eq.u32 %p, %rounds, 0;
    @%p bra.uni ${done};
    mad.wide.u32 %b_picks, %first, ${op.index_bytes}, %b_picks;
    mad.wide.u32 %a_global, %first, ${op.fragment_bytes}, %a_global;
${again}:
    .pragma "nounroll";
${run(op.body, mode)}\
    add.u64 %b_picks, %b_picks, ${op.index_bytes};
    add.u64 %a_global, %a_global, ${op.fragment_bytes};
    sub.u32 %rounds, %rounds, 1;
    setp.ne.u32 %p, %rounds, 0;
    @%p bra.uni ${again};
${done}:
</%def>\
