## Numbers that follow from a lane's or a thread's own, and exchanges between lanes.
\
## Moves bit fields of `source` into `result`. A field is (from bit, width, to bit).
<%def name="bit_fields(result, source, fields)">\
    mov.u32 ${result}, 0;
% for first, width, destination in fields:
    shr.u32 %r0, ${source}, ${first};
    and.b32 %r0, %r0, ${(1 << width) - 1};
    mad.lo.u32 ${result}, %r0, ${1 << destination}, ${result};
% endfor
</%def>\
\
## Lanes `distance` apart swap: the lower gives its `seconds` for the upper's `firsts`.
<%def name="exchange(firsts, seconds, distance)">\
    and.b32 %r0, %lane, ${distance};
    setp.eq.u32 %p, %r0, 0;
% for first, second in zip(firsts, seconds):
    selp.b32 %r0, ${second}, ${first}, %p;
    shfl.sync.bfly.b32 %r0, %r0, ${distance}, 31, 0xffffffff;
    selp.b32 ${first}, ${first}, %r0, %p;
    selp.b32 ${second}, %r0, ${second}, %p;
% endfor
</%def>\
\
## Among four neighbouring lanes, register i of lane j changes places with register j of lane i.
<%def name="transpose_quad(registers)">\
${exchange(registers[::2], registers[1::2], 1)}${exchange(registers[:2], registers[2:], 2)}\
</%def>\
\
<%def name="permute(op)">\
    prmt.b32 ${op.result}, ${op.first}, ${op.second}, ${hex(op.selector)};
</%def>\
