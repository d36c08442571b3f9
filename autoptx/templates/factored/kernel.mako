## The body of a factored kernel. A block takes one tile of columns.
<%inherit file="/module.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="bulk" file="bulk.mako"/>\
<%namespace name="sweep" file="sweep.mako"/>\
${entry.declare()}\
    .reg .b32 %item, %item_column, %index<3>, %shared;
    .reg .${word} %v<${plan.value_registers}>;
${entry.arguments()}\
    mov.u32 %r0, %ctaid.x;
    mul.wide.u32 %column, %r0, ${candidate.columns};
${address.enter_tile()}${address.measure_tile(candidate.columns)}${entry.await_earlier_kernel()}\
    @%ragged bra.uni RAGGED;
${tile(plan.whole, plan.bulk_load, plan.bulk_store)}\
RAGGED:
${tile(plan.ragged, None, None)}\
\
<%def name="tile(code, bulk_load, bulk_store)">\
% if code.loads:
<% loaded = label("LOADED") %>\
% if bulk_load:
${bulk.load(bulk_load, loaded)}\
% endif
% for each in code.loads:
${(sweep.copy_async if plan.target.sm >= 80 else sweep.through_registers)(each, code.is_ragged)}\
% endfor
% if plan.target.sm >= 80:
    cp.async.wait_all;
% endif
    bar.sync 0;
${loaded}:
% endif
% for each in code.sweeps:
% if each.waits:
    bar.sync 0;
% endif
${sweep.through_registers(each, code.is_ragged)}\
% endfor
% if bulk_store:
${bulk.store(bulk_store)}\
% endif
% if code.stores:
    bar.sync 0;
% endif
% for each in code.stores:
${sweep.through_registers(each, code.is_ragged)}\
% endfor
    ret;
</%def>\
