## Rings of stages in shared memory. %stage is the current one, and %phase the parity of its use.
\
<%def name="next_stage(stages)">\
    add.u32 %stage, %stage, 1;
    setp.eq.u32 %p, %stage, ${stages};
    selp.b32 %stage, 0, %stage, %p;
    @%p xor.b32 %phase, %phase, 1;
</%def>\
\
<%def name="wait(barrier)">\
<% again = label("WAIT") %>\
${again}:
    mbarrier.${"try_wait" if plan.target.sm >= 90 else "test_wait"}.parity.shared.b64 %p, ${barrier}, %phase;
    @!%p bra ${again};
</%def>\
\
## From sm_100, naming the cluster's space costs a function call.
<%def name="bulk_copy()">cp.async.bulk.shared::${"cta" if plan.target.sm >= 100 else "cluster"}.global.mbarrier::complete_tx::bytes</%def>\
