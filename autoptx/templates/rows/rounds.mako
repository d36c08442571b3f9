## A warp's loop over its packets of A.
<%!
from autoptx.integers import ceil_div
from autoptx.templates.syntax import guard, moved, numbered
%>\
<%namespace name="access" file="/rows/access.mako"/>\
<%namespace name="address" file="/address.mako"/>\
<%namespace name="arithmetic" file="/arithmetic.mako"/>\
<%namespace name="lanes" file="/lanes.mako"/>\
\
## Sets `result` to where the lane's part of a section's first record lies.
<%def name="find_reader(result, section, field)">\
${lanes.bit_fields("%r1", "%lane", field)}\
    mad.wide.u32 ${result}, %r1, ${section.access_bytes}, %table;
    add.u64 ${result}, ${result}, ${section.start};
</%def>\
\
<%def name="read_record(registers, section, reader, record, size=4, opcode='ld.global.nc')">\
    mad.wide.u32 %at, ${record}, ${section.record_bytes}, ${reader};
<% size = min(size, section.access_bytes) %>\
% for at in range(0, section.size, section.access_bytes):
<% suffix, destination, _ = moved(registers, at // size, section.access_bytes // size, size) %>\
    ${opcode}.${suffix} ${destination}, [%at+${at * section.readers}];
% endfor
</%def>\
\
<%def name="read_offsets(opcode)">\
<% registers = numbered("%offsets", ceil_div(sections.offsets.size, 4)) %>\
${read_record(registers, sections.offsets, "%offsets_at", "%packet", opcode=opcode)}\
</%def>\
\
## None of these reads waits for another. With `.nc`, ptxas would move them behind the wait for the
## earlier kernel.
<%def name="read_records()">\
    mov.u64 %table, bands;
${find_reader("%offsets_at", sections.offsets, plan.roles.offsets)}\
${read_offsets("ld.global")}\
${read_record(["%next_packet", "%rounds", "%warp_level", "%first_column"], sections.warps, "%table", "%packet", opcode="ld.global")}\
${find_reader("%d1", sections.slots, plan.roles.slot)}\
${read_record(["%slot_record"], sections.slots, "%d1", "%packet", opcode="ld.global")}\
${find_reader("%values_at", sections.values, plan.roles.values)}\
</%def>\
\
## The next round's offsets are read along with this round's B, so a round waits only once.
<%def name="run(mode)">\
<% again, done = label("round"), label("summed") %>\
${address.descend(plan.b, "%first_column")}\
% if not plan.clears_padding:
${clear_b()}\
% endif
## Unless this branch seems to need the offsets, ptxas reads them only after it.
    and.b32 %r0, %offsets0, %zero;
    setp.eq.u32 %p, %rounds, %r0;
    @%p bra.uni ${done};
${again}:
    .pragma "nounroll";
${read_values()}\
% if plan.clears_padding:
${clear_b()}\
% endif
% for index, vectors in enumerate(plan.b_words):
% if sections.offset_bytes == 2:
    prmt.b32 %source${index}, %offsets${index // 2}, 0, ${("0x4410", "0x4432")[index % 2]};
% else:
    mov.b32 %source${index}, %offsets${index};
% endif
% if not unit:
    setp.ne.u32 %entry${index}, %source${index}, ${sections.no_entry};
% endif
${access.read_b(vectors, f"%source{index}", mode, "" if unit else f"%entry{index}")}\
% endfor
    mov.u32 %packet, %next_packet;
    add.u32 %next_packet, %next_packet, 1;
    sub.u32 %rounds, %rounds, 1;
    setp.ne.u32 %more, %rounds, 0;
${read_offsets("@%more ld.global.nc")}\
${arithmetic.run(plan.products) if unit else multiply_entries()}\
    @%more bra.uni ${again};
${done}:
</%def>\
\
<%def name="clear_b()">\
${arithmetic.zero(register for read in plan.b_words for vector in read for register in vector)}\
</%def>\
\
<%def name="read_values()">\
% if sections.few_values is None:
${read_record(plan.a_words, sections.values, "%values_at", "%packet", geometry.word_size, plan.values_load)}\
% else:
${read_record(["%codes"], sections.values, "%values_at", "%packet")}\
% for index, value in enumerate(plan.a_words):
    bfe.u32 %r0, %codes, ${8 * index}, 8;
    mad.wide.u32 %at, %r0, ${sections.decoded.size}, %table;
    ld.global.nc.${word} ${value}, [%at+${sections.decoded.start}];
% endfor
% endif
</%def>\
\
<%def name="multiply_entries()">\
<% is_narrow = plan.b.element.size < 4 %>\
<% coefficients = numbered("%coefficient", geometry.reads) if is_narrow else plan.a_words %>\
% if is_narrow:
${arithmetic.unpack(problem.a_element, coefficients, plan.a_words)}\
% endif
% for index, vectors in enumerate(plan.b_words):
% for sums, loaded in zip(plan.outputs[0].vectors, vectors):
<% values = numbered("%wide", len(sums)) if is_narrow else loaded %>\
% if is_narrow:
${arithmetic.unpack(plan.b.element, values, loaded)}\
% endif
${arithmetic.add_products(sums, values, coefficients[index], guard("" if plan.clears_padding else f"%entry{index}"))}\
% endfor
% endfor
</%def>\
