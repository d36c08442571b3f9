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
## Takes a sum or a word from another lane. It may overwrite %r1 and %r2.
<%def name="shuffle(result, source, how, lane)">\
% if word == "b64":
    mov.b64 {%r1, %r2}, ${source};
    shfl.sync.${how}.b32 %r1, %r1, ${lane}, 31, 0xffffffff;
    shfl.sync.${how}.b32 %r2, %r2, ${lane}, 31, 0xffffffff;
    mov.b64 ${result}, {%r1, %r2};
% else:
    shfl.sync.${how}.b32 ${result}, ${source}, ${lane}, 31, 0xffffffff;
% endif
</%def>\
