#include "kernels/device.h"

#include "base/memory.h"
#include "base/text.h"
#include "kernels/fused_jobs.h"
#include "kernels/gpus.h"
#include "kernels/selftest.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#endif

extern const tl_kernels tl_kernels_portable, tl_kernels_avx2, tl_kernels_avx512;

const tl_kernels *const *tl_cpu_sets(void)
{
#ifdef __x86_64__
    static const tl_kernels *const sets[] = {&tl_kernels_avx512, &tl_kernels_avx2, &tl_kernels_portable,
                                             NULL};
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return sets + 2;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") ? sets : sets + 1;
#else
    static const tl_kernels *const sets[] = {&tl_kernels_portable, NULL};
    return sets;
#endif
}

#ifdef __x86_64__
static const tl_bf16_kernels by_avx512 = {&tl_linear_kernels_bf16, tl_window_forward_bf16,
                                          tl_window_backward_bf16},
                             by_amx = {&tl_linear_kernels_amx, tl_window_forward_bf16,
                                       tl_window_backward_bf16};

/* Linux lets a process use AMX's registers only once it has asked for them, which holds for all its threads.
 * Kernels before 5.16 refuse, and so does any where a signal stack is too small for those registers. */
static bool may_use_amx(void)
{
    enum {
        FEATURES = 7,
        AMX_BF16 = 1 << 22,
        AMX_TILE = 1 << 24,
        REQUEST_PERMISSION = 0x1023,
        TILE_DATA = 18
    };
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(FEATURES, 0, &a, &b, &c, &d) && d & AMX_BF16 && d & AMX_TILE &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

/* NULL if the processor has no instructions for bfloat16 that tlkit's own products can use. */
static const tl_bf16_kernels *bf16_kernels(bool with_amx)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw"))
        return with_amx && may_use_amx() ? &by_amx : &by_avx512;
#endif
    (void)with_amx;
    return NULL;
}

/* Without AVX-512, libtorch multiplies bfloat16 in loops of its own. */
static bool takes_bf16_by_onednn(void)
{
#ifdef __x86_64__
    return tl_cpu_sets()[0] == &tl_kernels_avx512;
#else
    return true;
#endif
}

static const tl_transfers no_transfers;
static const tl_kernels absent_gpu = {.name = "CUDA", .transfers = &no_transfers};

#define BUILD_FOR_CUDA "build tlkit with make CUDA=12, or make install CUDA=12"

/* NULL if they are missing. */
static const tl_kernels *find_cuda(void)
{
    void *library = dlopen("libtlcuda.so", RTLD_NOW);
    return library ? dlsym(library, "tl_kernels_cuda") : NULL;
}

bool tl_is_cuda_build(void)
{
    return ts_has_cuda() && find_cuda();
}

static const tl_kernels *load_cuda(tl_ctx *ctx)
{
    const tl_kernels *kernels = find_cuda();
    tl_check(ctx, kernels,
             "device: tlkit's CUDA kernels are missing (%s); " BUILD_FOR_CUDA ", or set device=cpu",
             dlerror());
    return kernels ? kernels : &absent_gpu;
}

/* A job that fell back to the CPUs would leave its GPUs idle, for days and without a word. */
static void refuse_idle_gpus(tl_ctx *ctx, tl_device_request request)
{
    const char *reason = tl_equal(request.device, "cuda") ? "cuda was asked for" : tl_sign_of_gpu(ctx);
    if (!reason || request.only_planned || tl_equal(request.device, "cpu"))
        return;
    if (!ts_has_cuda())
        tl_fail(ctx,
                "device: %s, but this tlkit is built for CPUs, and finds no CUDA device; " BUILD_FOR_CUDA
                ", or set device=cpu",
                reason);
    else
        tl_fail(ctx,
                "device: %s, but libtorch %s finds no CUDA device. See whether nvidia-smi finds one. If its "
                "driver is older "
                "than 580, " BUILD_FOR_CUDA "; or set device=cpu",
                reason, ts_version());
}

