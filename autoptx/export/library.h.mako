<%namespace name="shared" file="runtime.mako"/>\
/* ${banner}
 *
 * Compile ${name}.c, and link with -ldl -pthread. CUDA is not needed until the program runs.
 */
#ifndef ${name}_H_INCLUDED
#define ${name}_H_INCLUDED

#include <stdint.h>

${shared.declare_errors()}
/* Where a kernel comes from. An operator takes the first of these that it has. */
enum {
    ${name}_TUNED = 1,   /* tuned on this model of GPU */
    ${name}_SIMILAR = 2, /* tuned on another with the same architecture */
    ${name}_FALLBACK = 3 /* untuned: the cost model's choice */
};

${shared.declare_functions("Makes all operators ready for use in the current context.")}
/* An operator's function queues its work on a CUstream or cudaStream_t of the current context,
 * and loads the kernel at its first use. Leading dimensions and strides count elements. Any number
 * of threads may call it at once, and a CUDA graph can capture it.
 *
 * Its _origin function loads the kernel for n, and says where that comes from. B has _K rows and C
 * has _M. For a fused function, _SIZE is the elements in a column of an array. */
% for operator in operators:
<% function = f"{name}_{operator.name}" %>\

/* ${shared.describe(operator)}
${shared.list_choices(operator)}\
 */
${shared.declare_sizes(operator, function)}
${operator.prototype(function)};
int ${function}_origin(int64_t n, int *origin);
% endfor

#ifdef __cplusplus
}
#endif
#endif
