/* Computes C = A*B with a header that autoptx wrote. B and C are raw row-major doubles.
 *
 *     autoptx tune demo.mtx --n 1..1e6
 *     autoptx emit demo.mtx --format c --name demo -o demo.h
 *     cc examples/launch_header.c -I. -I$CUDA_HOME/include -lcuda -pthread -o multiply
 *     ./multiply 50000 < b.bin > c.bin
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "demo.h"

#define CHECK(call)                                            \
    do {                                                       \
        int status = (int)(call);                              \
        if (status) {                                          \
            fprintf(stderr, "%s gave %d\n", #call, status);    \
            return 1;                                          \
        }                                                      \
    } while (0)

int main(int argc, char **argv)
{
    int64_t n = argc == 2 ? atoll(argv[1]) : 0;
    if (n < 1) {
        fprintf(stderr, "usage: %s N < b.bin > c.bin\n", argv[0]);
        return 2;
    }
    size_t b_bytes = sizeof(double) * demo_K * (size_t)n;
    size_t c_bytes = sizeof(double) * demo_M * (size_t)n;

    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr b, c;
    void *host;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuMemAlloc(&b, b_bytes));
    CHECK(cuMemAlloc(&c, c_bytes));
    CHECK(cuMemAllocHost(&host, b_bytes > c_bytes ? b_bytes : c_bytes));
    CHECK(fread(host, 1, b_bytes, stdin) != b_bytes);

    CHECK(demo_init());
    CHECK(cuMemcpyHtoDAsync(b, host, b_bytes, stream));
    CHECK(demo_launch((const double *)b, (double *)c, n, n, n, stream));
    CHECK(cuMemcpyDtoHAsync(host, c, c_bytes, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(demo_destroy());

    CHECK(fwrite(host, 1, c_bytes, stdout) != c_bytes);
    return 0;
}
