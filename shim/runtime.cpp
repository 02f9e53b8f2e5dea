// Threads and devices.
#include "bridge.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <torch/version.h>

const char *ts_version()
{
    return TORCH_VERSION;
}

bool ts_parallel_for(int64_t count, int64_t grain, void (*body)(void *, int64_t, int64_t), void *payload)
{
    return shim::guard([&] {
        at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) { body(payload, begin, end); });
    });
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
