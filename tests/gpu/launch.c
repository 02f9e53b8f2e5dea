/* Launches of kernels, and faults of memory on either side. */
#undef _FORTIFY_SOURCE /* which forbids a jump out of the emulator's stacks */
#include "launch.h"
#include "standin.h"

#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* CUDA takes 4 KiB of arguments. */
enum { MAX_JOB_WORDS = 512 };

typedef struct {
    kernel_body *body;
    int64_t begin, end;
    uintptr_t job[MAX_JOB_WORDS]; /* only as much as the job needs is queued */
} queued_kernel;

static atomic_bool faulted;
static _Thread_local sigjmp_buf *in_kernel;

bool has_faulted(void)
{
    return faulted;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (in_kernel)
        siglongjmp(*in_kernel, 1);

    /* x86 does not tell an address that is beyond all that could be mapped. */
    static const char line[] =
        "stand-in GPU: the host touched the GPU's memory, or followed a wild pointer\n";
    bool of_gpu = info->si_code == SI_KERNEL || is_gpu_address(info->si_addr);
    void *frames[32];
    if (of_gpu && write(STDERR_FILENO, line, sizeof line - 1) > 0)
        backtrace_symbols_fd(frames, backtrace(frames, 32), STDERR_FILENO);
    signal(number, SIG_DFL);
}

void catch_faults(void)
{
    const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
}

static void run_kernel(void *payload)
{
    const queued_kernel *kernel = payload;
    sigjmp_buf escape;
    if (sigsetjmp(escape, 0) != 0) {
        faulted = true;
    } else if (!faulted) {
        in_kernel = &escape;
        emulate(kernel->body, kernel->job, kernel->begin, kernel->end);
    }
    in_kernel = NULL;
}

/* Whether the number is within 4 GiB in which something is mapped. Sizes and keys never are. */
static bool is_address(uintptr_t word)
{
    static bool mapped[1 << 16];
    if (word >> 48 != 0 || word >> 32 == 0)
        return false;
    void *page = (void *)(word & ~((uintptr_t)getpagesize() - 1)); // NOLINT(performance-no-int-to-ptr)
    unsigned char resident;
    return mapped[word >> 32] || (mapped[word >> 32] = mincore(page, 1, &resident) == 0);
}

/* A kernel sees memory the other way round: it can follow the GPU's addresses, and not the host's. */
static uintptr_t as_kernels_see(uintptr_t word)
{
    bool on_low_heap = (word ^ GPU_BIT) >> 32 == 0; /* of a program at a fixed address */
    return on_low_heap || is_address(word & ~GPU_BIT) ? word ^ GPU_BIT : word;
}

void launch(kernel_body *body, const void *job, size_t size, int64_t begin, int64_t end)
{
    queued_kernel kernel = {body, begin, end, {0}};
    insist_on_chosen_gpu("a launch");
    insist_that(size <= sizeof kernel.job, "a kernel has too many arguments");
    memcpy(kernel.job, job, size);
    for (size_t i = 0; i < size / sizeof(uintptr_t); i++)
        kernel.job[i] = as_kernels_see(kernel.job[i]);
    enqueue(default_stream(), run_kernel, &kernel, offsetof(queued_kernel, job) + size);

    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (blocking && *blocking == '1')
        reach(end_of(default_stream()));
    if (faulted)
        note_fault();
}
