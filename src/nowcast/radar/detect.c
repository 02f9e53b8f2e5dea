#include "nowcast/radar/detect.h"

#include "base/file.h"
#include "catalog/files.h"
#include "formats/netcdf_lock.h"
#include "nowcast/radar/reader.h"

/* A search gives up after this many files that are no data, or after 8 other data files. */
enum { PATIENCE = 256, COST_OF_DATA = 32 };

typedef struct {
    int patience;
    bool found;
} search;

static tl_file_content probe(tl_ctx *ctx, const char *path, search *s)
{
    tl_netcdf_lock();
    tl_file_content content = tl_radar_reader_probe(ctx, path);
    tl_netcdf_unlock();
    s->patience -= content == TL_SOME_DATA ? COST_OF_DATA : 1;
    return content;
}

static bool look_for_radar_format(tl_ctx *ctx, const char *path, void *payload)
{
    search *s = payload;
    s->found = probe(ctx, path, s) == TL_ONLY_RADAR;
    return !s->found && s->patience > 0;
}

/* The first composite decides. */
static bool look_for_places(tl_ctx *ctx, const char *path, void *payload)
{
    search *s = payload;
    if (probe(ctx, path, s) == TL_NO_DATA)
        return s->patience > 0;

    tl_netcdf_lock();
    const tl_composite *c = tl_radar_reader_open(ctx, path, &(tl_radar_options){0}, TL_NOWCASTS_TOO);
    tl_netcdf_unlock();
    if (!c || c->foreign)
        return s->patience > 0;

    s->found = !c->read_places && !tl_composite_is_projected(c);
    return false;
}

static bool run_search(const char *path, tl_file_visitor *look)
{
    tl_ctx quiet = {0};
    search s = {.patience = PATIENCE};
    tl_files_walk(&quiet, path, look, &s);
    tl_ctx_close(&quiet);
    return s.found;
}

bool tl_radar_detect_format(tl_ctx *ctx, const char *path)
{
    return tl_ok(ctx) && run_search(path, look_for_radar_format);
}

bool tl_radar_detect_unplaced(const char *path)
{
    return run_search(path, look_for_places);
}
