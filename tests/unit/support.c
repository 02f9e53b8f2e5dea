#include "support.h"

#include "base/file.h"
#include "flash.h"
#include "recipe/command_line.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <zip.h>

static tl_ctx context;
tl_ctx *ctx = &context;
static char folder[4096];

/* Takes the place of the shim's ts_call. The emulated GPU keeps its tensors on the CPU, where libtorch has no
 * flash attention, so those operators are emulated too. */
bool ts_call(const char *name, const ts_arg *args, size_t n_args, ts_tensor **results, size_t n_results)
{
    static operator_call *_Atomic shim;
    if (!shim)
        shim = (operator_call *)dlsym(RTLD_NEXT, "ts_call");

    if (is_flash(name) && flash_info(args[0]).device == TS_CPU)
        return emulate_flash(shim, name, args, n_args, results, n_results);
    return shim(name, args, n_args, results, n_results);
}

/* The folder of the reference data, or NULL if TL_TEST_DATA is not set and ../shared lacks the data. */
static const char *reference_folder(void)
{
    const char *named = tl_environment("TL_TEST_DATA");
    const char *root = named ? named : "../shared";
    char anemoi[PATH_MAX];
    snprintf(anemoi, sizeof anemoi, "%s/anemoi", root);
    if (tl_path_is_folder(anemoi))
        return root;

    if (named)
        fail_msg("TL_TEST_DATA is '%s', which %s; name the reference data", named,
                 tl_path_is_folder(named) ? "has no folder anemoi" : "is no folder");
    return NULL;
}

int open_context(void **state)
{
    (void)state;
    reference_folder(); /* A wrong TL_TEST_DATA fails every test, also those that read no data. */
    /* This is no address, so no test can reach AWS. */
    setenv("AWS_ENDPOINT_URL_S3", "none", true);
    context = (tl_ctx){0};
    folder[0] = '\0';
    return 0;
}

int close_context(void **state)
{
    (void)state;
    tl_ctx_close(ctx);
    if (*folder)
        tl_remove_tree(folder);
    assert_ok();
    assert_int_equal(ts_live_tensors(), 0);
    return 0;
}

void assert_ok(void)
{
    if (!tl_ok(ctx))
        fail_msg("%s", ctx->message);
}

void assert_error(const char *text)
{
    if (tl_ok(ctx) || !strstr(ctx->message, text))
        fail_msg("expected an error with '%s', and got '%s'", text, tl_ok(ctx) ? "none" : ctx->message);
    tl_recover(ctx);
}

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

const char *device_name(void)
{
    return setting("TL_TEST_DEVICE", "cpu");
}

tl_placement test_placement(void)
{
    return tl_device_place(ctx, (tl_device_request){device_name(), .precision = "fp32"});
}

tl_placement gpu_or_emulator(ts_dtype products)
{
    extern const tl_kernels emulated_kernels;
    tl_placement on = test_placement();
    return (tl_placement){on.device, products, on.threads,
                          .kernels = on.device == TS_CUDA ? on.kernels : &emulated_kernels};
}

const char *shared(const char *path)
{
    const char *root = reference_folder();
    if (!root)
        skip();

    const char *found = tl_format(ctx, "%s/%s", root, path);
    if (!tl_path_exists(found))
        fail_msg("the reference data lacks %s", found);
    return found;
}

const char *temporary(const char *name)
{
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/tlkit-test-XXXXXX", setting("TMPDIR", "/tmp"));
        assert_non_null(mkdtemp(folder));
    }
    return tl_format(ctx, "%s/%s", folder, name);
}

static array parse_npy(const char *bytes, size_t size)
{
    enum { HEADER_LENGTH_AT = 8, HEADER_AT = 10 };
    size_t header_length = (unsigned char)bytes[HEADER_LENGTH_AT];
    const char *header = tl_format(ctx, "%.*s", (int)header_length, bytes + HEADER_AT);
    assert_non_null(strstr(header, "'fortran_order': False"));

    static const char *const types[] = {
        [TL_U8] = "|b1", [TL_I32] = "<i4", [TL_I64] = "<i8", [TL_F32] = "<f4", [TL_F64] = "<f8"};
    tl_dtype type = TL_U8;
    while (type < TL_F64 && !(types[type] && strstr(header, types[type])))
        type++;

    size_t start = HEADER_AT + header_length;
    array result = {.count = (size - start) / tl_dtype_size(type)};
    result.values = TL_NEW(ctx, double, result.count);
    for (size_t i = 0; i < result.count; i++)
        result.values[i] = tl_dtype_read(bytes + start, type, i);
    return result;
}

array read_npz(const char *path, const char *name)
{
    zip_t *zip = zip_open(path, ZIP_RDONLY, NULL);
    assert_non_null(zip);

    zip_stat_t status;
    array result = {0};
    if (zip_stat(zip, tl_format(ctx, "%s.npy", name), 0, &status) == 0) {
        char *bytes = TL_NEW(ctx, char, status.size + 1);
        zip_file_t *entry = zip_fopen_index(zip, status.index, 0);
        if (!entry)
            abort();
        assert_int_equal(zip_fread(entry, bytes, status.size), status.size);
        zip_fclose(entry);
        result = parse_npy(bytes, status.size);
    }
    zip_discard(zip);
    return result;
}

/* NaN counts as infinite. */
static double worse(double so_far, double difference)
{
    return isnan(difference) ? INFINITY : fmax(so_far, fabs(difference));
}

double largest_difference(const float *found, const double *expected, size_t count)
{
    assert_ok();
    assert_true(count > 0);
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = worse(largest, found[i] - expected[i]);
    return largest;
}

double largest_size(array values)
{
    double largest = 0;
    for (size_t i = 0; i < values.count; i++)
        largest = worse(largest, values.values[i]);
    return largest;
}

double relative_error(tl_tensor found, tl_tensor expected, double floor)
{
    const float *a = tl_read(ctx, found), *b = tl_read(ctx, expected);
    int64_t count = tl_info(ctx, expected).count;
    assert_ok();
    assert_int_equal(tl_info(ctx, found).count, count);
    double difference = 0, size = floor;
    for (int64_t i = 0; i < count; i++) {
        difference = worse(difference, a[i] - b[i]);
        size = fmax(size, fabsf(b[i]));
    }
    return difference / size;
}

tl_tensor random_leaf(tl_random *random, ts_device device, tl_shape shape, double size)
{
    size_t count = 1;
    for (int d = 0; d < shape.rank; d++)
        count *= (size_t)shape.sizes[d];
    float *values = TL_NEW(ctx, float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)tl_random_uniform(random, -size, size);
    tl_tensor leaf = tl_from_floats(ctx, values, device, shape);
    tl_require_gradient(ctx, leaf, true);
    return leaf;
}

tl_job *open_job(tl_purpose purpose, const char *checkpoint, const char *settings)
{
    const char *words[32];
    size_t count = 0;
    char *text = tl_format(ctx, "device=%s %s", device_name(), settings), *rest;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    tl_job *job = tl_job_new(ctx, purpose, checkpoint ? tl_checkpoint_open(ctx, checkpoint) : NULL,
                             tl_command_line_settings(ctx, words, count), 0);
    assert_ok();
    return job;
}
