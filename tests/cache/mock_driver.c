/* A stand-in for libcuda.so.1 that prints each load and launch as a line of JSON.
 *
 * Device d has the primary context 0x100 + d, and owns the addresses from (d + 1) << 40.
 * An image is text, and one that holds "refused" does not load. A launch prints as many
 * arguments as $MOCK_ARGUMENTS says, or five.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NO_BINARY = 209, INVALID_HANDLE = 400 };

static const struct { const char *name; int major, minor, sm_count; } devices[] = {
    {"NVIDIA H100 80GB HBM3", 9, 0, 132},
    {"NVIDIA A100-SXM4-40GB", 8, 0, 108},
    {"NVIDIA H100 80GB HBM3", 9, 0, 16}, /* a part of the first */
};

struct module { char image[64]; uintptr_t context; int shared_limit; };

static __thread uintptr_t current, pushed;
static __thread int capture_mode;

static int device_of(uintptr_t context) { return (int)(context & 0xf); }

static int emit(const char *line)
{
    puts(line);
    return fflush(stdout);
}

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { *context = 0x100 + device; return 0; }
int cuCtxSetCurrent(uintptr_t context) { current = context; return 0; }
int cuCtxGetCurrent(uintptr_t *context) { *context = current; return 0; }
int cuCtxPushCurrent(uintptr_t context) { pushed = current; current = context; return 0; }
int cuCtxPopCurrent(uintptr_t *context) { *context = current; current = pushed; return 0; }
int cuCtxGetId(uintptr_t context, unsigned long long *id) { *id = context; return 0; }
int cuCtxSynchronize(void) { return current ? 0 : INVALID_CONTEXT; }

int cuCtxGetDevice(int *device)
{
    *device = device_of(current);
    return current ? 0 : INVALID_CONTEXT;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, size, "%s", devices[device].name);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    switch (attribute) {
    case 16: *value = devices[device].sm_count; return 0;
    case 75: *value = devices[device].major; return 0;
    case 76: *value = devices[device].minor; return 0;
    default: return INVALID_VALUE;
    }
}

int cuPointerGetAttribute(int *value, int attribute, uint64_t address)
{
    *value = (int)(address >> 40) - 1;
    return attribute == 9 && *value >= 0 ? 0 : INVALID_VALUE;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

int cuModuleLoadData(struct module **module, const char *image)
{
    char line[128];
    if (!current) return INVALID_CONTEXT;
    if (strstr(image, "refused")) return NO_BINARY;
    *module = calloc(1, sizeof **module);
    snprintf((*module)->image, sizeof (*module)->image, "%.*s", (int)strcspn(image, "\n"), image);
    (*module)->context = current;
    (*module)->shared_limit = 48 << 10;
    snprintf(line, sizeof line, "{\"load\": \"%s\"}", (*module)->image);
    return emit(line);
}

int cuModuleUnload(struct module *module)
{
    char line[128];
    snprintf(line, sizeof line, "{\"unload\": \"%s\"}", module->image);
    free(module);
    return emit(line);
}

int cuModuleGetFunction(struct module **function, struct module *module, const char *name)
{
    *function = module;
    return strcmp(name, "product") ? 500 : 0;
}

int cuFuncSetAttribute(struct module *function, int attribute, int value)
{
    function->shared_limit = value;
    return attribute == 8 ? 0 : INVALID_VALUE;
}

int cuLaunchKernel(struct module *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared, uintptr_t stream, uint64_t **args,
                   void **extra)
{
    const char *wanted = getenv("MOCK_ARGUMENTS");
    char line[1024], *end = line;
    if (function->context != current) return INVALID_HANDLE;
    if (!gx || !gy || gy > 65535 || (int)shared > function->shared_limit || extra)
        return INVALID_VALUE;
    end += sprintf(end, "{\"launch\": \"%s\", \"context\": %lu, \"stream\": %lu, \"shared\": %u, "
                        "\"capture_mode\": %d, \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], "
                        "\"args\": [",
                   function->image, current, stream, shared, capture_mode, gx, gy, gz, bx, by, bz);
    for (int i = 0; i < (wanted ? atoi(wanted) : 5); i++)
        end += sprintf(end, "%s%lu", i ? ", " : "", *args[i]);
    strcpy(end, "]}");
    return emit(line);
}

/* cuda-python finds every other function through this one. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found)
{
    (void)version, (void)flags;
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    if (found) *found = !*function;
    return 0;
}
