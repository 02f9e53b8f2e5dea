/* support.h: what the unit tests share. They run from the root of the checkout. */
#pragma once
#include "base/ops.h"
#include "base/random.h"
#include "base/text.h"
#include "job/job.h"
#include "kernels/device.h"

#include <cmocka.h>

/* Fresh for each test. A test fails if it ends with an error in it, or leaves a tensor alive. */
extern tl_ctx *ctx;
int open_context(void **state);
int close_context(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_context, close_context)

void assert_ok(void);
/* Expects an error that contains the text, and clears it. */
void assert_error(const char *text);

/* TL_TEST_DEVICE, or "cpu". */
const char *device_name(void);
tl_placement test_placement(void);
/* The GPU if that is the tests' device. Otherwise the CPU, with the GPU's kernels run by the emulator. */
tl_placement gpu_or_emulator(ts_dtype products);
/* A path in the reference data, which TL_TEST_DATA names, or else ../shared. Skips the test if TL_TEST_DATA
 * is not set and there is no such data. Fails it if the data lacks the path. */
const char *shared(const char *path);
/* A path in a folder that is removed after the test. */
const char *temporary(const char *name);

typedef struct {
    double *values;
    size_t count;
} array;

/* count is 0 if the .npz file has no such array. */
array read_npz(const char *path, const char *name);
double largest_difference(const float *found, const double *expected, size_t count);
double largest_size(array values);
/* The largest difference, over the largest expected size or over `floor` if that is larger. */
double relative_error(tl_tensor found, tl_tensor expected, double floor);
/* Uniform in +-size, and wanting a gradient. */
tl_tensor random_leaf(tl_random *random, ts_device device, tl_shape shape, double size);

/* `settings` are separated by spaces. `checkpoint` may be NULL. The model is not placed yet. */
tl_job *open_job(tl_purpose purpose, const char *checkpoint, const char *settings);
