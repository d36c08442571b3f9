<%
    signature = f"int {name}_launch({', '.join(parameters)}, void *stream)"
%>\
/* C = alpha*A*B + beta*C for the ${shape[0]} x ${shape[1]} matrix ${comment(label or name)}: ${options}.
 * Written by autoptx ${version}.
 *
% for choice in choices:
 *   ${comment(str(choice.gpu)) if choice.gpu else "untuned, for " + choice.code.launch.target}, n = ${choice.n_range[0]}..${choice.n_range[1]}: ${comment(choice.code.candidate)}
% endfor
 *
 * Include this file in one C or C++ source file, and link with -lcuda -pthread. In any other
 * source file, define ${name}_DECLARATIONS_ONLY before including it.
 */
#ifndef ${name}_H_${guard}
#define ${name}_H_${guard}

#include <stdint.h>

/* B has ${name}_K rows and C has ${name}_M. */
enum { ${name}_M = ${shape[0]}, ${name}_K = ${shape[1]} };

/* Each function returns 0, the driver's CUresult (above 0), or one of these. */
enum {
    ${name}_NOT_INITIALISED = -1, /* ${name}_init was not called in the current context */
    ${name}_NO_KERNEL = -2,       /* nothing here was tuned for the current device */
    ${name}_BAD_ARGUMENT = -3     /* a null or misaligned pointer, or a size out of bounds */
};

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the current device's kernels into the current context. A second call does nothing. */
int ${name}_init(void);

/* Queues the product on a CUstream or cudaStream_t of the current context, with the kernel tuned
 * nearest to n. Leading dimensions${" and strides" if batched else ""} count elements. Any number of threads may call it at
 * once, and a CUDA graph can capture it. */
${signature};

/* Waits for the current context's work, then unloads the kernels. Call it when no thread is
 * launching, and before the context is destroyed. */
int ${name}_destroy(void);

#ifndef ${name}_DECLARATIONS_ONLY

#ifdef __cplusplus
}
#endif
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif

/* The driver's functions under names of our own: cuda.h is not needed, and cannot clash. */
int ${name}_cuCtxGetCurrent(void **) __asm__("cuCtxGetCurrent");
int ${name}_cuCtxGetDevice(int *) __asm__("cuCtxGetDevice");
int ${name}_cuCtxSynchronize(void) __asm__("cuCtxSynchronize");
int ${name}_cuDeviceGetName(char *, int, int) __asm__("cuDeviceGetName");
int ${name}_cuDeviceGetAttribute(int *, int, int) __asm__("cuDeviceGetAttribute");
int ${name}_cuModuleLoadData(void **, const void *) __asm__("cuModuleLoadData");
int ${name}_cuModuleUnload(void *) __asm__("cuModuleUnload");
int ${name}_cuModuleGetFunction(void **, void *, const char *) __asm__("cuModuleGetFunction");
int ${name}_cuFuncSetAttribute(void *, int, int) __asm__("cuFuncSetAttribute");
int ${name}_cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                           unsigned, void *, void **, void **)
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    __asm__("cuLaunchKernel_ptsz");
#else
    __asm__("cuLaunchKernel");
#endif

enum { /* from cuda.h */
    ${name}_CU_OUT_OF_MEMORY = 2,
    ${name}_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    ${name}_CU_MULTIPROCESSOR_COUNT = 16,
    ${name}_CU_COMPUTE_CAPABILITY_MAJOR = 75,
    ${name}_CU_COMPUTE_CAPABILITY_MINOR = 76
};
enum { ${name}_CODES = ${len(codes)}, ${name}_CHOICES = ${len(choices)} };

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
% for index, code in enumerate(codes):
static const char ${name}_ptx${index}[] =
%   for line in code.ptx.splitlines(keepends=True):
${string(line)}
%   endfor
;
%   if code.cubin:
static const unsigned char ${name}_cubin${index}[] __attribute__((aligned(16))) = {
%     for start in range(0, len(code.cubin), 32):
${",".join(map(str, code.cubin[start : start + 32]))},
%     endfor
};
%   endif
% endfor
#pragma GCC diagnostic pop

