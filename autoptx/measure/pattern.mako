// Walks over the copies of a buffer and its guard bands. Grid y is the copy.
// As "fill" it writes a table's columns over and over, and poison everywhere else.
// As "fill_indices" it also adds `shift` for each period, and gives every copy the same columns.
// As "check" it compares with a table of doubles, and expects poison everywhere else.
.version 6.0
.target sm_70
.address_size 64

.visible .entry ${action}(
    .param .u64 base_, .param .u64 span_, .param .u64 lead_, .param .u64 lines_,
    .param .u64 length_, .param .u64 columns_, .param .u64 ld_, .param .u64 poison_, .param .u64 table_,
    .param .u64 row_step_, .param .u64 column_step_, .param .u64 shift_, .param .u64 next_row_from_,
    .param .u64 bounds_, .param .u64 report_)
{
    .reg .pred done, inside, p;
    .reg .b32 r<4>, entry;
    .reg .b64 base, span, lead, lines, length, pitch, poison, table, row_step, column_step, bounds;
    .reg .b64 report, copy, phase, i, step, at, line, place, part, row, column, index, address, bits, t;
    .reg .b64 columns, shift, next_row_from, periods, worst, first, share;
    .reg .b16 half;
    .reg .f64 got, wanted, bound;

% for name in "base span lead lines length poison table row_step column_step bounds report".split():
    ld.param.u64 ${name}, [${name}_];
% endfor
    ld.param.u64 columns, [columns_];
    ld.param.u64 shift, [shift_];
    ld.param.u64 next_row_from, [next_row_from_];
    ld.param.u64 pitch, [ld_];
    mov.u32 r0, %ctaid.y;
    cvt.u64.u32 copy, r0;
    mul.lo.u64 phase, copy, ${phase_step};
    mov.u32 r0, %ctaid.x;
    mov.u32 r1, %ntid.x;
    mov.u32 r2, %tid.x;
    mov.u32 r3, %nctaid.x;
    mad.lo.u32 r0, r0, r1, r2;
    cvt.u64.u32 i, r0;
    mul.wide.u32 step, r1, r3;
    mov.b64 worst, 0;
    mov.b64 first, 0;

next:
    setp.ge.u64 done, i, span;
    @done bra finish;
    mad.lo.u64 at, copy, span, i;
    mad.lo.u64 address, at, ${size}, base;
    sub.u64 t, i, lead;                     // wraps in the leading guard band
    div.u64 line, t, pitch;
    mul.lo.u64 place, line, pitch;
    sub.u64 place, t, place;
    setp.ge.u64 inside, i, lead;
    setp.lt.and.u64 inside, line, lines, inside;
    setp.lt.and.u64 inside, place, length, inside;
% if run > 1:
    and.b64 t, place, ${run - 1};
    div.u64 place, place, ${run};
    rem.u64 part, place, ${parts};
    div.u64 place, place, ${parts};
    mad.lo.u64 place, place, ${run}, t;
% elif parts > 2:
    rem.u64 part, place, ${parts};
    div.u64 place, place, ${parts};
% else:
    and.b64 part, place, ${parts - 1};
    shr.u64 place, place, ${parts - 1};
% endif
% if slab_columns:
    div.u64 row, place, ${slab_columns};
    sub.u64 t, line, row;
    mad.lo.u64 column, t, ${slab_columns}, place;
% else:
    mov.b64 row, line;
    mov.b64 column, place;
% endif
    setp.lt.and.u64 inside, column, columns, inside;    // the last run may be short
    mad.lo.u64 row, row, ${parts}, part;
% if action == "check":
    setp.ge.u64 p, column, next_row_from;
    @p add.u64 row, row, 1;
% endif
% if action == "fill_indices":
    div.u64 periods, column, ${period};
% else:
    add.u64 column, column, phase;
% endif
    mov.b64 {r0, r1}, column;               // a 64-bit remainder is several times slower
    rem.u32 r0, r0, ${period};
    mad.lo.u32 r0, r1, ${2**32 % period}, r0;
    rem.u32 r0, r0, ${period};
    cvt.u64.u32 column, r0;
    mul.lo.u64 index, column, column_step;
    mad.lo.u64 index, row, row_step, index;
% if action != "check":
    mov.b64 bits, poison;
    mad.lo.u64 t, index, ${size}, table;
    @inside ld.global.nc.u${8 * size} bits, [t];
    % if action == "fill_indices":
    @inside mad.lo.u64 bits, periods, shift, bits;
    % endif
    st.global.u${8 * size} [address], bits;
% else:
    ld.global.u${8 * size} bits, [address];
    setp.eq.u64 p, bits, poison;
    selp.b64 share, 0, ${infinity}, p;
    @!inside bra judge;
    cvt.u32.u64 entry, bits;
    % if element == "f64":
    mov.b64 got, bits;
    % elif element == "f16":
    cvt.u16.u32 half, entry;
    cvt.f64.f16 got, half;
    % elif element == "bf16":
    shl.b32 entry, entry, 16;
    cvt.f64.f32 got, entry;
    % elif element == "f32":
    cvt.f64.f32 got, entry;
    % else:
    cvt.rn.f64.s32 got, entry;
    % endif
    mad.lo.u64 t, index, 8, table;
    ld.global.nc.f64 wanted, [t];
    mad.lo.u64 t, index, 8, bounds;
    ld.global.nc.f64 bound, [t];
    setp.nan.f64 p, wanted, wanted;
    @!p bra compare;
    abs.f64 got, got;                       // it must not be finite, unless it has a bound
    setp.lt.f64 p, got, 0d${infinity[2:]};
    setp.eq.and.f64 p, bound, 0d0000000000000000, p;
    setp.eq.or.u64 p, bits, poison, p;
    selp.b64 share, ${infinity}, 0, p;
    bra judge;
compare:
    mov.b64 share, 0;
    setp.eq.f64 p, got, wanted;
    @p bra judge;
    sub.rn.f64 got, got, wanted;
    div.rn.f64 got, got, bound;
    mov.b64 share, got;
    and.b64 share, share, 0x7FFFFFFFFFFFFFFF;
    min.u64 share, share, ${infinity};      // as integers, NaNs lie above infinity
judge:
    max.u64 worst, worst, share;
    setp.gt.u64 p, share, ${one};
    not.b64 t, at;                          // so that the largest value is the first place
    @p max.u64 first, first, t;
% endif
    add.u64 i, i, step;
    bra next;

finish:
% if action == "check":
    ld.volatile.global.u64 t, [report];     // most threads have nothing to add
    setp.gt.u64 p, worst, t;
    @p red.global.max.u64 [report], worst;
    setp.ne.u64 p, first, 0;
    @p red.global.max.u64 [report+8], first;
% endif
    ret;
}
