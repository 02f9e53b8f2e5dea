#include "train/task.h"

#include "parallel/comm.h"

#include <zlib.h>

static const json_t *record_of(const tl_training *t, size_t domain)
{
    return json_array_get(tl_json_at(t->description, "samples"), domain);
}

bool tl_may_sample(const tl_training *t, size_t domain, int64_t time)
{
    return (double)time >= tl_json_number(record_of(t, domain), "first", -INFINITY) &&
           (double)time <= tl_json_number(record_of(t, domain), "last", INFINITY);
}

void tl_record_samples(tl_ctx *ctx, tl_training *t, size_t domain, const int64_t *times, size_t count)
{
    const json_t *before = record_of(t, domain);
    if (!tl_require(ctx, count > 0 && (double)count == tl_json_number(before, "count", (double)count),
                    "the data now gives %zu samples where the run had %d, so it cannot continue exactly; "
                    "restore the data, or use tl-fork",
                    count, tl_json_int(before, "count", 0)))
        return;
    double checksum = (double)crc32_z(0, (const Bytef *)times, count * sizeof *times);
    if (!tl_require(
            ctx, checksum == tl_json_number(before, "checksum", checksum),
            "the data now gives samples at other dates than the run had, so it cannot continue exactly; "
            "restore the data, or use tl-fork"))
        return;
    tl_comm_compare(ctx, times, count * sizeof *times, "samples");
    t->samples[domain] = count;
    json_array_set_new(tl_json_at(t->description, "samples"), domain,
                       json_pack("{sI sI sI sI}", "first", (json_int_t)times[0], "last",
                                 (json_int_t)times[count - 1], "count", (json_int_t)count, "checksum",
                                 (json_int_t)checksum));
}
