/* Listing the frames of radar files, which must be of one grid and one quantity. Declared in files.h. */
#include "base/file.h"
#include "base/text.h"
#include "formats/netcdf_lock.h"
#include "geo/sphere.h"
#include "nowcast/radar/files.h"
#include "nowcast/radar/map.h"
#include "nowcast/radar/sevir_catalog.h"

enum { MAX_FILES = 1 << 22, MAX_CATALOGUE = 1 << 28, DAY = 86400, NOTE_SECONDS = 20 };
/* 1900-01-01. No radar is that old, so nobody takes these times for real ones. */
static const int64_t undated_start = -2208988800;

/* What tells one grid from another of its size. */
typedef struct {
    double latitude, longitude, x, y;
} anchor;

typedef struct {
    tl_radar_files *files;
    const char *named; /* the path that was given */
    anchor anchor;
    int64_t period;
    tl_ctx listing; /* owns the catalogue */
    tl_sevir_catalog catalogue;
    int64_t n_undated;
    double noted;
} scan;

static anchor anchor_of(const tl_composite *c)
{
    anchor a = {c->corner[0], c->corner[1], c->x && !c->angular ? c->x[0] : NAN,
                c->x && !c->angular ? c->y[0] : NAN};
    tl_map_projection map;
    if (c->x && tl_map_new(c->mapping, &map))
        tl_map_place(&map, c->x[0], c->y[0], &a.latitude, &a.longitude);
    return a;
}

/* NaN where that is not known. */
static double apart_km(anchor a, anchor b)
{
    double km = TL_EARTH_KM * tl_chord(tl_unit(TL_RADIANS(a.latitude), TL_RADIANS(a.longitude)),
                                       tl_unit(TL_RADIANS(b.latitude), TL_RADIANS(b.longitude)));
    return isnan(km) ? hypot(a.x - b.x, a.y - b.y) / 1000 : km;
}

static void remember_first(scan *s, const tl_composite *c)
{
    tl_ctx *own = &s->files->own;
    s->anchor = anchor_of(c);
    s->files->first = (tl_composite){tl_format(own, "%s", c->path),
                                     c->format,
                                     .variable = tl_format(own, "%s", c->variable),
                                     .units = tl_format(own, "%s", c->units),
                                     .echo = c->echo,
                                     .measure = c->measure,
                                     .zr_a = c->zr_a,
                                     .zr_b = c->zr_b,
                                     .rows = c->rows,
                                     .columns = c->columns,
                                     .pixel_km = c->pixel_km,
                                     .event_frames = c->event_frames};
}

static void compare(tl_ctx *ctx, scan *s, const tl_composite *c)
{
    const tl_composite *first = &s->files->first;
    const char *advice = "keep them in different folders, or choose one kind with a pattern";
    tl_check(ctx, c->echo == first->echo && c->measure == first->measure,
             "%s has %s in %s, but %s has %s in %s; set %s, %s", first->path, first->variable, first->units,
             c->path, c->variable, c->units, tl_radar_setting(ctx, &s->files->options, "variable"), advice);
    tl_check(ctx, c->rows == first->rows && c->columns == first->columns,
             "%s has %d by %d pixels, but %s has %d by %d; %s", first->path, first->rows, first->columns,
             c->path, c->rows, c->columns, advice);
    tl_check(ctx, !(fabs(c->pixel_km / first->pixel_km - 1) > 0.01),
             "%s has pixels of %g km, but %s of %g km; %s", first->path, first->pixel_km, c->path,
             c->pixel_km, advice);
    double km = apart_km(s->anchor, anchor_of(c));
    tl_check(ctx, !(km > fmax(first->pixel_km / 4, 0.01)), "the grids of %s and %s lie %.3g km apart; %s",
             first->path, c->path, km, advice);
    tl_check(ctx, c->event_frames == first->event_frames, "%s has events of %zu frames, but %s of %zu; %s",
             first->path, first->event_frames, c->path, c->event_frames, advice);
    for (size_t f = 0; c->measure == TL_AMOUNT && f < c->n_frames; f++) {
        int64_t period = c->periods[f];
        s->period = s->period ? s->period : period;
        tl_check(ctx, period == 0 || (2 * period < 3 * s->period && 2 * s->period < 3 * period),
                 "%s has a sum over %s, and earlier frames one over %s; %s", c->path,
                 tl_duration_label((double)period).text, tl_duration_label((double)s->period).text, advice);
    }
}

static void add_frames(tl_radar_files *files, const tl_composite *c, size_t first, size_t count,
                       int64_t start, const char *id)
{
    files->frames = tl_grow(files->frames, &files->capacities[1], files->n_frames + count, sizeof(tl_frame));
    for (size_t f = first; f < first + count; f++)
        files->frames[files->n_frames++] = (tl_frame){start + c->times[f],
                                                      (uint32_t)files->n_paths,
                                                      (uint32_t)f,
                                                      (int32_t)TL_MIN(c->periods[f], INT32_MAX),
                                                      c->energy ? c->energy[f] : 0,
                                                      id};
}

