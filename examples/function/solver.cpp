// Takes two steps of diffusion, each one kernel, and prints the sum of the squares of the result.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "ops.h"

// A real solver has cuda.h or the runtime API. With these lines, the example needs no toolkit.
extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(double **address, size_t bytes);
int cuMemcpyHtoD_v2(double *device, const double *host, size_t bytes);
int cuMemcpyDtoH_v2(double *host, const double *device, size_t bytes);
int cuMemFree_v2(double *address);
}

#define CHECK(call)                                              \
    do {                                                         \
        if (int status = (call)) {                               \
            std::fprintf(stderr, "%s gave %d\n", #call, status); \
            std::exit(1);                                        \
        }                                                        \
    } while (0)

// A copy on the GPU of sin(0), sin(1) and so on, each plus `shift`.
static double *upload_waves(size_t count, double shift)
{
    std::vector<double> host(count);
    for (size_t i = 0; i < count; i++) host[i] = std::sin(double(i)) + shift;
    double *device;
    CHECK(cuMemAlloc_v2(&device, sizeof(double) * count));
    CHECK(cuMemcpyHtoD_v2(device, host.data(), sizeof(double) * count));
    return device;
}

int main()
{
    const int64_t elements = 10000, points = ops_step_B_SIZE, gaps = ops_step_B2_SIZE;
    void *context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    double *u = upload_waves(points * elements, 0), *k = upload_waves(gaps * elements, 2), *v;
    std::vector<double> host(points * elements);
    CHECK(cuMemAlloc_v2(&v, sizeof(double) * host.size()));

    // The first argument and the first result come first, then the other arrays, then the numbers.
    int origin;
    CHECK(ops_init());
    CHECK(ops_step_origin(elements, &origin));
    CHECK(ops_step(u, v, elements, points, points, k, gaps, 0.1, nullptr));
    CHECK(ops_step(v, u, elements, points, points, k, gaps, 0.05, nullptr));
    CHECK(cuMemcpyDtoH_v2(host.data(), u, sizeof(double) * host.size()));
    CHECK(ops_destroy());
    for (double *array : {u, v, k}) CHECK(cuMemFree_v2(array));

    std::printf("%s kernels give %.15e\n", origin == ops_FALLBACK ? "Untuned" : "Tuned",
                std::inner_product(host.begin(), host.end(), host.begin(), 0.0));
}
