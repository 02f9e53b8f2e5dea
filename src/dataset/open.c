#include "dataset/open.h"

#include "dataset/anemoi_store.h"
#include "dataset/description.h"
#include "dataset/from_files.h"

/* The first kind that recognises a path opens it. */
static const struct {
    bool (*recognises)(tl_ctx *ctx, const char *path);
    tl_dataset *(*open)(tl_ctx *ctx, const char *path);
} kinds[] = {
    {tl_description_recognises, tl_description_open},
    {tl_anemoi_store_recognises, tl_anemoi_store_open},
};

tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *path)
{
    for (size_t k = 0; k < TL_COUNT(kinds); k++)
        if (kinds[k].recognises(ctx, path))
            return kinds[k].open(ctx, path);

    /* Any other path is taken for weather files, whose index says what is wrong with it. */
    return tl_from_files_open(ctx, path);
}