static bool find_catalogue(tl_ctx *ctx, scan *s, const char *file)
{
    const char *path = tl_sevir_catalog_find(ctx, tl_path_absolute(ctx, NULL, file));
    if (path && !(s->catalogue.path && tl_equal(path, s->catalogue.path))) {
        tl_ctx_close(&s->listing);
        char *text = tl_file_read(ctx, path, MAX_CATALOGUE, &(size_t){0});
        s->catalogue = text ? tl_sevir_catalog_parse(&s->listing, path, text) : (tl_sevir_catalog){0};
        tl_check(ctx, tl_ok(&s->listing), "%s", s->listing.message);
        s->files->catalogue = tl_format(&s->files->own, "%s", path);
    }
    return path;
}

/* Without a catalogue, each event gets a day of its own. */
static void add_events(tl_ctx *ctx, scan *s, const tl_composite *c)
{
    tl_radar_files *files = s->files;
    bool listed = find_catalogue(ctx, s, c->path);
    size_t before = files->n_frames;
    for (size_t row = 0; tl_ok(ctx) && row < c->n_frames / c->event_frames; row++) {
        const char *id = c->ids && *c->ids[row] ? c->ids[row] : NULL;
        int64_t start = listed ? 0 : undated_start + DAY * s->n_undated++;
        if (listed)
            id = tl_sevir_catalog_event(ctx, &s->catalogue, c->path, row, id, &start);
        else if (!id)
            id = tl_format(ctx, "%s", tl_date_label(start).text);
        if (id)
            add_frames(files, c, row * c->event_frames, c->event_frames, start,
                       tl_format(&files->own, "%s", id));
        files->n_unlisted += !id;
    }
    tl_check(ctx, files->n_frames > before,
             "%s lists no event of %s; give the file the name that it has there, or move the catalogue away",
             s->catalogue.path, c->path);
}

static void add_composite(tl_ctx *ctx, scan *s, const tl_composite *c)
{
    tl_radar_files *files = s->files;
    if (files->n_paths == 0)
        remember_first(s, c);
    compare(ctx, s, c);
    if (!tl_require(ctx, files->n_paths < MAX_FILES && files->n_frames + c->n_frames <= TL_MAX_FRAMES,
                    "there are over %d files or %d frames; choose fewer with a pattern", MAX_FILES,
                    TL_MAX_FRAMES))
        return;
    if (c->event_frames)
        add_events(ctx, s, c);
    else
        add_frames(files, c, 0, c->n_frames, 0, NULL);
    files->paths = tl_grow(files->paths, &files->capacities[0], files->n_paths + 1, sizeof *files->paths);
    files->paths[files->n_paths++] = tl_format(&files->own, "%s", tl_path_absolute(ctx, NULL, c->path));
}

static bool add_file(tl_ctx *ctx, const char *path, void *payload)
{
    scan *s = payload;
    tl_radar_files *files = s->files;
    tl_netcdf_lock();
    const tl_composite *c = tl_composite_open(ctx, path, &files->options, tl_equal(path, s->named));
    tl_netcdf_unlock();
    const char *foreign = !c ? "" : c->foreign ? c->foreign : c->n_frames ? NULL : "it has no frames";
    if (!foreign)
        add_composite(ctx, s, c);
    else if (*foreign && files->n_passed_over++ == 0)
        files->passed_over = tl_format(&files->own, "%s: %s", path, foreign);
    if (tl_clock() > s->noted + NOTE_SECONDS) {
        tl_note(ctx, "listed the frames of %zu files", files->n_paths);
        s->noted = tl_clock();
    }
    return true;
}

void tl_radar_scan(tl_ctx *ctx, tl_radar_files *files, const char *path)
{
    scan s = {files, path, .noted = tl_clock()};
    tl_radar_walk(ctx, path, add_file, &s);
    tl_ctx_close(&s.listing);
    tl_check(ctx, files->n_frames > 0 || !files->passed_over, "%s", files->passed_over);
    tl_check(ctx, files->n_frames > 0, "%s has no radar composite in netCDF or HDF5; check the path", path);
    if (files->passed_over)
        tl_note(ctx, "passed over %zu of the files in %s, such as %s", files->n_passed_over, path,
                files->passed_over);
    if (files->n_unlisted)
        tl_note(ctx, "left out %zu events that %s does not list", files->n_unlisted, files->catalogue);
    if (s.n_undated)
        tl_note(ctx, "found no CATALOG.csv beside or above %s, so its events get a day each from 1900-01-01",
                path);
}