static const struct ${name}_code {
    const char *entry, *ptx;
    const unsigned char *cubin;
    unsigned block[3], shared_bytes;
    int64_t tile_columns, blocks_per_tile, max_tiles, max_n;
} ${name}_codes[${name}_CODES] = {
% for index, code in enumerate(codes):
<% launch = code.launch %>\
    {${string(launch.entry)}, ${name}_ptx${index}, ${f"{name}_cubin{index}" if code.cubin else "NULL"}, {${", ".join(map(str, launch.block))}}, ${launch.shared_bytes},
     ${launch.tile_columns}, ${launch.blocks_per_tile}, ${launch.max_tiles}, ${min(launch.max_n, largest_n)}},
% endfor
};

/* Of two that are equally near to an n, the earlier is the better. */
static const struct ${name}_choice {
    const char *gpu; /* NULL for any */
    int major, minor, sm_count, code;
    int64_t n_low, n_high;
} ${name}_choices[${name}_CHOICES] = {
% for choice in choices:
<% gpu = choice.gpu %>\
    {${f"{string(gpu.name)}, {gpu.capability[0]}, {gpu.capability[1]}, {gpu.sm_count}" if gpu else "NULL, 0, 0, 0"}, ${codes.index(choice.code)}, ${choice.n_range[0]}, ${choice.n_range[1]}},
% endfor
};

/* What one context has loaded. Only `next` changes while it is in the list. */
static struct ${name}_state {
    struct ${name}_state *next;
    void *context, *modules[${name}_CODES], *functions[${name}_CODES];
    int usable[${name}_CHOICES];
} *${name}_states;
static pthread_mutex_t ${name}_lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to a context's state, or the list's empty last link. The caller holds the lock. */
static struct ${name}_state **${name}_link(void *context)
{
    struct ${name}_state **link = &${name}_states;
    while (*link && (*link)->context != context) link = &(*link)->next;
    return link;
}

static int ${name}_load_image(struct ${name}_state *state, int index, const void *image)
{
    const struct ${name}_code *code = &${name}_codes[index];
    void *module = NULL, *function = NULL;
    int status = ${name}_cuModuleLoadData(&module, image);
    if (status) return status;
    status = ${name}_cuModuleGetFunction(&function, module, code->entry);
    if (!status)
        status = ${name}_cuFuncSetAttribute(function, ${name}_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            (int)code->shared_bytes);
    if (status) {
        ${name}_cuModuleUnload(module);
        return status;
    }
    state->modules[index] = module;
    state->functions[index] = function;
    return 0;
}

static int ${name}_load(struct ${name}_state *state)
{
    char gpu[256] = "";
    int device = 0, major = 0, minor = 0, sm_count = 0, found = 0, i;
    int status = ${name}_cuCtxGetDevice(&device);
    if (!status) status = ${name}_cuDeviceGetName(gpu, (int)sizeof gpu, device);
    if (!status) status = ${name}_cuDeviceGetAttribute(&major, ${name}_CU_COMPUTE_CAPABILITY_MAJOR, device);
    if (!status) status = ${name}_cuDeviceGetAttribute(&minor, ${name}_CU_COMPUTE_CAPABILITY_MINOR, device);
    if (!status) status = ${name}_cuDeviceGetAttribute(&sm_count, ${name}_CU_MULTIPROCESSOR_COUNT, device);
    for (i = 0; !status && i < ${name}_CHOICES; i++) {
        const struct ${name}_choice *choice = &${name}_choices[i];
        const struct ${name}_code *code = &${name}_codes[choice->code];
        if (choice->gpu && (strcmp(choice->gpu, gpu) || choice->major != major ||
                            choice->minor != minor || choice->sm_count != sm_count))
            continue;
        found = state->usable[i] = 1;
        if (state->functions[choice->code]) continue;
        /* A driver older than the assembler refuses the cubin, but can still compile the PTX. */
        if (!code->cubin || ${name}_load_image(state, choice->code, code->cubin))
            status = ${name}_load_image(state, choice->code, code->ptx);
    }
    return status ? status : found ? 0 : (int)${name}_NO_KERNEL;
}

