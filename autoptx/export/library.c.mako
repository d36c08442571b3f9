<%namespace name="shared" file="runtime.mako"/>\
<% driver = shared.driver() | {"cuThreadExchangeStreamCaptureMode": "int *"} %>\
/* ${banner} */
#include "${name}.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The driver is opened at run time, so that this file builds and links where there is none. */
${shared.stream_suffix()}
% for function, parameters in driver.items():
static int (*${own}_${function})(${parameters});
% endfor
static int ${own}_has_driver;
static pthread_once_t ${own}_opened = PTHREAD_ONCE_INIT;

/* ISO C has no cast from a void * to a function's address. */
static int ${own}_find(void *driver, const char *symbol, void *function)
{
    void *address = dlsym(driver, symbol);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void ${own}_open_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ${own}_has_driver = driver
% for function in driver:
        && ${own}_find(driver, ${shared.symbol(function)}, &${own}_${function})${";" if loop.last else ""}
% endfor
}

static int ${own}_context(void **context)
{
    pthread_once(&${own}_opened, ${own}_open_driver);
    return ${own}_has_driver ? ${own}_cuCtxGetCurrent(context) : (int)${name}_NO_DRIVER;
}

${shared.tables()}
${shared.functions()}
static int ${own}_prepare(struct ${own}_state *state) { return ${own}_rank_all(state); }

static int ${own}_function(struct ${own}_state *state, int index, void **function)
{
    /* The first launch may come during a capture, whose other modes forbid some driver calls. */
    int mode = 2; /* CU_STREAM_CAPTURE_MODE_RELAXED */
    int status = 0;
    pthread_mutex_lock(&state->lock);
    if (!state->functions[index] && !(status = ${own}_cuThreadExchangeStreamCaptureMode(&mode))) {
        status = ${own}_load(state, index);
        ${own}_cuThreadExchangeStreamCaptureMode(&mode);
    }
    *function = state->functions[index];
    pthread_mutex_unlock(&state->lock);
    return status;
}

static int ${own}_origin(int first, int end, int64_t n, int *origin)
{
    struct ${own}_kernel kernel = {NULL, NULL, 0};
    int status = n < 1 || !origin ? (int)${name}_BAD_ARGUMENT : ${own}_choose(first, end, n, &kernel);
    if (status) return status;
    *origin = kernel.rank == ${own}_RANK_TUNED    ? ${name}_TUNED
              : kernel.rank < ${own}_RANK_UNTUNED ? ${name}_SIMILAR
                                                  : ${name}_FALLBACK;
    return 0;
}
<% first = 0 %>\
% for operator in operators:
<% function, end = f"{name}_{operator.name}", first + len(operator.choices) %>\

${shared.launcher(operator, function, first)}
int ${function}_origin(int64_t n, int *origin) { return ${own}_origin(${first}, ${end}, n, origin); }
<% first = end %>\
% endfor
