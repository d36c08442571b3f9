// For each of OPERATORS, reads B from stdin, and writes the kernel's origin and then C to stdout,
// all as doubles. Every second operator has its first launch captured in a graph.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "ops.h"

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *);
int cuCtxSynchronize();
int cuMemAlloc_v2(double **, size_t);
int cuMemsetD8_v2(double *, unsigned char, size_t);
int cuMemcpyHtoD_v2(double *, const double *, size_t);
int cuMemcpyDtoH_v2(double *, const double *, size_t);
int cuMemFree_v2(double *);
int cuStreamCreate(void **, unsigned);
int cuStreamBeginCapture_v2(void *, int);
int cuStreamEndCapture(void *, void **);
int cuGraphInstantiateWithFlags(void **, void *, unsigned long long);
int cuGraphLaunch(void *, void *);
}

#define CHECK(call)                                                        \
    do {                                                                   \
        if (int status = (call)) {                                         \
            std::fprintf(stderr, "%s: %s gave %d\n", name, #call, status); \
            std::exit(1);                                                  \
        }                                                                  \
    } while (0)

template <class Launch, class Origin>
void multiply(const char *name, Launch launch, Origin origin_of, int64_t m, int64_t k, int64_t n)
{
    static bool captured;
    std::vector<double> host_b(k * n), host_c(1 + m * n);
    double *b, *c;
    void *stream, *graph, *executable;
    int origin;
    CHECK(std::fread(host_b.data(), 8, host_b.size(), stdin) != host_b.size());
    CHECK(cuStreamCreate(&stream, 0));
    CHECK(cuMemAlloc_v2(&b, 8 * k * n));
    CHECK(cuMemAlloc_v2(&c, 8 * m * n));
    CHECK(cuMemcpyHtoD_v2(b, host_b.data(), 8 * k * n));
    CHECK(cuMemsetD8_v2(c, 0xff, 8 * m * n));  // NaNs
    CHECK(cuCtxSynchronize());
    if ((captured = !captured)) {
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        CHECK(launch(b, c, n, k, m, stream));
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        CHECK(cuGraphLaunch(executable, stream));
    } else {
        CHECK(launch(b, c, n, k, m, stream));
    }
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyDtoH_v2(&host_c[1], c, 8 * m * n));
    CHECK(origin_of(n, &origin));
    host_c[0] = origin;
    CHECK(std::fwrite(host_c.data(), 8, host_c.size(), stdout) != host_c.size());
    CHECK(cuMemFree_v2(b));
    CHECK(cuMemFree_v2(c));
}

#define MULTIPLY(op) multiply(#op, op, op##_origin, op##_M, op##_K, std::atoll(argv[1]));

int main(int, char **argv)
{
    const char *name = "main";
    void *context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(ops_init());
    OPERATORS
    CHECK(ops_destroy());
}
