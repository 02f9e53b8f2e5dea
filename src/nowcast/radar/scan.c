#include "nowcast/radar/scan.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "catalog/files.h"
#include "formats/netcdf_lock.h"
#include "geo/sphere.h"
#include "nowcast/radar/reader.h"
#include "nowcast/radar/sevir_catalog.h"
#include "remote/object.h"

enum { MAX_FILES = 1 << 22, MAX_CATALOGUE_BYTES = 1 << 28, DAY = 86400, NOTE_SECONDS = 20 };

/* 1900-01-01. No radar is that old, so nobody takes these times for real ones. */
static const int64_t undated_start = -2208988800;

static const char *const advice = "keep them in different folders, or choose one kind with a pattern";

/* The north-western pixel, which tells one grid from another of its size. What is not known is NaN. */
typedef struct {
    tl_lat_lon place;
    tl_xy point; /* in metres */
} corner;

typedef struct {
    tl_radar_files *files;
    const char *named;    /* the path that was given */
    corner corner;        /* of the first file */
    int64_t period;       /* of the first sum that gives one */
    tl_ctx catalogue_ctx; /* owns the catalogue */
    tl_sevir_catalog catalogue;
    int64_t n_undated; /* SEVIR's events that had no catalogue */
    double noted;      /* the clock at the last note of progress */
} scanner;

static corner corner_of(const tl_composite *c)
{
    corner found = {.place = c->corner, .point = {NAN, NAN}};
    if (!c->x)
        return found;

    tl_xy point = {c->x[0], c->y[0]};
    if (!c->angular)
        found.point = point;
    if (tl_composite_is_projected(c))
        found.place = tl_projection_inverse(c->projection, point);
    return found;
}

/* By their places, or else on their maps. NaN if neither is known. */
static double apart_km(corner a, corner b)
{
    double km = TL_EARTH_KM * tl_chord(tl_unit(TL_RADIANS(a.place.latitude), TL_RADIANS(a.place.longitude)),
                                       tl_unit(TL_RADIANS(b.place.latitude), TL_RADIANS(b.place.longitude)));
    return isnan(km) ? hypot(a.point.x - b.point.x, a.point.y - b.point.y) / 1000 : km;
}

static void remember_first(tl_ctx *ctx, scanner *s, const tl_composite *c)
{
    tl_ctx *own = &s->files->own;
    s->corner = corner_of(c);
    s->files->first = (tl_composite){.path = tl_format(own, "%s", c->path),
                                     .format = c->format,
                                     .variable = tl_format(own, "%s", c->variable),
                                     .units = tl_format(own, "%s", c->units),
                                     .echo = c->echo,
                                     .measure = c->measure,
                                     .zr_a = c->zr_a,
                                     .zr_b = c->zr_b,
                                     .rows = c->rows,
                                     .columns = c->columns,
                                     .pixel_km = c->pixel_km,
                                     .event_frames = c->event_frames,
                                     .kept_bytes = c->kept_bytes};

    const tl_radar_options *options = &s->files->options;
    tl_check(ctx, c->echo == TL_RAIN_RATE || !options->stored_units || options->units_are_inherited,
             "%s has %s, whose units are fixed; leave %s out", c->path, tl_echoes[c->echo].name,
             tl_radar_options_name(ctx, options, "stored_units"));
    if (c->mapping.refusal && !c->read_places)
        tl_note(ctx, "the pixels of %s have no places: %s", c->path, c->mapping.refusal);
}

/* Sizes and places that a file does not give are NaN, and pass. */
static void check_grid(tl_ctx *ctx, const scanner *s, const tl_composite *c)
{
    const tl_composite *first = &s->files->first;
    tl_check(ctx, c->rows == first->rows && c->columns == first->columns,
             "%s has %d by %d pixels, but %s has %d by %d; %s", first->path, first->rows, first->columns,
             c->path, c->rows, c->columns, advice);

    bool other_size = fabs(c->pixel_km / first->pixel_km - 1) > 0.01;
    tl_check(ctx, !other_size, "%s has pixels of %g km, but %s of %g km; %s", first->path, first->pixel_km,
             c->path, c->pixel_km, advice);

    double km = apart_km(s->corner, corner_of(c));
    bool shifted = km > fmax(first->pixel_km / 4, 0.01);
    tl_check(ctx, !shifted, "the grids of %s and %s lie %.3g km apart; %s", first->path, c->path, km, advice);
}

