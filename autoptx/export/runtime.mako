## The C that a header and a library share. Public names start with `name`, and others with `own`.
## Before `functions`, the includer declares ${own}_cuX for each of `DRIVER`, and ${own}_context.
<%namespace name="operands" file="operands.mako"/>\
<%!
    from autoptx.export.names import ERRORS
    from autoptx.export.operators import describe_baseline

    DRIVER = {
        "cuCtxGetCurrent": "void **",
        "cuCtxGetDevice": "int *",
        "cuCtxSynchronize": "void",
        "cuDeviceGetName": "char *, int, int",
        "cuDeviceGetAttribute": "int *, int, int",
        "cuModuleLoadData": "void **, const void *",
        "cuModuleUnload": "void *",
        "cuModuleGetFunction": "void **, void *, const char *",
        "cuFuncGetAttribute": "int *, int, void *",
        "cuFuncSetAttribute": "void *, int, int",
        "cuLaunchKernel": "void *, " + "unsigned, " * 7 + "void *, void **, void **",
    }
    ZEROING = {"cuMemsetD8Async": "uint64_t, unsigned char, size_t, void *"}
%>\
<%def name="driver()"><% return DRIVER | (ZEROING if any(each.zeroed for each in operators) else {}) %></%def>\
\
<%def name="stream_suffix()">\
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define ${own}_STREAM_SUFFIX "_ptsz"
#else
#define ${own}_STREAM_SUFFIX ""
#endif\
</%def>\
\
<%def name="symbol(function)">\
${c.string(function)}${f" {own}_STREAM_SUFFIX" if function in ("cuLaunchKernel", *ZEROING) else ""}\
</%def>\
\
<%def name="errors()"><% return [(word, -place, ERRORS[word]) for place, word in enumerate(ERRORS, 1)] %></%def>\
\
<%def name="declare_errors()">\
/* Each function returns 0, the driver's CUresult (above 0), or one of these. */
enum {
% for word, value, message in errors():
    ${name}_${word} = ${value}${"" if loop.last else ","} /* ${message} */
% endfor
};
</%def>\
\
## The functions that every header and library has. `init` says what that one does.
<%def name="declare_functions(init)">\
#ifdef __cplusplus
extern "C" {
#endif

/* ${init} A second call does nothing. */
int ${name}_init(void);

/* Waits for the current context's work, then unloads the kernels. Call it when no thread is
 * launching, and before the context is destroyed. */
int ${name}_destroy(void);

/* A sentence that says what a function's result means. */
const char *${name}_error_string(int status);
</%def>\
\
## `lead` starts each line of the comment after the first.
<%def name="describe(operator, lead=' * ')">\
${("\n" + lead).join(operator.description(c.comment(operator.label)))}\
</%def>\
\
<%def name="declare_sizes(operator, prefix)">\
enum { ${", ".join(f"{prefix}_{word} = {size}" for word, size in operator.constants.items())} };\
</%def>\
\
<%def name="list_choices(operator)">\
% for choice in operator.choices:
 *   ${c.comment(str(choice.gpu)) if choice.gpu else "untuned, for " + choice.code.launch.target}, n = ${choice.n_range[0]}..${choice.n_range[1]}: ${c.comment(choice.candidate)}
%   if choice.baseline:
 *     ${c.comment(describe_baseline(choice.baseline))[1:-1]}.
%   endif
% endfor
</%def>\
\
<%def name="tables()">\
enum { /* from cuda.h */
    ${own}_CU_OUT_OF_MEMORY = 2,
    ${own}_CU_UNSUPPORTED_PTX_VERSION = 222,
    ${own}_CU_LOCAL_SIZE_BYTES = 3,
    ${own}_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    ${own}_CU_MULTIPROCESSOR_COUNT = 16,
    ${own}_CU_COMPUTE_CAPABILITY_MAJOR = 75,
    ${own}_CU_COMPUTE_CAPABILITY_MINOR = 76,
    ${own}_CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
};
enum { ${own}_CODES = ${len(codes)}, ${own}_CHOICES = ${sum(len(each.choices) for each in operators)} };

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
% for image, index in images.items():
static const char ${own}_image${index}[] __attribute__((aligned(16))) =
${c.image(image)};
% endfor
#pragma GCC diagnostic pop

static const struct ${own}_code {
    const char *entry, *ptx, *cubin;
    unsigned block[3], shared_bytes;
    int64_t tile_columns, blocks_per_tile, max_tiles, max_n;
} ${own}_codes[${own}_CODES] = {
% for code in codes:
<% launch = code.launch %>\
    {${c.string(launch.entry)}, ${own}_image${images[code.ptx]}, ${f"{own}_image{images[code.cubin]}" if code.cubin else "NULL"}, {${", ".join(map(str, launch.block))}}, ${launch.shared_bytes},
     ${launch.tile_columns}, ${launch.blocks_per_tile}, ${launch.max_tiles}, ${min(launch.max_n, largest_n)}},
% endfor
};

/* Each operator's choices lie together. Of two that suit a launch equally, the earlier is taken. */
static const struct ${own}_choice {
    const char *gpu; /* NULL if untuned */
    int sm_count, oldest_sm, newest_sm, code;
    int64_t n_low, n_high;
} ${own}_choices[${own}_CHOICES] = {
% for operator in operators:
%   for choice in operator.choices:
    {${f"{c.string(choice.gpu.name)}, {choice.gpu.sm_count}" if choice.gpu else "NULL, 0"}, ${choice.sm_range[0]}, ${choice.sm_range[1]}, ${codes[choice.code]}, ${choice.n_range[0]}, ${choice.n_range[1]}},
%   endfor
% endfor
};
</%def>\
\
<%def name="functions()">\
const char *${name}_error_string(int status)
{
    switch (status) {
    case 0: return "no error";
% for word, _, message in errors():
    case ${name}_${word}: return ${c.string(message)};
% endfor
    default: return "the driver failed, with this status as its CUresult";
    }
}

${operands.checks()}
/* How well a choice suits a device: the lower, the better. Between these lie finer steps. */
enum {
    ${own}_RANK_TUNED = 0,
    ${own}_RANK_MORE_SMS = 10000,
    ${own}_RANK_FEWER_SMS = 20000, /* a grid that was sized for fewer leaves some idle */
    ${own}_RANK_UNTUNED = 30000,
    ${own}_RANK_UNUSABLE = 40000
};

/* What one context has loaded. `lock` guards its modules and functions. */
static struct ${own}_state {
    struct ${own}_state *next;
    pthread_mutex_t lock;
    void *context, *modules[${own}_CODES], *functions[${own}_CODES];
    int ranks[${own}_CHOICES];
    int refusals[${own}_CODES]; /* why a code will never load here, or 0; read without the lock */
} *${own}_states;
static pthread_mutex_t ${own}_lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to a context's state, or the list's empty last link. The caller holds the lock. */
static struct ${own}_state **${own}_link(void *context)
{
    struct ${own}_state **link = &${own}_states;
    while (*link && (*link)->context != context) link = &(*link)->next;
    return link;
}

static int ${own}_rank(const struct ${own}_choice *choice, const char *gpu, int sm, int sm_count)
{
    int more = choice->sm_count - sm_count;
    if (sm < choice->oldest_sm || sm > choice->newest_sm) return ${own}_RANK_UNUSABLE;
    if (!choice->gpu) return ${own}_RANK_UNTUNED + sm - choice->oldest_sm;
    if (!more && !strcmp(choice->gpu, gpu)) return ${own}_RANK_TUNED;
% if similar:
    return more >= 0 ? ${own}_RANK_MORE_SMS + more : ${own}_RANK_FEWER_SMS - more;
% else:
    return ${own}_RANK_UNUSABLE;
% endif
}

static int ${own}_rank_all(struct ${own}_state *state)
{
    char gpu[256] = "";
    int device = 0, major = 0, minor = 0, sm_count = 0, shared_limit = 0, found = 0, i;
    int status = ${own}_cuCtxGetDevice(&device);
    if (!status) status = ${own}_cuDeviceGetName(gpu, (int)sizeof gpu, device);
    if (!status) status = ${own}_cuDeviceGetAttribute(&major, ${own}_CU_COMPUTE_CAPABILITY_MAJOR, device);
    if (!status) status = ${own}_cuDeviceGetAttribute(&minor, ${own}_CU_COMPUTE_CAPABILITY_MINOR, device);
    if (!status) status = ${own}_cuDeviceGetAttribute(&sm_count, ${own}_CU_MULTIPROCESSOR_COUNT, device);
    if (status) return status;
    /* If the driver does not say, loading a kernel that needs too much will. */
    if (${own}_cuDeviceGetAttribute(&shared_limit, ${own}_CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device))
        shared_limit = INT_MAX;
    for (i = 0; i < ${own}_CHOICES; i++) {
        const struct ${own}_choice *choice = &${own}_choices[i];
        state->ranks[i] = (int)${own}_codes[choice->code].shared_bytes > shared_limit
                              ? (int)${own}_RANK_UNUSABLE
                              : ${own}_rank(choice, gpu, 10 * major + minor, sm_count);
        found |= state->ranks[i] != ${own}_RANK_UNUSABLE;
    }
    return found ? 0 : (int)${name}_NO_KERNEL;
}

static int ${own}_load_image(struct ${own}_state *state, int index, const char *image)
{
    const struct ${own}_code *code = &${own}_codes[index];
    void *module = NULL, *function = NULL;
    int spilled = 0, status = ${own}_cuModuleLoadData(&module, image);
    if (status) return status;
    status = ${own}_cuModuleGetFunction(&function, module, code->entry);
    /* Nobody has verified what this driver makes of PTX, and spills are where compilers go wrong. */
    if (!status && image == code->ptx)
        status = ${own}_cuFuncGetAttribute(&spilled, ${own}_CU_LOCAL_SIZE_BYTES, function);
    if (!status && spilled) status = ${name}_KERNEL_SPILLS;
    if (!status)
        status = ${own}_cuFuncSetAttribute(function, ${own}_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                           (int)code->shared_bytes);
    if (status) {
        ${own}_cuModuleUnload(module);
        return status;
    }
    state->modules[index] = module;
    state->functions[index] = function;
    return 0;
}

static int ${own}_load(struct ${own}_state *state, int index)
{
    const struct ${own}_code *code = &${own}_codes[index];
    int status;
    /* A driver older than the assembler refuses the cubin, but can still compile the PTX. */
    if (code->cubin && !${own}_load_image(state, index, code->cubin)) return 0;
    status = ${own}_load_image(state, index, code->ptx);
    if (status == ${name}_KERNEL_SPILLS || status == ${own}_CU_UNSUPPORTED_PTX_VERSION)
        __atomic_store_n(&state->refusals[index], status, __ATOMIC_RELAXED);
    return status;
}

static int ${own}_unload(struct ${own}_state *state)
{
    int status = 0, i;
    for (i = 0; i < ${own}_CODES; i++) {
        int unloaded = state->modules[i] ? ${own}_cuModuleUnload(state->modules[i]) : 0;
        if (!status) status = unloaded;
    }
    pthread_mutex_destroy(&state->lock);
    free(state);
    return status;
}

/* The includer's own: the last step of `init`, and the step from a code to its function. */
static int ${own}_prepare(struct ${own}_state *state);
static int ${own}_function(struct ${own}_state *state, int index, void **function);

static int ${own}_add_state(struct ${own}_state **link, void *context)
{
    struct ${own}_state *state = (struct ${own}_state *)calloc(1, sizeof *state);
    int status;
    if (!state) return ${own}_CU_OUT_OF_MEMORY;
    pthread_mutex_init(&state->lock, NULL);
    state->context = context;
    status = ${own}_prepare(state);
    if (status) ${own}_unload(state);
    else *link = state;
    return status;
}

int ${name}_init(void)
{
    struct ${own}_state **link;
    void *context = NULL;
    int status = ${own}_context(&context);
    if (status) return status;
    pthread_mutex_lock(&${own}_lock);
    link = ${own}_link(context);
    if (!*link) status = ${own}_add_state(link, context);
    pthread_mutex_unlock(&${own}_lock);
    return status;
}

int ${name}_destroy(void)
{
    struct ${own}_state **link, *state;
    void *context = NULL;
    int unloaded, status = ${own}_context(&context);
    if (status) return status;
    pthread_mutex_lock(&${own}_lock);
    link = ${own}_link(context);
    state = *link;
    if (state) *link = state->next;
    pthread_mutex_unlock(&${own}_lock);
    if (!state) return ${name}_NOT_INITIALISED;
    status = ${own}_cuCtxSynchronize();
    unloaded = ${own}_unload(state);
    return status ? status : unloaded;
}

struct ${own}_kernel {
    const struct ${own}_code *code;
    void *function;
    int rank;
};

/* Of the choices from `first` to before `end`: the best rank, and within it the nearest to n. One
 * GPU's kernels serve all n, so that --single-kernel keeps its promise on a similar GPU too. */
static int ${own}_choose(int first, int end, int64_t n, struct ${own}_kernel *kernel)
{
    struct ${own}_state *state;
    const struct ${own}_choice *best = NULL;
    void *context = NULL;
    double least = 0;
    int why_none = ${name}_NO_KERNEL, i, status = ${own}_context(&context);
    if (status) return status;
    pthread_mutex_lock(&${own}_lock);
    state = *${own}_link(context);
    pthread_mutex_unlock(&${own}_lock);
    if (!state) return ${name}_NOT_INITIALISED;

    for (i = first; i < end; i++) {
        const struct ${own}_choice *choice = &${own}_choices[i];
        int rank = state->ranks[i];
        int refusal = __atomic_load_n(&state->refusals[choice->code], __ATOMIC_RELAXED);
        double distance = n < choice->n_low    ? (double)choice->n_low / (double)n
                          : n > choice->n_high ? (double)n / (double)choice->n_high
                                               : 1.0;
        if (rank == ${own}_RANK_UNUSABLE) continue;
        why_none = refusal ? refusal : (int)${name}_BAD_ARGUMENT;
        if (refusal || n > ${own}_codes[choice->code].max_n) continue;
        if (!best || rank < kernel->rank ||
            (rank == kernel->rank && distance < least && (!best->gpu || !strcmp(best->gpu, choice->gpu)))) {
            best = choice;
            kernel->rank = rank;
            least = distance;
        }
    }
    if (!best) return why_none;
    kernel->code = &${own}_codes[best->code];
    status = ${own}_function(state, best->code, &kernel->function);
    if (status && __atomic_load_n(&state->refusals[best->code], __ATOMIC_RELAXED))
        return ${own}_choose(first, end, n, kernel); /* the next best */
    return status;
}

/* A kernel that needs clusters declares their size itself, so a plain launch serves all. */
static int ${own}_queue(int first, int end, int64_t n, int64_t count, void **arguments, void *stream)
{
    struct ${own}_kernel kernel = {NULL, NULL, 0};
    const struct ${own}_code *code;
    int64_t tiles;
    int status = ${own}_choose(first, end, n, &kernel);
    if (status) return status;
    code = kernel.code;
    tiles = (n - 1) / code->tile_columns + 1;
    if (tiles > code->max_tiles) tiles = code->max_tiles;
    return ${own}_cuLaunchKernel(kernel.function, (unsigned)(tiles * code->blocks_per_tile),
                                 (unsigned)count, 1, code->block[0], code->block[1], code->block[2],
                                 code->shared_bytes, stream, arguments, NULL);
}
</%def>\
\
## The launch function of an operator whose choices begin at `first`.
<%def name="launcher(operator, function, first)">\
<% batched, end = operator.signature.batch, first + len(operator.choices) %>\
${operator.prototype(function)}
{
    void *arguments[] = {${", ".join("&" + arg for arg in operator.signature.args)}};
    const struct ${own}_operand operands[] = {
% for layout in operator.layouts():
        {${layout}},
% endfor
    };
    static const int in_place[] = {${"".join(f"{result}, {argument}, " for result, argument in operator.in_place)}0};
% if operator.zeroed:
    struct ${own}_kernel kernel = {NULL, NULL, 0};
% endif
    int status;
    if (n < 0${f" || count < 0 || count > {max_batch}" if batched else ""}) return ${name}_BAD_ARGUMENT;
% if operator.inner:
    if (n % ${operator.inner}) return ${name}_BAD_ARGUMENT;
% endif
% if not operator.zeroed:
    if (n == 0${" || count == 0" if batched else ""}) return 0;
% endif
    status = ${own}_check(operands, ${len(operator.signature.b)}, ${len(operator.signature.operands)}, in_place);
% if operator.zeroed:
    /* Nothing is zeroed unless there is a kernel. With no columns, the zeros are the result. */
    if (!status) status = ${own}_choose(${first}, ${end}, n ? n : 1, &kernel);
%   for each in operator.zeroed:
    if (!status && ${each.ld}) status = ${own}_cuMemsetD8Async((uintptr_t)${each.name}, 0, (size_t)${each.ld} * ${each.element.size}, stream);
%   endfor
    if (n == 0) return status;
% endif
    if (status) return status;
    return ${own}_queue(${first}, ${end}, n, ${"count" if batched else 1}, arguments, stream);
}
</%def>\
