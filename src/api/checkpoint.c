/* The public API's checkpoints. */
#include "api/call.h"
#include "api/info.h"

#include <stdlib.h>

struct tlkit_checkpoint {
    tl_ctx ctx;
    const tlkit_model_info *info;
};

tlkit_status tlkit_checkpoint_open(const char *path, tlkit_checkpoint **checkpoint)
{
    if (!checkpoint)
        return TL_REFUSE_NULL(checkpoint);
    *checkpoint = NULL;
    if (!path)
        return TL_REFUSE_NULL(path);

    tlkit_checkpoint *handle = tl_calloc(1, sizeof *handle);
    tl_ctx *ctx = &handle->ctx;
    const tl_checkpoint *file = tl_checkpoint_open(ctx, path);
    if (file)
        handle->info = tl_info_of_checkpoint(ctx, file);

    tlkit_status status = tl_call_finish(ctx);
    if (status == TLKIT_OK)
        *checkpoint = handle;
    else
        tlkit_checkpoint_close(handle);
    return status;
}

const tlkit_model_info *tlkit_checkpoint_get_info(const tlkit_checkpoint *checkpoint)
{
    if (!checkpoint)
        TL_REFUSE_NULL(checkpoint);
    return checkpoint ? checkpoint->info : NULL;
}

void tlkit_checkpoint_close(tlkit_checkpoint *checkpoint)
{
    if (checkpoint)
        tl_ctx_close(&checkpoint->ctx);
    free(checkpoint);
}