/* The periods of sums may differ by less than a factor of 1.5. */
static void check_periods(tl_ctx *ctx, scanner *s, const tl_composite *c)
{
    for (size_t f = 0; f < c->n_frames; f++) {
        int64_t period = c->periods[f];
        if (s->period == 0)
            s->period = period;
        tl_check(ctx, period == 0 || (2 * period < 3 * s->period && 2 * s->period < 3 * period),
                 "%s has a sum over %s, and earlier frames one over %s; %s", c->path,
                 tl_duration_label((double)period).text, tl_duration_label((double)s->period).text, advice);
    }
}

static void check_like_first(tl_ctx *ctx, scanner *s, const tl_composite *c)
{
    const tl_composite *first = &s->files->first;
    tl_check(ctx, c->echo == first->echo && c->measure == first->measure,
             "%s has %s in %s, but %s has %s in %s; set %s, %s", first->path, first->variable, first->units,
             c->path, c->variable, c->units, tl_radar_options_name(ctx, &s->files->options, "variable"),
             advice);
    check_grid(ctx, s, c);
    tl_check(ctx, c->event_frames == first->event_frames, "%s has events of %zu frames, but %s of %zu; %s",
             first->path, first->event_frames, c->path, c->event_frames, advice);
    if (c->measure == TL_AMOUNT)
        check_periods(ctx, s, c);
}

/* Some of the frames of a file. */
typedef struct {
    size_t first, count;
    int64_t start;  /* from which their times count */
    const char *id; /* of SEVIR's event, or NULL */
} frame_range;

/* The composite will be the next of the paths. */
static void add_frames(tl_radar_files *files, const tl_composite *c, frame_range range)
{
    files->frames =
        tl_grow(files->frames, &files->frame_capacity, files->n_frames + range.count, sizeof(tl_frame));
    for (size_t f = range.first; f < range.first + range.count; f++)
        files->frames[files->n_frames++] = (tl_frame){.time = range.start + c->times[f],
                                                      .file = (uint32_t)files->n_paths,
                                                      .index = (uint32_t)f,
                                                      .period = (int32_t)TL_MIN(c->periods[f], INT32_MAX),
                                                      .energy = c->energy ? c->energy[f] : 0,
                                                      .id = range.id};
}

/* Reads the catalogue of one of SEVIR's files, unless it is the last one's. Returns false if
 * there is none. */
static bool load_catalogue(tl_ctx *ctx, scanner *s, const char *file)
{
    const char *path = tl_sevir_catalog_find(ctx, tl_path_absolute(ctx, NULL, file));
    if (!path)
        return false;
    if (s->catalogue.path && tl_equal(path, s->catalogue.path))
        return true;

    tl_ctx_close(&s->catalogue_ctx);
    size_t size;
    char *text = tl_file_read(ctx, tl_object_local(ctx, path), MAX_CATALOGUE_BYTES, &size);
    s->catalogue = text ? tl_sevir_catalog_parse(&s->catalogue_ctx, path, text) : (tl_sevir_catalog){0};
    tl_check(ctx, tl_ok(&s->catalogue_ctx), "%s", s->catalogue_ctx.message);
    s->files->catalogue = tl_format(&s->files->own, "%s", path);
    return true;
}

/* Of SEVIR. Without a catalogue, each event gets a day of its own. */
static void add_events(tl_ctx *ctx, scanner *s, const tl_composite *c)
{
    tl_radar_files *files = s->files;
    bool has_catalogue = load_catalogue(ctx, s, c->path);
    size_t before = files->n_frames;
    for (size_t row = 0; tl_ok(ctx) && row < c->n_frames / c->event_frames; row++) {
        frame_range event = {.first = row * c->event_frames, .count = c->event_frames};
        const char *id = c->ids && *c->ids[row] ? c->ids[row] : NULL;
        if (has_catalogue) {
            id = tl_sevir_catalog_event(ctx, &s->catalogue, c->path, row, id, &event.start);
        } else {
            event.start = undated_start + DAY * s->n_undated;
            s->n_undated++;
            id = id ? id : tl_format(ctx, "%s", tl_date_label(event.start).text);
        }

        if (id) {
            event.id = tl_format(&files->own, "%s", id);
            add_frames(files, c, event);
        } else {
            files->n_unlisted++;
        }
    }
    tl_check(ctx, files->n_frames > before,
             "%s lists no event of %s; give the file the name that it has there, or move the catalogue away",
             s->catalogue.path, c->path);
}

