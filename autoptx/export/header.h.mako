<%namespace name="shared" file="runtime.mako"/>\
<% (operator,) = operators %>\
/* ${shared.describe(operator)}
 * Written by autoptx ${version}.
 *
${shared.list_choices(operator)}\
 *
 * Include this file in one C or C++ source file, and link with -lcuda -pthread. In any other
 * source file, define ${name}_DECLARATIONS_ONLY before including it.
 */
#ifndef ${name}_H_${guard}
#define ${name}_H_${guard}

#include <stdint.h>

/* For a product, B has _K rows and C has _M. For a function, _SIZE is a column's elements. */
${shared.declare_sizes(operator, name)}

${shared.declare_errors()}
${shared.declare_functions("Loads the current device's kernels into the current context.")}
/* Queues the work on a CUstream or cudaStream_t of the current context, with the kernel tuned
 * nearest to n. Leading dimensions${" and strides" if operator.signature.batch else ""} count elements. Any number of threads may call it at
 * once, and a CUDA graph can capture it. */
${operator.prototype(f"{name}_launch")};

#ifndef ${name}_DECLARATIONS_ONLY

#ifdef __cplusplus
}
#endif
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif

/* The driver's functions under names of our own: cuda.h is not needed, and cannot clash. */
${shared.stream_suffix()}
% for function, parameters in shared.driver().items():
int ${own}_${function}(${parameters}) __asm__(${shared.symbol(function)});
% endfor

static int ${own}_context(void **context) { return ${own}_cuCtxGetCurrent(context); }

${shared.tables()}
${shared.functions()}
static int ${own}_prepare(struct ${own}_state *state)
{
    int i, status = ${own}_rank_all(state);
    for (i = 0; !status && i < ${own}_CHOICES; i++) {
        int code = ${own}_choices[i].code;
        if (state->ranks[i] != ${own}_RANK_UNUSABLE && !state->functions[code])
            status = ${own}_load(state, code);
    }
    return status;
}

static int ${own}_function(struct ${own}_state *state, int index, void **function)
{
    *function = state->functions[index];
    return 0;
}

${shared.launcher(operator, f"{name}_launch", 0)}
#endif /* ${name}_DECLARATIONS_ONLY */
#ifdef __cplusplus
}
#endif
#endif
