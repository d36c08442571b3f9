<%inherit file="/module.mako"/>\
<%namespace name="entry" file="/entry.mako"/>\
${entry.declare()}${entry.arguments()}${entry.await_earlier_kernel()}\
    .reg .b64 %column, %value;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %tid.x;
    cvt.u64.u32 %column, %r1;
    mad.wide.u32 %column, %r0, ${candidate.threads}, %column;
    setp.ge.s64 %p, %column, %n;
    @%p ret;
    mad.lo.u64 %b, %column, 8, %b;
    mad.lo.u64 %c, %column, 8, %c;
% for row in range(problem.m):
    mad.lo.u64 %at, %ldb, ${row}, %b;
    ${plan.b_load}.b64 %value, [%at];
    ld.global.nc.b64 %d0, [diagonal+${8 * row}];
    mul.rn.f64 %value, %value, %d0;
    mad.lo.u64 %at, %ldc, ${row}, %c;
    st.global.b64 [%at], %value;
% endfor
    ret;
