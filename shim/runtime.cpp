// Threads and devices.
#include "bridge.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <omp.h>
#include <torch/version.h>

const char *ts_version()
{
    return TORCH_VERSION;
}

// at::set_num_threads would also reset MKL and oneDNN's cache.
bool ts_on_threads(int team, int count, void (*body)(void *, int), void *payload)
{
    int before = ts_threads();
    omp_set_num_threads(team);
    bool succeeded = shim::guard([&] {
        at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
            for (int64_t number = begin; number < end; number++)
                body(payload, int(number));
        });
    });
    omp_set_num_threads(before);
    return succeeded;
}

bool ts_set_threads(int count)
{
    return shim::guard([&] { at::set_num_threads(count); });
}

int ts_threads()
{
    int count = 1;
    shim::guard([&] { count = at::get_num_threads(); });
    return count;
}

bool ts_has_cuda()
{
    return TS_HAS_CUDA;
}

bool ts_cuda_devices(int *count)
{
    return shim::guard([&] { *count = at::hasCUDA() ? int(at::getNumGPUs()) : 0; });
}

bool ts_select_cuda(int index)
{
    return shim::guard([&] {
        at::globalContext().lazyInitDevice(at::kCUDA);
        at::accelerator::setDeviceIndex(c10::DeviceIndex(index));
        at::globalContext().setAllowTF32CuBLAS(false);
        at::globalContext().setAllowTF32CuDNN(false);
        at::globalContext().setBenchmarkCuDNN(false);
        at::globalContext().setDeterministicCuDNN(true);
        at::globalContext().setAllowBF16ReductionCuBLAS(false);
    });
}
