/* loader.h: samples, read ahead on a thread. */
#pragma once
#include "base/tensor.h"
#include "data/source.h"

/* Draws first to end - 1 of an endless sequence that passes through all samples again and again. */
typedef struct {
    tl_samples samples;
    int64_t first, end;
    bool shuffled; /* anew in each pass, by the seed alone */
    uint64_t seed;
} tl_draws;

typedef struct tl_loader tl_loader;

tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws);
/* The next `count` samples as [state, sample * point, variable]. `time` receives that of the last. */
tl_tensor tl_loader_next(tl_ctx *ctx, tl_loader *loader, int count, ts_device device, int64_t *time);