static int ${name}_unload(struct ${name}_state *state)
{
    int status = 0, i;
    for (i = 0; i < ${name}_CODES; i++) {
        int unloaded = state->modules[i] ? ${name}_cuModuleUnload(state->modules[i]) : 0;
        if (!status) status = unloaded;
    }
    free(state);
    return status;
}

int ${name}_init(void)
{
    struct ${name}_state **link, *state;
    void *context = NULL;
    int status = ${name}_cuCtxGetCurrent(&context);
    if (status) return status;
    pthread_mutex_lock(&${name}_lock);
    link = ${name}_link(context);
    if (!*link) {
        state = (struct ${name}_state *)calloc(1, sizeof *state);
        status = state ? ${name}_load(state) : (int)${name}_CU_OUT_OF_MEMORY;
        if (!status) {
            state->context = context;
            *link = state;
        } else if (state) {
            ${name}_unload(state);
        }
    }
    pthread_mutex_unlock(&${name}_lock);
    return status;
}

${signature}
{
    void *arguments[] = {${", ".join("&" + arg for arg in args)}};
    const struct ${name}_state *state;
    const struct ${name}_code *code;
    void *context = NULL;
    double least = 0;
    int64_t tiles;
    int best = -1, i, status;

    if (n < 0${f" || count < 0 || count > {max_batch}" if batched else ""}) return ${name}_BAD_ARGUMENT;
    if (n == 0${" || count == 0" if batched else ""}) return 0;
% for fault in faults:
    if (${fault}) return ${name}_BAD_ARGUMENT;
% endfor

    status = ${name}_cuCtxGetCurrent(&context);
    if (status) return status;
    pthread_mutex_lock(&${name}_lock);
    state = *${name}_link(context);
    pthread_mutex_unlock(&${name}_lock);
    if (!state) return ${name}_NOT_INITIALISED;

    for (i = 0; i < ${name}_CHOICES; i++) {
        const struct ${name}_choice *choice = &${name}_choices[i];
        double distance = n < choice->n_low    ? (double)choice->n_low / (double)n
                          : n > choice->n_high ? (double)n / (double)choice->n_high
                                               : 1.0;
        if (state->usable[i] && n <= ${name}_codes[choice->code].max_n && (best < 0 || distance < least)) {
            best = choice->code;
            least = distance;
        }
    }
    if (best < 0) return ${name}_BAD_ARGUMENT;

    code = &${name}_codes[best];
    tiles = (n - 1) / code->tile_columns + 1;
    if (tiles > code->max_tiles) tiles = code->max_tiles;
    return ${name}_cuLaunchKernel(state->functions[best], (unsigned)(tiles * code->blocks_per_tile),
                                  ${"(unsigned)count" if batched else 1}, 1, code->block[0], code->block[1], code->block[2],
                                  code->shared_bytes, stream, arguments, NULL);
}

int ${name}_destroy(void)
{
    struct ${name}_state **link, *state;
    void *context = NULL;
    int unloaded, status = ${name}_cuCtxGetCurrent(&context);
    if (status) return status;
    pthread_mutex_lock(&${name}_lock);
    link = ${name}_link(context);
    state = *link;
    if (state) *link = state->next;
    pthread_mutex_unlock(&${name}_lock);
    if (!state) return ${name}_NOT_INITIALISED;
    status = ${name}_cuCtxSynchronize();
    unloaded = ${name}_unload(state);
    return status ? status : unloaded;
}

#endif /* ${name}_DECLARATIONS_ONLY */
#ifdef __cplusplus
}
#endif
#endif
