/* The shim's CUDA tensors, made of its CPU tensors. A handle's lowest bit says that it is on the GPU.
 *
 * Operators that write to a given tensor are queued on the default stream. Views need no values. Every other
 * operator first waits for that stream, since only running it tells the shape of its result. */
#include "standin.h"

#include "../unit/flash.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define WRAPPED(X) \
    X(error) X(empty) X(borrow) X(convert) X(share) X(describe) X(free) X(live_tensors) X(call) \
    X(record_gradients) X(require_gradient) X(gradient) X(set_gradient) X(backward) X(differentiate) \
    X(deterministic)
// clang-format on
#define FIELD(name) __typeof__(ts_##name) *name; // NOLINT(bugprone-macro-parentheses)
#define FIND(name) shim.name = (__typeof__(shim.name))dlsym(RTLD_NEXT, "ts_" #name);

enum { MAX_ARGS = 24, MAX_NAME = 64 };

static struct {
    WRAPPED(FIELD)
} shim;
static _Thread_local const char *own_error;

__attribute__((constructor)) static void find_shim(void)
{
    /* A command has not loaded it yet. */
    dlopen("libtlshim.so", RTLD_LAZY | RTLD_GLOBAL);
    WRAPPED(FIND)
}

static bool on_gpu(const ts_tensor *handle)
{
    return (uintptr_t)handle & 1;
}

static ts_tensor *bare(const ts_tensor *handle)
{
    return (ts_tensor *)((char *)handle - on_gpu(handle));
}

/* Marks a new handle, if the call that made it has succeeded. */
static bool place(bool made, ts_tensor **handle, bool gpu)
{
    if (made && gpu && *handle)
        *handle = (ts_tensor *)((char *)*handle + 1);
    return made;
}

static ts_info info_of(const ts_tensor *handle)
{
    ts_info info = {0};
    shim.describe(bare(handle), &info);
    return info;
}

static bool require(bool condition, const char *error)
{
    own_error = condition ? NULL : error;
    return condition;
}

const char *ts_error(void)
{
    const char *error = own_error ? own_error : shim.error();
    own_error = NULL;
    return error;
}

/* Before the host works with values of the GPU. */
static bool catch_up(bool gpu)
{
    if (!gpu)
        return true;
    insist_on_chosen_gpu("an operator");
    reach(end_of(default_stream()));
    return require(!has_faulted(), "CUDA error: an illegal memory access was encountered");
}

bool ts_has_cuda(void)
{
    return true;
}

bool ts_cuda_devices(int *count)
{
    *count = visible_gpus();
    return true;
}

bool ts_select_cuda(int index)
{
    choose_gpu(index);
    catch_faults();
    return true;
}

static void spoil(void *payload)
{
    const ts_info *info = payload;
    size_t size = info->dtype == TS_BYTE       ? 1
                  : info->dtype == TS_BFLOAT16 ? 2
                  : info->dtype == TS_FLOAT32  ? 4
                                               : 8;
    if (info->count > 0)
        memset(info->data, 0xff, size * (size_t)info->count);
}

/* libtorch hands out memory that work in the default stream's queue may still write to. */
bool ts_empty(ts_dtype dtype, ts_device device, const int64_t *shape, int rank, ts_tensor **out)
{
    if (!place(shim.empty(dtype, TS_CPU, shape, rank, out), out, device == TS_CUDA))
        return false;
    ts_info info = info_of(*out);
    if (device == TS_CUDA)
        enqueue(default_stream(), spoil, &info, sizeof info);
    return true;
}

/* libtorch asks CUDA which GPU an address belongs to, and so refuses NULL too. */
bool ts_borrow(void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns, int64_t stride,
               ts_tensor **out)
{
    return require(is_gpu_address(data) == (device == TS_CUDA),
                   "the address is not on the tensor's device") &&
           place(shim.borrow(host_address(data), dtype, TS_CPU, rows, columns, stride, out), out,
                 device == TS_CUDA);
}

