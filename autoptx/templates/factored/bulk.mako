## Work for the copy engine. `load` and `store` move a whole column-major tile. If the base or the
## pitch does not allow that, they go on to the code after them.
<%! from autoptx.templates.syntax import divide %>\
<%namespace name="barriers" file="/barriers.mako"/>\
\
<%def name="unless_possible(copy, otherwise)">\
% if copy.packed_pitch:
    and.b64 %d0, %${copy.side}, 15;
    setp.ne.u64 %p, %d0, 0;
    setp.ne.or.u64 %p, %ld${copy.side}, ${copy.packed_pitch}, %p;
% else:
    or.b64 %d0, %${copy.side}, %ld${copy.side};
    and.b64 %d0, %d0, 15;
    setp.ne.u64 %p, %d0, 0;
% endif
    @%p bra.uni ${otherwise};
</%def>\
\
## Thread i takes run i, and the threads without a run jump to `idle`.
<%def name="aim(copy, idle)">\
    setp.ge.u32 %p, %thread, ${copy.runs};
    @%p bra ${idle};
% if copy.runs == 1:
    mov.b64 %at, %${copy.side};
    mov.b32 %shared, %arena;
% else:
    cvt.u64.u32 %d0, %thread;
    mad.lo.u64 %at, %d0, %ld${copy.side}, %${copy.side};
    mad.lo.u32 %shared, %thread, ${copy.stride}, %arena;
% endif
</%def>\
\
<%def name="load(copy, loaded)">\
<% barrier = f"[%arena+{plan.mbarrier}]" %>\
${unless_possible(copy, "NO_BULK_LOAD")}\
    setp.eq.u32 %p, %thread, 0;
    @%p mbarrier.init.shared::cta.b64 ${barrier}, 1;
    @%p fence.proxy.async.shared::cta;
    @%p mbarrier.arrive.expect_tx.shared::cta.b64 _, ${barrier}, ${copy.runs * copy.size};
    bar.sync 0;
${aim(copy, "AWAIT_BULK_LOAD")}\
    ${barriers.bulk_copy()} [%shared+${copy.start}], [%at], ${copy.size}, ${barrier};
AWAIT_BULK_LOAD:
## Otherwise the idle lanes of the first warp could start to wait before it has begun its copies.
    bar.warp.sync 0xffffffff;
BULK_LOAD_PENDING:
    mbarrier.try_wait.parity.shared::cta.b64 %p, ${barrier}, 0;
    @!%p bra BULK_LOAD_PENDING;
    bra ${loaded};
NO_BULK_LOAD:
</%def>\
\
## The block's shared memory must last until the copy engine has read it.
<%def name="store(copy)">\
${unless_possible(copy, "NO_BULK_STORE")}\
    fence.proxy.async.shared::cta;
    bar.sync 0;
${aim(copy, "BULK_STORE_DONE")}\
    cp.async.bulk.global.shared::cta.bulk_group [%at], [%shared+${copy.start}], ${copy.size};
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group.read 0;
BULK_STORE_DONE:
    ret;
NO_BULK_STORE:
</%def>\
\
## Has L2 fetch the block's share of the rows of some later columns of a row-major B.
<%def name="prefetch(group)">\
<% size, columns = plan.b.element.size, group.blocks * candidate.columns %>\
    mov.u32 %r0, %ctaid.x;
${divide("%r1", "%r2", "%r0", group.blocks)}\
    mad.lo.s32 %r0, %r2, -${candidate.columns}, ${group.ahead};
    mad.wide.s32 %d0, %r0, 1, %first;
    add.s64 %d0, %d0, ${columns};
    mad.wide.s32 %d1, %r0, ${size}, %b;
    mad.lo.u32 %item, %thread, ${group.blocks}, %r2;
    setp.gt.s64 %p, %d0, %n;
    setp.ge.or.u32 %p, %item, ${problem.k}, %p;
    @%p bra PREFETCHED;
PREFETCH:
    cvt.u64.u32 %d0, %item;
    mad.lo.u64 %at, %d0, %ldb, %d1;
    cp.async.bulk.prefetch.L2.global [%at], ${columns * size};
    add.u32 %item, %item, ${group.blocks * candidate.threads};
    setp.lt.u32 %p, %item, ${problem.k};
    @%p bra PREFETCH;
PREFETCHED:
</%def>\