/* Ranks that share a node share its cores. */
static void set_threads(tl_ctx *ctx, tl_device_request request)
{
    int threads = request.threads;
    if (threads == 0 && request.local_size > 1)
        threads = TL_MAX(1, TL_MIN(ts_threads(), (int)sysconf(_SC_NPROCESSORS_ONLN) / request.local_size));
    if (threads > 0)
        tl_check(ctx, ts_set_threads(threads), "%s", ts_error());
}

/* Without a GPU, the placement serves for planning only. A launcher may show each rank just its own GPU. */
static tl_placement place_on_gpu(tl_ctx *ctx, tl_device_request request, int gpus, ts_dtype products)
{
    tl_check(ctx, gpus <= 1 || gpus >= request.local_size,
             "%d ranks on one node have %d GPUs; start one rank for each", request.local_size, gpus);
    tl_placement on = {.device = TS_CUDA,
                       .products = products,
                       .threads = ts_threads(),
                       .kernels = gpus > 0 ? load_cuda(ctx) : &absent_gpu,
                       .gpu = gpus > 1 ? request.local_rank : 0};

    if (tl_device_is_present(on) && tl_require(ctx, ts_select_cuda(on.gpu), "%s", ts_error())) {
        on.kernels->transfers->select(on.gpu);
        tl_selftest_kernels(ctx, on);
    }
    return on;
}

/* The choice of products depends on the instructions alone, so that it is the same in every run on a machine.
 * Without wide vectors, libtorch's products are the faster ones. */
static tl_placement place_on_cpu(tl_ctx *ctx, ts_dtype products)
{
    tl_placement on = {.device = TS_CPU,
                       .products = products,
                       .threads = ts_threads(),
                       .own_products = tl_cpu_sets()[1] != NULL,
                       .kernels = *tl_cpu_sets()};
    if (products != TS_BFLOAT16)
        return on;

    on.bf16 = bf16_kernels(true);
    on.compiles_products = !on.bf16 && takes_bf16_by_onednn();
    if (on.bf16 != bf16_kernels(false) && !tl_selftest_products(ctx, on))
        on.bf16 = bf16_kernels(false);
    return on;
}

tl_placement tl_device_place(tl_ctx *ctx, tl_device_request request)
{
    tl_return_freed_memory();
    set_threads(ctx, request);

    /* cuBLAS and cuDNN would obey this variable over any setting of ours. */
    unsetenv("NVIDIA_TF32_OVERRIDE");
    int gpus = 0;
    if (!tl_equal(request.device, "cpu"))
        tl_check(ctx, ts_cuda_devices(&gpus), "%s", ts_error());
    if (gpus == 0)
        refuse_idle_gpus(ctx, request);

    bool on_gpu = gpus > 0 || tl_equal(request.device, "cuda");
    bool bf16 = tl_equal(request.precision, "auto") ? on_gpu : tl_equal(request.precision, "bf16");
    ts_dtype products = bf16 ? TS_BFLOAT16 : TS_FLOAT32;
    if (on_gpu)
        return place_on_gpu(ctx, request, gpus, products);
    return place_on_cpu(ctx, products);
}

bool tl_device_is_present(tl_placement on)
{
    return on.kernels != &absent_gpu;
}

/* What libtorch holds of a GPU at this point is little. */
int64_t tl_device_capacity(tl_ctx *ctx, tl_placement on)
{
    int64_t available = 0, total = 0;
    if (on.device == TS_CPU)
        return tl_available_bytes(ctx, "");
    on.kernels->transfers->measure(&available, &total);
    return available;
}

int64_t tl_device_peak_bytes(tl_placement on)
{
    int64_t available = 0, total = 0;
    if (on.device == TS_CPU)
        return tl_peak_resident_bytes();
    on.kernels->transfers->measure(&available, &total);
    return total - available;
}