bool ts_share(const ts_tensor *tensor, ts_tensor **out)
{
    return place(shim.share(bare(tensor), out), out, on_gpu(tensor));
}

bool ts_convert(const ts_tensor *tensor, ts_dtype dtype, ts_device device, ts_tensor **out)
{
    bool gpu = device == TS_CUDA, same_type = info_of(tensor).dtype == (int)dtype;
    if (same_type && gpu == on_gpu(tensor))
        return ts_share(tensor, out);
    if (!catch_up(gpu || on_gpu(tensor)))
        return false;
    const ts_arg source = {TS_TENSOR, .as.tensor = bare(tensor)};
    return place(same_type ? shim.call("clone", &source, 1, out, 1)
                           : shim.convert(bare(tensor), dtype, TS_CPU, out),
                 out, gpu);
}

bool ts_describe(const ts_tensor *tensor, ts_info *info)
{
    if (!shim.describe(bare(tensor), info))
        return false;
    if (on_gpu(tensor)) {
        info->device = TS_CUDA;
        info->data = gpu_address(info->data);
    }
    return true;
}

static void free_handle(void *handle)
{
    shim.free(handle);
}

/* Queued work may still use the memory, so it is freed when no stream has any. */
void ts_free(ts_tensor *tensor)
{
    if (on_gpu(tensor))
        when_idle(free_handle, bare(tensor));
    else
        shim.free(tensor);
}

int64_t ts_live_tensors(void)
{
    finish_all_streams();
    when_idle(free_handle, NULL);
    return shim.live_tensors();
}

typedef struct {
    char name[MAX_NAME];
    ts_arg args[MAX_ARGS]; /* with bare handles */
    size_t n_args;
    bool recorded;                 /* for backward */
    bool has_lists;                /* or texts, which belong to the caller */
    int gpus, hosts, host_numbers; /* tensors on the GPU; and on the host, with and without axes */
} invocation;

/* `names` has a space before and after each. The overload does not count. */
static bool is_among(const char *name, const char *names)
{
    char word[MAX_NAME + 2] = " ";
    size_t length = strcspn(name, ".");
    memcpy(word + 1, name, length);
    word[length + 1] = ' ';
    return strstr(names, word);
}

static bool is_view(const char *name, const ts_arg *args)
{
    return is_among(name, " alias as_strided detach expand expand_as mT movedim narrow permute select slice "
                          "squeeze t transpose unfold unsqueeze view ") ||
           (is_among(name, " contiguous flatten reshape ") && info_of(args->as.tensor).contiguous);
}

/* Which argument the operator writes to and returns, or -1. */
static int destination(const char *name, size_t n_args)
{
    if (is_among(name, " add_ addcdiv_ addcmul_ addmm_ copy_ fill_ lerp_ mul_ sub_ zero_ "))
        return 0;
    size_t length = strlen(name);
    bool has_out = length > 3 && strcmp(name + length - 3, "out") == 0;
    return has_out && is_among(name, " addmm mm ") ? (int)n_args - 1 : -1;
}

static const ts_tensor *count_tensor(invocation *call, const ts_tensor *handle)
{
    ++*(on_gpu(handle) ? &call->gpus : info_of(handle).rank > 0 ? &call->hosts : &call->host_numbers);
    return bare(handle);
}

static bool devices_agree(const invocation *call)
{
    return call->gpus == 0 || is_among(call->name, " copy_ expand_as reshape_as ") ||
           (call->hosts == 0 &&
            (call->host_numbers == 0 || is_among(call->name, " add add_ div div_ mul mul_ sub sub_ ")));
}

static bool run_now(const invocation *call, ts_tensor **results, size_t n_results)
{
    if (call->gpus > 0 && is_flash(call->name))
        return emulate_flash(shim.call, call->name, call->args, call->n_args, results, n_results);
    return shim.call(call->name, call->args, call->n_args, results, n_results);
}

