// Takes each element's values to its faces, adds the transpose's product back, and prints the sum.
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

int main()
{
    const int64_t elements = 10000, points = ops_to_faces_K, face_points = ops_to_faces_M;
    std::vector<double> host(points * elements);
    std::iota(host.begin(), host.end(), 1.0);
    const size_t bytes = sizeof(double) * host.size();

    void *context;
    double *u, *faces;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc_v2(&u, bytes));
    CHECK(cuMemAlloc_v2(&faces, sizeof(double) * face_points * elements));
    CHECK(cuMemcpyHtoD_v2(u, host.data(), bytes));

    int origin;
    CHECK(ops_init());
    CHECK(ops_to_faces_origin(elements, &origin));
    CHECK(ops_to_faces(u, faces, elements, points, face_points, nullptr));
    CHECK(ops_from_faces(faces, u, elements, face_points, points, nullptr));
    CHECK(cuMemcpyDtoH_v2(host.data(), u, bytes));
    CHECK(ops_destroy());
    CHECK(cuMemFree_v2(u));
    CHECK(cuMemFree_v2(faces));

    std::printf("%s kernels give the sum %.15e\n", origin == ops_FALLBACK ? "Untuned" : "Tuned",
                std::accumulate(host.begin(), host.end(), 0.0));
}