static void add_composite(tl_ctx *ctx, scanner *s, const tl_composite *c)
{
    tl_radar_files *files = s->files;
    if (files->n_paths == 0)
        remember_first(ctx, s, c);
    check_like_first(ctx, s, c);
    if (!tl_require(ctx, files->n_paths < MAX_FILES && files->n_frames + c->n_frames <= TL_MAX_FRAMES,
                    "there are over %d files or %d frames; choose fewer with a pattern", MAX_FILES,
                    TL_MAX_FRAMES))
        return;

    if (c->event_frames)
        add_events(ctx, s, c);
    else
        add_frames(files, c, (frame_range){.count = c->n_frames});

    files->paths = tl_grow(files->paths, &files->path_capacity, files->n_paths + 1, sizeof *files->paths);
    files->paths[files->n_paths++] = tl_format(&files->own, "%s", tl_path_absolute(ctx, NULL, c->path));
}

/* A file that is no data at all has an empty reason, and is not counted. */
static void pass_over(tl_radar_files *files, const char *path, const char *reason)
{
    if (!*reason)
        return;
    if (files->n_passed_over == 0)
        files->passed_over = tl_format(&files->own, "%s: %s", path, reason);
    files->n_passed_over++;
}

static bool add_file(tl_ctx *ctx, const char *path, void *payload)
{
    scanner *s = payload;
    tl_composite_sources sources = tl_equal(path, s->named) ? TL_NOWCASTS_TOO : TL_OBSERVATIONS_ONLY;
    tl_netcdf_lock();
    const tl_composite *c = tl_radar_reader_open(ctx, path, &s->files->options, sources);
    tl_netcdf_unlock();
    if (!c)
        return false;

    if (c->foreign)
        pass_over(s->files, path, c->foreign);
    else if (c->n_frames == 0)
        pass_over(s->files, path, "it has no frames");
    else
        add_composite(ctx, s, c);

    if (tl_clock() > s->noted + NOTE_SECONDS) {
        tl_note(ctx, "listed the frames of %zu files", s->files->n_paths);
        s->noted = tl_clock();
    }
    return true;
}

void tl_radar_scan(tl_ctx *ctx, tl_radar_files *files, const char *path)
{
    scanner s = {.files = files, .named = path, .noted = tl_clock()};
    tl_files_walk(ctx, path, add_file, &s);
    tl_ctx_close(&s.catalogue_ctx);

    tl_check(ctx, files->n_frames > 0 || !files->passed_over, "%s", files->passed_over);
    tl_check(ctx, files->n_frames > 0,
             "%s has no radar composite in netCDF, HDF5, Zarr or GRIB; check the path", path);

    if (files->passed_over)
        tl_note(ctx, "passed over %zu of the files in %s, such as %s", files->n_passed_over, path,
                files->passed_over);
    if (files->n_unlisted)
        tl_note(ctx, "left out %zu events that %s does not list", files->n_unlisted, files->catalogue);
    if (s.n_undated)
        tl_note(ctx, "found no CATALOG.csv beside or above %s, so its events get a day each from 1900-01-01",
                path);
}

void tl_radar_scan_files(tl_ctx *ctx, tl_radar_files *files, const char *const *paths, size_t count)
{
    scanner s = {.files = files, .named = "", .noted = tl_clock()};
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        add_file(ctx, paths[i], &s);
        tl_check(ctx, !files->passed_over, "%s", files->passed_over);

        tl_scope_close(ctx, scope);
    }
    tl_ctx_close(&s.catalogue_ctx);
}