static void run_queued(void *payload)
{
    const invocation *call = payload;
    bool before = shim.record_gradients(call->recorded), done = run_now(call, NULL, 0);
    insist_that(done, "%s: %s", call->name, shim.error());
    shim.record_gradients(before);
}

/* `listed` has room for the handles of all lists. */
static void take_arguments(invocation *call, const ts_arg *args, const ts_tensor **listed)
{
    for (size_t a = 0; a < call->n_args; a++) {
        ts_arg *arg = &call->args[a];
        *arg = args[a];
        call->has_lists |=
            arg->kind == TS_TENSORS || arg->kind == TS_INTS || arg->kind == TS_BOOLS || arg->kind == TS_TEXT;
        if (arg->kind == TS_TENSOR)
            arg->as.tensor = count_tensor(call, arg->as.tensor);
        if (arg->kind != TS_TENSORS)
            continue;
        arg->as.tensors = listed;
        for (size_t i = 0; i < arg->count; i++)
            *listed++ = count_tensor(call, args[a].as.tensors[i]);
    }
}

static bool dispatch(invocation *call, const ts_arg *args, ts_tensor **results, size_t n_results)
{
    if (!require(devices_agree(call), "Expected all tensors to be on the same device"))
        return false;
    int written = destination(call->name, call->n_args);
    if (written >= 0 && call->hosts + call->host_numbers == 0 && !call->has_lists && n_results == 1) {
        call->recorded = shim.record_gradients(false);
        shim.record_gradients(call->recorded);
        enqueue(default_stream(), run_queued, call, sizeof *call);
        return ts_share(args[written].as.tensor, results);
    }

    if (!catch_up(call->gpus > 0 && !is_view(call->name, args)) || !run_now(call, results, n_results))
        return false;
    bool follows_first = is_among(call->name, " copy_ expand_as reshape_as ");
    for (size_t i = 0; i < n_results; i++)
        place(true, &results[i], follows_first ? on_gpu(args->as.tensor) : call->gpus > 0);
    return true;
}

bool ts_call(const char *name, const ts_arg *args, size_t n_args, ts_tensor **results, size_t n_results)
{
    insist_that(n_args <= MAX_ARGS && strlen(name) < MAX_NAME, "the call to %s is too long", name);
    invocation call = {.n_args = n_args};
    memcpy(call.name, name, strlen(name) + 1);
    size_t n_listed = 1;
    for (size_t a = 0; a < n_args; a++)
        n_listed += args[a].kind == TS_TENSORS ? args[a].count : 0;
    const ts_tensor **listed = allocate(n_listed * sizeof(void *));

    take_arguments(&call, args, listed);
    bool done = dispatch(&call, args, results, n_results);
    free((void *)listed);
    return done;
}

/* For flash.h, since this library is not linked with the shim. */
bool ts_deterministic(bool on)
{
    return shim.deterministic(on);
}

bool ts_require_gradient(ts_tensor *leaf, bool on)
{
    return catch_up(on_gpu(leaf)) && shim.require_gradient(bare(leaf), on);
}

bool ts_gradient(const ts_tensor *leaf, ts_tensor **out)
{
    return place(shim.gradient(bare(leaf), out), out, on_gpu(leaf));
}

bool ts_set_gradient(ts_tensor *leaf, const ts_tensor *gradient)
{
    return require(on_gpu(leaf) == on_gpu(gradient), "the gradient is on another device") &&
           shim.set_gradient(bare(leaf), bare(gradient));
}

bool ts_backward(const ts_tensor *scalar)
{
    return catch_up(on_gpu(scalar)) && shim.backward(bare(scalar));
}

bool ts_differentiate(const ts_tensor *scalar, const ts_tensor *input, ts_tensor **out)
{
    return catch_up(on_gpu(scalar)) &&
           place(shim.differentiate(bare(scalar), bare(input), out), out, on_gpu(input));
}
