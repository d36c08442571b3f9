## The C that checks a launch's operands. `runtime.mako` explains `name` and `own`.
<%def name="checks()">\
/* `count` matrices, `stride` apart, of `lines` rows or columns, `ld` apart, of `length` elements. */
struct ${own}_operand {
    uintptr_t start;
    int64_t element_bytes, length, lines, ld, count, stride;
};

/* Any of 0, step, 2 * step and so on, up to most * step. */
struct ${own}_term {
    int64_t step, most;
};

static uintptr_t ${own}_last_byte(const struct ${own}_operand *x)
{
    int64_t elements = (x->count - 1) * x->stride + (x->lines - 1) * x->ld + x->length;
    return x->start + (uintptr_t)(elements * x->element_bytes - 1);
}

static int ${own}_is_empty(const struct ${own}_operand *x) { return !x->length || !x->lines; }

static int ${own}_is_valid(const struct ${own}_operand *x)
{
    /* No GPU has 10^17 bytes, and below that no sum here can overflow. */
    double elements = (double)(x->count - 1) * (double)x->stride +
                      (double)(x->lines - 1) * (double)x->ld + (double)x->length;
    if (${own}_is_empty(x)) return 1;
    return x->start && x->start % (uintptr_t)x->element_bytes == 0 && x->ld >= x->length &&
           x->length > 0 && x->stride >= 0 && elements * (double)x->element_bytes < 1e17;
}

/* Keeps the terms in falling order of their steps, with one for each step. Returns their count. */
static int ${own}_add_term(struct ${own}_term *terms, int count, int64_t step, int64_t most)
{
    int i = 0;
    if (!step) return count;
    while (i < count && terms[i].step > step) i++;
    if (i < count && terms[i].step == step) {
        terms[i].most += most;
        return count;
    }
    memmove(terms + i + 1, terms + i, (size_t)(count - i) * sizeof *terms);
    terms[i].step = step;
    terms[i].most = most;
    return count + 1;
}

/* Whether some sum of the terms lies in low..high. For slices of one array, each step exceeds all
 * that the smaller ones reach, so the loop runs at most three times. */
static int ${own}_reaches(const struct ${own}_term *terms, int count, int64_t low, int64_t high)
{
    int64_t rest = 0, divisor = 0, x;
    int i;
    if (high < 0) return 0;
    if (low <= 0) return 1;
    for (i = 0; i < count; i++) {
        for (x = terms[i].step; x;) { /* Euclid's algorithm */
            int64_t remainder = divisor % x;
            divisor = x;
            x = remainder;
        }
        if (i) rest += terms[i].step * terms[i].most;
    }
    if (!count || high / divisor * divisor < low) return 0;
    x = low > rest ? (low - rest - 1) / terms->step + 1 : 0;
    for (; x <= terms->most && x * terms->step <= high; x++)
        if (${own}_reaches(terms + 1, count - 1, low - x * terms->step, high - x * terms->step))
            return 1;
    return 0;
}

/* They share a byte if steps forward from a's first byte meet steps back from b's last. */
static int ${own}_overlap(const struct ${own}_operand *a, const struct ${own}_operand *b)
{
    struct ${own}_term terms[4];
    int64_t distance, within_lines = 0;
    int count = 0, i;
    if (${own}_is_empty(a) || ${own}_is_empty(b)) return 0;
    if (a->start > ${own}_last_byte(b) || b->start > ${own}_last_byte(a)) return 0;
    for (i = 0; i < 2; i++) {
        const struct ${own}_operand *x = i ? a : b;
        if (x->lines > 1) count = ${own}_add_term(terms, count, x->ld * x->element_bytes, x->lines - 1);
        if (x->count > 1) count = ${own}_add_term(terms, count, x->stride * x->element_bytes, x->count - 1);
        within_lines += x->length * x->element_bytes - 1;
    }
    distance = (int64_t)(${own}_last_byte(b) - a->start);
    return ${own}_reaches(terms, count, distance - within_lines, distance);
}

/* If any two matrices of a batch overlap, then the first overlaps a later one. */
static int ${own}_batch_overlaps(const struct ${own}_operand *x)
{
    struct ${own}_operand first = *x, later = *x;
    if (x->count == 1) return 0;
    first.count = 1;
    later.count--;
    later.start += (uintptr_t)(x->stride * x->element_bytes);
    return ${own}_overlap(&first, &later);
}

/* Whether operand i is exactly operand j, and `pairs`, which ends in 0, allows that. */
static int ${own}_is_in_place(const struct ${own}_operand *operands, int i, int j, const int *pairs)
{
    while (pairs[0] && (pairs[0] != i || pairs[1] != j)) pairs += 2;
    return pairs[0] && operands[i].start == operands[j].start && operands[i].ld == operands[j].ld;
}

/* The first `inputs` operands are only read, so they may overlap each other. */
static int ${own}_check(const struct ${own}_operand *operands, int inputs, int count, const int *in_place)
{
    int i, j;
    for (i = 0; i < count; i++)
        if (!${own}_is_valid(&operands[i])) return ${name}_BAD_ARGUMENT;
    for (i = inputs; i < count; i++) {
        if (${own}_batch_overlaps(&operands[i])) return ${name}_OPERANDS_OVERLAP;
        for (j = 0; j < i; j++)
            if (!${own}_is_in_place(operands, i, j, in_place) && ${own}_overlap(&operands[i], &operands[j]))
                return ${name}_OPERANDS_OVERLAP;
    }
    return 0;
}
</%def>\
