## The parts of a split band meet in its first slot, always in the same order.
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
<%namespace name="reduction" file="/reduction.mako"/>\
\
## A block's shared memory may be written by another only once the block is known to be running.
<%def name="announce_block()">\
% if plan.cluster_blocks:
    setp.lt.u32 %p, %block, ${plan.cluster_blocks};
    @%p barrier.cluster.arrive.relaxed.aligned;
% endif
</%def>\
\
<%def name="add_up()">\
% if plan.shuffle_levels:
${in_warp()}\
% endif
% if plan.meeting_blocks:
<% done = label("met") %>\
    setp.ge.u32 %p, %block, ${plan.meeting_blocks};
    @%p bra.uni ${done};
${in_block()}\
% if plan.cluster_blocks:
    setp.ge.u32 %p, %block, ${plan.cluster_blocks};
    @%p bra.uni ${done};
${in_cluster()}\
% endif
${done}:
% endif
</%def>\
\
<%def name="in_warp()">\
<% done = label("shuffled") %>\
    shr.u32 %level, %slot_record, ${plan.row_bits};
% for level in range(plan.shuffle_levels):
<% distance = candidate.lanes << level %>\
    setp.le.u32 %p, %warp_level, ${level};
    @%p bra.uni ${done};
    setp.gt.u32 %p, %level, ${level};
% for total in plan.sums:
${lanes.shuffle("%term", total, "bfly", distance)}${arithmetic.add_to([total], ["%term"], "@%p ")}\
% endfor
% endfor
${done}:
</%def>\
\
## Shared memory has a place for the sums of each warp, and then for those of each block.
<%def name="in_block()">\
    and.b32 %r0, %lane, ${geometry.summing_lanes - 1};
    setp.eq.u32 %holds, %r0, %lane;
    mad.lo.u32 %partial, %r0, ${geometry.word_size}, %arena;
    mad.lo.u32 %r2, %warp, ${geometry.partial_bytes}, %partial;
${store("shared", "%r2")}\
${reduction.meet(plan.grid.threads)}\
${count_parts(geometry.sharing.slots)}\
    min.u32 %parts, %parts, ${candidate.warps};
    sub.u32 %r0, %parts, 1;
    and.b32 %r0, %r0, %warp;
${add_following("%r2", unless="%r0")}\
</%def>\
\
## Only the first block of a band is written to, and it outlives the second barrier.
<%def name="in_cluster()">\
${count_parts(geometry.sharing.slots * candidate.warps)}\
    sub.u32 %r3, %parts, 1;
    and.b32 %r3, %r3, %block;
    sub.u32 %r1, %block, %r3;
    and.b32 %r1, %r1, ${candidate.cluster - 1};
    add.u32 %r2, %r3, ${candidate.warps};
    mad.lo.u32 %r2, %r2, ${geometry.partial_bytes}, %partial;
    mapa.shared::cluster.u32 %r1, %r2, %r1;
    setp.eq.and.u32 %holds, %warp, 0, %holds;
    setp.ne.and.u32 %holds, %r3, 0, %holds;
    barrier.cluster.wait.aligned;
${store("shared::cluster", "%r1")}\
${reduction.meet(plan.grid.threads, candidate.cluster)}\
    or.b32 %r0, %r3, %warp;
${add_following("%r2", unless="%r0")}\
</%def>\
\
## Sets %parts to how many warps, or blocks, of so many `slots` the warp's band lies in.
<%def name="count_parts(slots)">\
    shl.b32 %parts, 1, %warp_level;
    shr.u32 %parts, %parts, ${slots.bit_length() - 1};
    max.u32 %parts, %parts, 1;
</%def>\
\
<%def name="store(space, address)">\
% for index, total in enumerate(plan.sums):
    @%holds st.${space}.${word} [${address}+${index * geometry.summing_lanes * geometry.word_size}], ${total};
% endfor
</%def>\
\
## Adds the sums in the %parts - 1 places after `address`, if the register `unless` is zero.
<%def name="add_following(address, unless)">\
<% again, done = label("next_part"), label("added") %>\
    setp.ne.u32 %p, ${unless}, 0;
    setp.eq.or.u32 %p, %parts, 1, %p;
    @%p bra.uni ${done};
${again}:
    .pragma "nounroll";
    add.u32 ${address}, ${address}, ${geometry.partial_bytes};
% for index, total in enumerate(plan.sums):
    ld.shared.${word} %term, [${address}+${index * geometry.summing_lanes * geometry.word_size}];
${arithmetic.add_to([total], ["%term"])}\
% endfor
    sub.u32 %parts, %parts, 1;
    setp.gt.u32 %p, %parts, 1;
    @%p bra.uni ${again};
${done}:
</%def>\
