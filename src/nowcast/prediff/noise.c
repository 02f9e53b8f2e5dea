#include "nowcast/prediff/noise.h"

#include "base/random.h"
#include "kernels/noise.h"

tl_tensor tl_keyed_normal(tl_ctx *ctx, tl_placement on, const uint64_t *keys, uint64_t stream, tl_shape shape)
{
    tl_tensor values = tl_empty(ctx, TS_FLOAT32, on.device, shape);
    ts_info info = tl_info(ctx, values);
    tl_workspace work = {.ctx = ctx, .on = on, .block = info.data};
    for (int64_t i = 0; info.count > 0 && i < info.shape[0]; i++) {
        int64_t each = info.count / info.shape[0];
        tl_noise(&work, (tl_noise_job){.key = tl_random_stream(keys[i], stream).state,
                                       .deviation = 1,
                                       .out = tl_float_matrix((float *)info.data + i * each, each, 1)});
    }
    return values;
}
