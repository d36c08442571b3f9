## How every kernel begins.
\
## The registers that the shared defs use. They may overwrite %p, %r0, %d0, %d1 and %at.
<%def name="declare()">\
    .reg .pred %p, %misaligned, %reads_c;
    .reg .b16 %half<2>;
    .reg .b32 %r<4>, %piece<4>, %zero, %tf32_mask;
    .reg .b64 %d<2>, %at, %n;
% for buffer in plan.b.buffers + plan.c.buffers:
    .reg .b64 %${buffer.name}, %ld${buffer.name};
% endfor
    .reg .${word} %alpha, %beta, %old<8>, %packed<4>;
</%def>\
\
## Pitches become bytes, and a later buffer's base moves back to where its row 0 would be.
<%def name="arguments()">\
    ld.param.u64 %n, [arg_n];
## A zero that ptxas cannot see. Added to a value, it stops optimisations that cost registers.
    shr.u64 %d0, %n, 63;
    cvt.u32.u64 %zero, %d0;
    add.u32 %tf32_mask, %zero, 0xffffe000;
    mov.b64 %d1, 0;
% for operand in (plan.b, plan.c):
% for buffer in operand.buffers:
<% base, pitch = "%" + buffer.name, "%ld" + buffer.name %>\
    ld.param.u64 ${base}, [arg_${buffer.name}];
    cvta.to.global.u64 ${base}, ${base};
    ld.param.u64 ${pitch}, [arg_ld${buffer.name}];
    mul.lo.u64 ${pitch}, ${pitch}, ${operand.element.size};
% if buffer.first_row:
    mad.lo.s64 ${base}, ${buffer.row_pitch}, -${buffer.first_row}, ${base};
% endif
% if problem.batch:
    ld.param.u64 %d0, [arg_stride_${operand.name}];
    mov.u32 %r0, %ctaid.y;
    mul.wide.u32 %at, %r0, ${operand.element.size};
    mad.lo.u64 ${base}, %d0, %at, ${base};
% endif
    or.b64 %d0, ${base}, ${pitch};
    and.b64 %d0, %d0, ${operand.alignment - 1};
    or.b64 %d1, %d1, %d0;
% endfor
% endfor
    setp.ne.u64 %misaligned, %d1, 0;
% for name in ("alpha", "beta"):
% if name in problem.args:
    ld.param.f64 %d0, [arg_${name}];
    ${{"f64": "mov.b64", "f32": "cvt.rn.f32.f64", "s32": "cvt.rzi.s32.f64"}[real]} %${name}, %d0;
% endif
% endfor
% if "beta" in problem.args:
    setp.${"ne" if real == "s32" else "neu"}.${real} %reads_c, %beta, ${plan.number(0)};
% endif
</%def>\
\
## Under dependent launch, all that comes before this overlaps the kernel that writes B.
<%def name="await_earlier_kernel()">\
% if plan.launch.dependent_launch:
    griddepcontrol.wait;
    griddepcontrol.launch_dependents;
% endif
</%def>\
