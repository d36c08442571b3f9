## How every kernel begins.
<%! from autoptx.plan.epilogue import number_registers %>\
\
## The registers of the shared defs, which may overwrite %p, %q, %r0, %d0, %d1 and %at.
<%def name="declare()">\
    .reg .pred %p, %q, %wanted, %ragged, %misaligned, %b_misaligned, %c_misaligned, %reads_c;
    .reg .b16 %half<2>;
    .reg .b32 %r<4>, %piece<4>, %zero, %tf32_mask, %thread, %lane, %warp, %arena, %stage, %phase;
    .reg .b32 %barrier, %left, %here, %b_column, %b_room, %b_rows, %c_column, %c_room, %c_rows, %at_row;
    .reg .b64 %d<2>, %at, %pitch, %n, %column, %c_first, %at_column, %down, %across;
${declare_operand(plan.b)}${declare_operand(plan.c)}\
    .reg .${word} ${"".join(f"{each}, " for each in number_registers(problem).values())}%old<8>, %packed<4>, %node<${plan.epilogue_registers}>;
</%def>\
\
<%def name="declare_operand(operand)">\
    .reg .b32 %${operand.name}_within, %${operand.name}_top, %${operand.name}_half;
% for buffer in operand.buffers:
    .reg .b64 %${buffer.name}, %${buffer.ld}, %${buffer.name}_lane;
% endfor
</%def>\
\
## Reads n, and each run-time number into its register, and finds the thread's place.
<%def name="begin(numbers)">\
    ld.param.u64 %n, [arg_n];
## A zero that ptxas cannot see. Added to a value, it stops optimisations that cost registers.
    shr.u64 %d0, %n, 63;
    cvt.u32.u64 %zero, %d0;
    add.u32 %tf32_mask, %zero, 0xffffe000;
% for name, register in numbers.items():
    ld.param.f64 %d0, [arg_${name}];
    ${{"f64": "mov.b64", "f32": "cvt.rn.f32.f64", "s32": "cvt.rzi.s32.f64"}[real]} ${register}, %d0;
% endfor
    mov.u32 %thread, %tid.x;
    and.b32 %lane, %thread, 31;
    shr.u32 %warp, %thread, 5;
% if plan.grid.shared_bytes:
    mov.u32 %arena, arena;
% endif
</%def>\
\
<%def name="arguments()">\
${begin(number_registers(problem))}\
${read_operand(plan.b)}${read_operand(plan.c)}\
    mov.b64 %d1, 0;
% for operand in (plan.b, plan.c):
    mov.b64 %d0, ${int(operand.is_never_aligned)};
% for buffer in operand.buffers:
    or.b64 %d0, %d0, %${buffer.name};
    or.b64 %d0, %d0, %${buffer.ld};
% endfor
% for side in plan.beside_c(problem.pointwise.side_arrays) if operand is plan.c else ():
% if side.has_vectors:
${read_view(side.view, "%at", "%down", "%across")}\
    or.b64 %d0, %d0, %at;
    or.b64 %d0, %d0, ${operand.line_first("%down", "%across")[0]};
% endif
% endfor
    and.b64 %d0, %d0, ${operand.alignment - 1};
    setp.ne.u64 %${operand.name}_misaligned, %d0, 0;
    or.b64 %d1, %d1, %d0;
% endfor
    setp.ne.u64 %misaligned, %d1, 0;
% if "beta" in problem.args:
    setp.${"ne" if real == "s32" else "neu"}.${real} %reads_c, %beta, ${plan.number(0)};
% endif
</%def>\
\
## Pitches become bytes, and a later buffer's base moves back to where its row 0 would be.
<%def name="read_operand(operand)">\
% if operand.view:
${read_view(operand.view, f"%{operand.name}", *operand.line_first(f"%ld{operand.name}", "%pitch"))}\
% endif
% for buffer in () if operand.view else operand.buffers:
<% base, ld = "%" + buffer.name, "%" + buffer.ld %>\
    ld.param.u64 ${base}, [arg_${buffer.name}];
    cvta.to.global.u64 ${base}, ${base};
    ld.param.u64 ${ld}, [arg_${buffer.ld}];
    mul.lo.u64 ${ld}, ${ld}, ${operand.element.size};
% if buffer.first_row:
    mad.lo.s64 ${base}, ${operand.pitches(ld)[0]}, -${buffer.first_row}, ${base};
% endif
% if problem.batch:
    ld.param.u64 %d0, [arg_${buffer.stride}];
    mov.u32 %r0, %ctaid.y;
    mul.wide.u32 %at, %r0, ${operand.element.size};
    mad.lo.u64 ${base}, %d0, %at, ${base};
% endif
% endfor
</%def>\
\
## Sets `base` to the first element of a function's view, and the others to its steps in bytes.
<%def name="read_view(view, base, down, across)">\
<% size = view.array.element.size %>\
    ld.param.u64 ${base}, [arg_${view.array.name}];
    cvta.to.global.u64 ${base}, ${base};
    ld.param.u64 ${across}, [arg_${view.array.ld}];
    add.u64 ${base}, ${base}, ${view.start.elements * size};
    mad.lo.u64 ${base}, ${across}, ${view.start.lds * size}, ${base};
    mad.lo.u64 ${down}, ${across}, ${view.down.lds * size}, ${view.down.elements * size};
    mad.lo.u64 ${across}, ${across}, ${view.across.lds * size}, ${view.across.elements * size};
</%def>\
\
## Under dependent launch, all that comes before this overlaps the kernel that writes B.
<%def name="await_earlier_kernel()">\
% if plan.launch.dependent_launch:
    griddepcontrol.wait;
    griddepcontrol.launch_dependents;
% endif
</%def>\
