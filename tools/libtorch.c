#include "libtorch.h"

#include "shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

/* shim.h's functions, each with its type, name, parameters and arguments. A command that uses one that is
 * missing here still works, but loads libtorch when it starts. */
// clang-format off
#define SHIM_FUNCTIONS(X) \
    X(const char *, ts_error, (void), ()) \
    X(const char *, ts_version, (void), ()) \
    X(bool, ts_empty, \
      (ts_dtype dtype, ts_device device, const int64_t *shape, int rank, ts_tensor **out), \
      (dtype, device, shape, rank, out)) \
    X(bool, ts_borrow, \
      (void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns, int64_t stride, ts_tensor **out), \
      (data, dtype, device, rows, columns, stride, out)) \
    X(bool, ts_convert, \
      (const ts_tensor *tensor, ts_dtype dtype, ts_device device, ts_tensor **out), \
      (tensor, dtype, device, out)) \
    X(bool, ts_share, (const ts_tensor *tensor, ts_tensor **out), (tensor, out)) \
    X(bool, ts_describe, (const ts_tensor *tensor, ts_info *info), (tensor, info)) \
    X(int64_t, ts_live_tensors, (void), ()) \
    X(bool, ts_call, \
      (const char *name, const ts_arg *args, size_t n_args, ts_tensor **results, size_t n_results), \
      (name, args, n_args, results, n_results)) \
    X(bool, ts_record_gradients, (bool on), (on)) \
    X(bool, ts_deterministic, (bool on), (on)) \
    X(bool, ts_require_gradient, (ts_tensor *leaf, bool on), (leaf, on)) \
    X(bool, ts_gradient, (const ts_tensor *leaf, ts_tensor **out), (leaf, out)) \
    X(bool, ts_set_gradient, (ts_tensor *leaf, const ts_tensor *gradient), (leaf, gradient)) \
    X(bool, ts_backward, (const ts_tensor *scalar), (scalar)) \
    X(bool, ts_differentiate, \
      (const ts_tensor *scalar, const ts_tensor *input, ts_tensor **out), \
      (scalar, input, out)) \
    X(bool, ts_on_threads, \
      (int team, int count, void (*body)(void *payload, int number), void *payload), \
      (team, count, body, payload)) \
    X(bool, ts_set_threads, (int count), (count)) \
    X(int, ts_threads, (void), ()) \
    X(bool, ts_has_cuda, (void), ()) \
    X(bool, ts_cuda_devices, (int *count), (count)) \
    X(bool, ts_select_cuda, (int index), (index))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define POINTER(type, name, parameters, arguments) type(*name) parameters;
static struct {
    SHIM_FUNCTIONS(POINTER)
    void (*ts_free)(ts_tensor *tensor);
} shim;

static void (*hook)(void);

/* This is what the dynamic loader does about a library that a program is linked to. */
static void *require_found(void *found)
{
    enum { NOT_FOUND = 127 };
    if (found)
        return found;
    fprintf(stderr, "tlkit: error while loading shared libraries: %s\n", dlerror());
    _exit(NOT_FOUND);
}

#define FIND(type, name, parameters, arguments) shim.name = require_found(dlsym(RTLD_NEXT, #name));
static void load(void)
{
    /* Looking through all libraries lets one that is preloaded take the shim's place. */
    require_found(dlopen("libtlshim.so", RTLD_LAZY | RTLD_GLOBAL));
    SHIM_FUNCTIONS(FIND)
    shim.ts_free = require_found(dlsym(RTLD_NEXT, "ts_free"));
    if (hook)
        hook();
}

void tl_libtorch_on_load(void (*after_loading)(void))
{
    hook = after_loading;
}

void tl_libtorch_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}

#define FORWARD(type, name, parameters, arguments)                                                           \
    type name parameters                                                                                     \
    {                                                                                                        \
        tl_libtorch_load();                                                                                  \
        return shim.name arguments;                                                                          \
    }
SHIM_FUNCTIONS(FORWARD)

void ts_free(ts_tensor *tensor)
{
    tl_libtorch_load();
    shim.ts_free(tensor);
}
