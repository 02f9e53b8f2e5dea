#include "kernels/workspace.h"

#include "base/memory.h"
#include "base/ops.h"
#include "base/random.h"
#include "base/threads.h"

static void check_gpu(tl_ctx *ctx, tl_placement on)
{
    const char *error = on.kernels->transfers->error();
    tl_check(ctx, !error, "%s: %s", on.kernels->name, error);
}

void *tl_reserve(tl_ctx *ctx, tl_placement on, int64_t bytes)
{
    return on.device == TS_CPU ? tl_memory_map(ctx, bytes)
                               : tl_info(ctx, tl_empty(ctx, TS_BYTE, on.device, TL_SHAPE(bytes))).data;
}

void *tl_pin(tl_ctx *ctx, tl_placement on, int64_t bytes)
{
    if (!tl_ok(ctx))
        return NULL;
    void *memory = tl_own(ctx, on.kernels->transfers->pin(bytes), on.kernels->transfers->unpin);
    check_gpu(ctx, on);
    return memory;
}

void *tl_upload(tl_ctx *ctx, tl_placement on, const void *values, int64_t bytes)
{
    if (on.device == TS_CPU || bytes == 0)
        return (void *)values;
    tl_tensor host = tl_borrow(ctx, (void *)values, TS_BYTE, TS_CPU, 1, bytes, bytes);
    return tl_info(ctx, tl_convert(ctx, host, TS_BYTE, on.device)).data;
}

void tl_transfer_bytes(tl_workspace *w, void *to, const void *from, int64_t bytes)
{
    tl_charge(w, (tl_cost){TL_COST_COPIES, .host_bytes = (double)bytes});
    if (!tl_live(w))
        return;
    w->on.kernels->transfers->copy(to, from, bytes);
    check_gpu(w->ctx, w->on);
}

void tl_workspace_begin(tl_workspace *w)
{
    w->size = w->peak.kept + w->peak.scratch;
    w->used = (tl_mark){0};
    w->block = tl_reserve(w->ctx, w->on, w->size);
    w->host = w->host_size > 0 ? tl_pin(w->ctx, w->on, w->host_size) : NULL;
}

tl_matrix tl_take(tl_workspace *w, int64_t rows, int64_t columns, ts_dtype type, bool kept)
{
    int64_t bytes = tl_round_up(rows * columns * tl_type_size(type), TL_ALIGNMENT);
    if (kept)
        w->used.kept += bytes;
    else
        w->used.scratch += bytes;
    int64_t in_use = w->used.kept + w->used.scratch;
    if (in_use > w->peak.kept + w->peak.scratch)
        w->peak = w->used;

    tl_matrix m = {.rows = rows, .columns = columns, .stride = columns, .type = type};
    if (w->block && tl_require(w->ctx, in_use <= w->size, "a step needs more memory than its plan has"))
        m.data = w->block + (kept ? w->used.kept - bytes : w->size - w->used.scratch);
    return m;
}

tl_matrix tl_scratch(tl_workspace *w, int64_t rows, int64_t columns)
{
    return tl_take(w, rows, columns, TS_FLOAT32, false);
}

tl_tensor tl_view(const tl_workspace *w, tl_matrix m)
{
    return tl_borrow(w->ctx, m.data, m.type, w->on.device, m.rows, m.columns, m.stride);
}

tl_tensor tl_take_tensor(tl_workspace *w, tl_shape shape)
{
    tl_ctx *ctx = w->ctx;
    tl_matrix m =
        tl_take(w, shape.rank > 1 ? shape.sizes[0] : 1, shape.sizes[shape.rank - 1], TS_FLOAT32, true);
    return tl_live(w) ? TL_OP("zero_", TL_T(tl_reshape(ctx, tl_view(w, m), shape))) : (tl_tensor){0};
}

tl_matrix tl_matrix_of(tl_ctx *ctx, tl_tensor tensor)
{
    if (!tl_defined(tensor))
        return TL_NO_MATRIX;
    ts_info info = tl_info(ctx, tensor);
    if (!tl_require(ctx, info.dtype == TS_FLOAT32 && info.contiguous && info.rank > 0,
                    "expected a contiguous float32 tensor"))
        return TL_NO_MATRIX;
    return tl_float_matrix(info.data, info.rank > 1 ? info.shape[0] : 1, info.shape[info.rank - 1]);
}

void tl_workspace_note_product(tl_workspace *w, int64_t rows, int64_t depth, int64_t columns, int form)
{
    if (!w->on.compiles_products)
        return;
    tl_random hash = tl_random_stream((uint64_t)(rows << 32 | depth), (uint64_t)(columns << 8 | form));
    size_t bit = tl_random_index(&hash, TL_SHAPE_BITS);
    w->shapes[bit / 8] |= (uint8_t)(1 << bit % 8);
}

/* oneDNN keeps the code of up to 1024 shapes. The size of each was measured on a Zen 5, with libtorch 2.14.
 */
int64_t tl_workspace_library_bytes(const tl_workspace *w)
{
    enum { KEPT_SHAPES = 1024, SHAPE_BYTES = 700 << 10 };
    int64_t shapes = 0;
    for (size_t i = 0; i < sizeof w->shapes; i++)
        shapes += __builtin_popcount(w->shapes[i]);
    return w->library + TL_MIN(shapes, KEPT_SHAPES) * SHAPE_BYTES;
}

int tl_group_for(int64_t columns)
{
    int group = 1;
    while (group < TL_WARP && (int64_t)group * TL_LANES < columns)
        group *= 2;
    return group;
}

double tl_row_instructions(int64_t rows, int64_t columns, double of_thread, double of_run)
{
    int64_t group = tl_group_for(columns);
    return (double)(rows * group) * (of_thread + (double)tl_divide_up(columns, group * TL_LANES) * of_run);
}

void tl_charge(tl_workspace *w, tl_cost cost)
{
    if (!w->block && tl_like_gpu(w->on) && cost.bytes + cost.host_bytes > 0)
        tl_bill_add(&w->bill, cost);
}

void tl_launch(tl_workspace *w, tl_kernel *kernel, void *job, int64_t items, int64_t columns)
{
    if (!tl_live(w) || items == 0)
        return;
    if (tl_like_gpu(w->on)) {
        kernel(job, 0, items);
        check_gpu(w->ctx, w->on);
    } else {
        tl_parallel_for(w->ctx, items, tl_divide_up(1 << 14, TL_MAX(columns, 1)), kernel, job);
    }
}
