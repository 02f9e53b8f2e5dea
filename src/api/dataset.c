/* The public API's datasets. */
#include "api/call.h"
#include "api/info.h"
#include "dataset/open.h"

#include <stdlib.h>

struct tlkit_dataset {
    tl_ctx ctx;
    const tl_dataset *dataset;
    const tlkit_dataset_info *info;
    char *scratch; /* kept between reads, since fresh memory is slow to touch */
};

tlkit_status tlkit_dataset_open(const char *path, tlkit_dataset **dataset)
{
    if (!dataset)
        return TL_REFUSE_NULL(dataset);
    *dataset = NULL;
    if (!path)
        return TL_REFUSE_NULL(path);

    tlkit_dataset *handle = tl_calloc(1, sizeof *handle);
    tl_ctx *ctx = &handle->ctx;
    handle->dataset = tl_dataset_open(ctx, path);
    if (tl_require(ctx, !handle->dataset->described,
                   "%s only describes a dataset, for tl-plan; give the dataset itself", path)) {
        handle->info = tl_info_of_dataset(ctx, handle->dataset);
        handle->scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(handle->dataset));
    }

    tlkit_status status = tl_call_finish(ctx);
    if (status == TLKIT_OK)
        *dataset = handle;
    else
        tlkit_dataset_close(handle);
    return status;
}

const tlkit_dataset_info *tlkit_dataset_get_info(const tlkit_dataset *dataset)
{
    if (!dataset)
        TL_REFUSE_NULL(dataset);
    return dataset ? dataset->info : NULL;
}

static void read_date(tl_ctx *ctx, const tlkit_dataset *handle, int64_t time, size_t member, float *values)
{
    const tl_dataset *dataset = handle->dataset;
    ptrdiff_t date = tl_dataset_date(dataset, time);
    if (!tl_require(ctx, date >= 0, "there is no data for %s (%s); choose another date",
                    tl_date_label(time).text, tl_dataset_dates_text(ctx, dataset)))
        return;

    tl_dataset_read_member(ctx, dataset, (size_t)date, member, values, handle->scratch);
}

tlkit_status tlkit_dataset_read(tlkit_dataset *dataset, int64_t time, size_t member, float *values,
                                size_t count)
{
    if (!dataset)
        return TL_REFUSE_NULL(dataset);
    if (!values)
        return TL_REFUSE_NULL(values);
    const tl_dataset *own = dataset->dataset;
    if (member >= own->n_members)
        return tl_call_refuse("member is %zu, but the dataset's members are 0 to %zu", member,
                              own->n_members - 1);

    tl_ctx *ctx = &dataset->ctx;
    tl_scope scope = tl_scope_open(ctx);
    tl_call_require_count(ctx, count, own->n_fields * own->n_points, "[variable][point]");
    if (tl_call_require_time(ctx, time))
        read_date(ctx, dataset, time, member, values);
    tl_scope_close(ctx, scope);
    return tl_call_finish(ctx);
}

void tlkit_dataset_close(tlkit_dataset *dataset)
{
    if (dataset)
        tl_ctx_close(&dataset->ctx);
    free(dataset);
}
