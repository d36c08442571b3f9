## The parts of a split k, which meet in shared memory.
<%! from autoptx.templates import syntax %>\
<%namespace name="arithmetic" file="arithmetic.mako"/>\
\
## Waits for all the blocks of the cluster, or else for `threads` of this one.
<%def name="meet(threads, cluster=1)">\
% if cluster > 1:
    barrier.cluster.arrive.aligned;
    barrier.cluster.wait.aligned;
% else:
    ${"bar.sync 0" if threads == plan.grid.threads else f"barrier.sync 1, {threads}"};
% endif
</%def>\
\
## The same, if the others will only read what each block has stored in its own shared memory.
<%def name="publish(threads, cluster)">\
% if plan.uses_shared_fence:
    fence.release.sync_restrict::shared::cta.cluster;
    barrier.cluster.arrive.relaxed.aligned;
    barrier.cluster.wait.aligned;
% else:
${meet(threads, cluster)}\
% endif
</%def>\
\
<%def name="store(sums, address, offset, when='')">\
${syntax.store(f"{when}st.shared", sums, word, address, offset)}\
</%def>\
\
## Adds up the parts that lie at each of `parts` past `address`, in each block of the cluster.
## `runs` has the offset and the registers of some totals. The order is fixed, and so are the bits.
<%def name="add_parts(runs, address, parts, cluster=1)">\
<% totals = [total for _, run in runs for total in run] %>\
    {
    .reg .b32 %remote;
    .reg .${word} %part<${cluster * len(parts) * len(totals)}>;
<% terms = syntax.numbered("%part", cluster * len(parts) * len(totals)) %>\
<% opcode, source = ("ld.shared::cluster", "%remote") if cluster > 1 else ("ld.shared", address) %>\
<% loaded = iter([*totals, *terms]) %>\
% for rank in range(cluster):
% if cluster > 1:
    mapa.shared::cluster.u32 %remote, ${address}, ${rank};
% endif
% for part in parts:
% for offset, run in runs:
${syntax.load(opcode, [next(loaded) for _ in run], word, source, part + offset)}\
% endfor
% endfor
% endfor
${arithmetic.add_to(totals * (cluster * len(parts) - 1), terms)}\
    }
</%def>\
