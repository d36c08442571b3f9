## `load` and `store` have the copy engine move a whole column-major tile. If the base or the pitch
## does not allow that, they go on to the code after them.
<%namespace name="address" file="/address.mako"/>\
<%namespace name="ring" file="/ring.mako"/>\
\
<%def name="unless_possible(copy, otherwise)">\
${address.test_bulk("%p", [copy.operand], packed=copy.is_packed)}\
    @%p bra.uni ${otherwise};
</%def>\
\
## Thread i takes run i, and the threads without a run jump to `idle`.
<%def name="aim(copy, idle)">\
    setp.ge.u32 %p, %thread, ${copy.runs};
    @%p bra ${idle};
<% run = "%thread" if copy.runs > 1 else 0 %>\
${address.aim_in_tile(copy.operand, run)}${address.find_row(copy.operand, 0)}\
    mad.lo.u32 %shared, ${run}, ${copy.stride}, %arena;
</%def>\
\
<%def name="load(copy, loaded)">\
${unless_possible(copy, "NO_BULK_LOAD")}${ring.set_up()}${ring.find_barriers()}\
    setp.eq.u32 %p, %thread, 0;
${ring.expect(copy.runs * copy.size, "%p")}${aim(copy, "AWAIT_BULK_LOAD")}\
${ring.bulk_load(f"[%shared+{copy.start}]", copy.size)}\
AWAIT_BULK_LOAD:
## Otherwise the idle lanes of the first warp could start to wait before it has begun its copies.
    bar.warp.sync 0xffffffff;
${ring.wait(until_full=True)}\
    bra ${loaded};
NO_BULK_LOAD:
</%def>\
\
## The block's shared memory must last until the copy engine has read it.
<%def name="store(copy)">\
${unless_possible(copy, "NO_BULK_STORE")}${ring.fence()}\
    bar.sync 0;
${aim(copy, "BULK_STORE_DONE")}${ring.bulk_store(f"[%shared+{copy.start}]", copy.size)}\
    cp.async.bulk.wait_group.read 0;
BULK_STORE_DONE:
    ret;
NO_BULK_STORE:
</%def>\
