## The body of a blocked kernel. Loaders and multipliers walk the same tiles and stages.
<%inherit file="/module.mako"/>\
<%! from autoptx.templates.syntax import divide %>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
<%namespace name="reduction" file="/reduction.mako"/>\
<%namespace name="ring" file="/ring.mako"/>\
<%namespace name="warp_tile" file="/warp_tile.mako"/>\
<%namespace name="load" file="load.mako"/>\
<%namespace name="multiply" file="multiply.mako"/>\
<%namespace name="store" file="store.mako"/>\
${entry.declare()}${warp_tile.declare(tile)}\
    .reg .pred %elected;
    .reg .b32 %row_block, %row_hop, %next, %end, %b_shared, %staged;
    .reg .b64 %column_hop;
${entry.arguments()}${identity()}\
    setp.ge.s64 %p, %column, %n;
    @%p ret;
${ring.set_up()}\
    setp.ge.u32 %p, %warp, ${candidate.warps};
    @%p bra.uni LOADER;
% if shape.register_split:
    setmaxnreg.inc.sync.aligned.u32 ${shape.register_split[0]};
% endif
${multiply.set_up()}${store.set_up()}${entry.await_earlier_kernel()}\
<%self:each_tile>\
${multiply.run_stages()}\
% if shape.partials:
## The partial sums go over the stages, which every warp must be done with.
${reduction.meet(shape.multipliers)}\
${warp_tile.write_partial(tile, shape.partials, "%arena")}${warp_tile.reduce(shape.partials)}\
% else:
${store.write_tile()}\
% endif
</%self:each_tile>\
${store.write_remaining_parts()}\
    ret;
LOADER:
% if shape.register_split:
    setmaxnreg.dec.sync.aligned.u32 ${shape.register_split[1]};
% endif
${load.set_up()}${entry.await_earlier_kernel()}\
<%self:each_tile>${load.run_stages()}</%self:each_tile>\
    cp.async.wait_all;
    ret;
\
## Neighbouring blocks share their columns, so that B comes from memory once.
<%def name="identity()">\
## The shuffle tells ptxas that the lanes agree, so it keeps what follows in uniform registers.
    shfl.sync.idx.b32 %warp, %warp, 0, 31, 0xffffffff;
    mov.u32 %r1, %ctaid.x;
${divide("%r2", "%rank", "%r1", candidate.cluster)}${divide("%r1", "%row_block", "%r2", shape.row_blocks)}\
    mul.wide.u32 %column, %r1, ${candidate.columns};
    mov.u32 %r2, %nctaid.x;
${divide("%r1", "%row_hop", "%r2", shape.row_blocks)}\
    mul.wide.u32 %column_hop, %r1, ${candidate.columns};
</%def>\
\
## The body runs for each of the block's tiles, whose stages are numbered from %next up to %end.
<%def name="each_tile()">\
<% again = label("TILE") %>\
${again}:
    .pragma "nounroll";
${address.count_columns(candidate.columns)}\
    mul.lo.u32 %tile_row, %row_block, ${candidate.rows};
% if shape.skips:
    mov.u64 %at, starts;
    mad.wide.u32 %at, %row_block, 4, %at;
    ld.global.nc.u32 %next, [%at];
    ld.global.nc.u32 %end, [%at+4];
% else:
    mov.u32 %next, 0;
    mov.u32 %end, ${shape.k_stages};
% endif
% if candidate.cluster > 1:
    sub.u32 %r1, %end, %next;
    mul.lo.u32 %r0, %r1, %rank;
    add.u32 %r1, %r1, %r0;
${divide("%r2", "%r3", "%r1", candidate.cluster)}\
    add.u32 %end, %next, %r2;
${divide("%r2", "%r3", "%r0", candidate.cluster)}\
    add.u32 %next, %next, %r2;
% endif
${caller.body()}\
% if candidate.cluster == 1:
    add.s64 %column, %column, %column_hop;
    add.u32 %row_block, %row_block, %row_hop;
    setp.ge.u32 %p, %row_block, ${shape.row_blocks};
    @%p sub.u32 %row_block, %row_block, ${shape.row_blocks};
    @%p add.s64 %column, %column, ${candidate.columns};
    setp.lt.s64 %p, %column, %n;
    @%p bra.uni ${again};
% endif
</%def>\
