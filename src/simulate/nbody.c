/* Lengths are in pixels from the middle, and times in frames. A larger picture shows the same motion,
 * magnified. */
#include "simulate/nbody.h"

#include "base/random.h"
#include "formats/netcdf_write.h"
#include "nowcast/radar/radar.h"

#include <math.h>
#include <string.h>

enum { SUBSTEPS = 100, LEVELS = 250, FRAME_SECONDS = 600, DAY = 86400, FIRST_DAY = 946684800 };
static const double max_bytes = 64.0 * (1 << 30);

static const char *const formula = "energy = sum over bodies of (mass (vx^2 + vy^2) / 2 + wall ((x / "
                                   "reach)^6 + (y / reach)^6)) + sum over pairs of "
                                   "gravity (1 / softening - 1 / sqrt(distance^2 + softening^2)), with "
                                   "lengths in pixels and times in frames";

typedef struct {
    int count;
    double mass, gravity, softening, wall, reach, sigma, zoom;
} world;

typedef struct {
    double position[TL_MAX_BODIES][2], velocity[TL_MAX_BODIES][2];
} bodies;

/* The mass makes the energy about 1, and gravity pulls as hard in all whatever the number of bodies. */
static world world_of(tl_nbody settings)
{
    double zoom = settings.size / 32.0, share = 0.5 / settings.bodies;
    return (world){settings.bodies,
                   .mass = share / (zoom * zoom),
                   .gravity = 8 * share * zoom / TL_MAX(settings.bodies - 1, 1),
                   .softening = 3 * zoom,
                   .wall = 2 * share,
                   .reach = 12 * zoom,
                   .sigma = 1.3 * zoom,
                   .zoom = zoom};
}

/* Returns the potential energy. */
static double find_forces(const world *w, const bodies *b, double force[][2])
{
    double energy = 0;
    for (int i = 0; i < w->count; i++) {
        for (int d = 0; d < 2; d++) {
            double u = b->position[i][d] / w->reach, fifth = u * u * u * u * u;
            energy += w->wall * fifth * u;
            force[i][d] = -6 * w->wall * fifth / w->reach;
        }
        for (int j = 0; j < i; j++) {
            double apart[2] = {b->position[j][0] - b->position[i][0], b->position[j][1] - b->position[i][1]},
                   near = 1 / sqrt(apart[0] * apart[0] + apart[1] * apart[1] + w->softening * w->softening);
            energy += w->gravity * (1 / w->softening - near);
            for (int d = 0; d < 2; d++) {
                double pull = w->gravity * near * near * near * apart[d];
                force[i][d] += pull;
                force[j][d] -= pull;
            }
        }
    }
    return energy;
}

static double energy_of(const world *w, const bodies *b)
{
    double force[TL_MAX_BODIES][2], energy = find_forces(w, b, force);
    for (int i = 0; i < w->count; i++)
        energy += w->mass * (pow(b->velocity[i][0], 2) + pow(b->velocity[i][1], 2)) / 2;
    return energy;
}

static void drift(const world *w, bodies *b, double time)
{
    for (int i = 0; i < w->count; i++)
        for (int d = 0; d < 2; d++)
            b->position[i][d] += time * b->velocity[i][d];
}

/* Leapfrog, whose error in the energy does not add up. */
static void advance(const world *w, bodies *b)
{
    double force[TL_MAX_BODIES][2], step = 1.0 / SUBSTEPS;
    for (int s = 0; s < SUBSTEPS; s++) {
        drift(w, b, step / 2);
        find_forces(w, b, force);
        for (int i = 0; i < w->count; i++)
            for (int d = 0; d < 2; d++)
                b->velocity[i][d] += step * force[i][d] / w->mass;
        drift(w, b, step / 2);
    }
}

/* One speed for the whole run makes the energies of runs differ. */
static bodies launch(const world *w, tl_random random)
{
    bodies b = {0};
    double speed = w->zoom * tl_random_uniform(&random, 0.6, 2.5);
    for (int i = 0; i < w->count; i++) {
        double angle = tl_random_uniform(&random, 0, 2 * M_PI);
        for (int d = 0; d < 2; d++) {
            b.position[i][d] = w->reach * tl_random_uniform(&random, -0.85, 0.85);
            b.velocity[i][d] = speed * (d ? sin(angle) : cos(angle));
        }
    }
    return b;
}

/* bells: room for [body, 2, size]. */
static void draw(const world *w, const bodies *b, const double *axis, size_t size, double *bells,
                 unsigned char *picture)
{
    for (size_t i = 0; i < 2 * (size_t)w->count * size; i++) {
        size_t d = i / size % 2;
        double along = d ? -axis[i % size] : axis[i % size];
        bells[i] = exp(-0.5 * pow((along - b->position[i / size / 2][d]) / w->sigma, 2));
    }
    for (size_t row = 0; row < size; row++) {
        for (size_t column = 0; column < size; column++) {
            double sum = 0;
            for (size_t i = 0; i < (size_t)w->count; i++)
                sum += bells[2 * i * size + column] * bells[(2 * i + 1) * size + row];
            *picture++ = (unsigned char)lround(LEVELS * fmin(sum, 1));
        }
    }
}

typedef struct {
    tl_netcdf *file;
    int brightness, energy, position, velocity;
    double *x;
} output;

static int define(tl_ctx *ctx, const output *o, const char *name, nc_type type, int rank,
                  const int *dimensions, const char *meaning)
{
    int id = 0;
    TL_NC(o->file, nc_def_var(o->file->id, name, type, rank, dimensions, &id));
    TL_NC(o->file, nc_def_var_fill(o->file->id, id, NC_NOFILL, NULL));
    tl_netcdf_text(ctx, o->file, id, "long_name", meaning);
    tl_netcdf_text(ctx, o->file, id, "units", "1");
    return id;
}

static void put_constants(tl_ctx *ctx, const output *o, const world *w, tl_nbody settings)
{
    const struct {
        const char *name;
        double value;
    } constants[] = {{"mass", w->mass},
                     {"gravity", w->gravity},
                     {"softening", w->softening},
                     {"wall", w->wall},
                     {"reach", w->reach},
                     {"sigma", w->sigma},
                     {"frames_per_run", settings.frames},
                     {"seed", (double)settings.seed}};
    tl_netcdf_text(ctx, o->file, NC_GLOBAL, "simulation", "nbody");
    tl_netcdf_text(ctx, o->file, NC_GLOBAL, "energy_formula", formula);
    for (size_t i = 0; i < TL_COUNT(constants); i++)
        TL_NC(o->file, nc_put_att_double(o->file->id, NC_GLOBAL, constants[i].name, NC_DOUBLE, 1,
                                         &constants[i].value));
}

static output begin(tl_ctx *ctx, const char *path, tl_nbody settings)
{
    size_t size = (size_t)settings.size, frames = (size_t)settings.frames,
           count = (size_t)settings.runs * frames;
    output o = {tl_netcdf_create(ctx, path, "N-body simulation"), .x = TL_NEW(ctx, double, size)};
    double *y = TL_NEW(ctx, double, size), *times = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < size; i++)
        y[i] = -(o.x[i] = (double)i - (double)(size - 1) / 2);
    for (size_t run = 0, f = 0; f < count; run += ++f % frames == 0)
        times[f] = (double)(FIRST_DAY + run * DAY + f % frames * FRAME_SECONDS);
    int time = tl_netcdf_dimension(ctx, o.file, "time", count), picture[3] = {time}, state[3] = {time};
    picture[1] = tl_netcdf_dimension(ctx, o.file, "y", size);
    picture[2] = tl_netcdf_dimension(ctx, o.file, "x", size);
    state[1] = tl_netcdf_dimension(ctx, o.file, "body", (size_t)settings.bodies);
    state[2] = tl_netcdf_dimension(ctx, o.file, "component", 2);
    tl_netcdf_coordinate(ctx, o.file, (tl_netcdf_variable){"time", "time", TL_EPOCH, 1, &time}, times);
    tl_netcdf_coordinate(ctx, o.file,
                         (tl_netcdf_variable){"y", "projection_y_coordinate", "km", 1, picture + 1}, y);
    tl_netcdf_coordinate(ctx, o.file,
                         (tl_netcdf_variable){"x", "projection_x_coordinate", "km", 1, picture + 2}, o.x);
    o.brightness =
        define(ctx, &o, tl_echoes[TL_BRIGHTNESS].name, NC_UBYTE, 3, picture, "brightness of the bodies");
    TL_NC(o.file,
          nc_put_att_double(o.file->id, o.brightness, "scale_factor", NC_DOUBLE, 1, &(double){1.0 / LEVELS}));
    o.energy = define(ctx, &o, "energy", NC_DOUBLE, 1, &time, "total energy");
    o.position = define(ctx, &o, "position", NC_DOUBLE, 3, state, "x and y, in pixels");
    o.velocity = define(ctx, &o, "velocity", NC_DOUBLE, 3, state, "along x and y, in pixels a frame");
    return o;
}

static void write_run(tl_ctx *ctx, const output *o, const world *w, tl_nbody settings, size_t run)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t size = (size_t)settings.size, frames = (size_t)settings.frames, numbers = 2 * (size_t)w->count;
    unsigned char *pictures = TL_NEW(ctx, unsigned char, frames * size * size);
    double *bells = TL_NEW(ctx, double, numbers * size), *energy = TL_NEW(ctx, double, frames),
           *position = TL_NEW(ctx, double, frames * numbers),
           *velocity = TL_NEW(ctx, double, frames * numbers);
    bodies b = launch(w, tl_random_stream(settings.seed, run));
    for (size_t f = 0; f < frames; f++) {
        advance(w, &b);
        draw(w, &b, o->x, size, bells, pictures + f * size * size);
        energy[f] = energy_of(w, &b);
        memcpy(position + f * numbers, b.position, numbers * sizeof(double));
        memcpy(velocity + f * numbers, b.velocity, numbers * sizeof(double));
    }
    size_t start[3] = {run * frames}, picture[3] = {frames, size, size},
           state[3] = {frames, (size_t)w->count, 2};
    TL_NC(o->file, nc_put_vara_uchar(o->file->id, o->brightness, start, picture, pictures));
    TL_NC(o->file, nc_put_vara_double(o->file->id, o->energy, start, &frames, energy));
    TL_NC(o->file, nc_put_vara_double(o->file->id, o->position, start, state, position));
    TL_NC(o->file, nc_put_vara_double(o->file->id, o->velocity, start, state, velocity));
    tl_scope_close(ctx, scope);
}

json_t *tl_nbody_write(tl_ctx *ctx, const char *path, tl_nbody settings)
{
    json_t *report =
        tl_json_own(ctx, json_pack("{ss si si si si}", "output", path, "runs", settings.runs, "frames",
                                   settings.frames, "size", settings.size, "bodies", settings.bodies));
    tl_check(ctx, report, "the path %s is not valid UTF-8; choose another", path);
    tl_check(ctx, !tl_is_folder(path), "%s is a folder; give --output a file such as nbody.nc", path);
    if (!tl_require(ctx, (double)settings.runs * settings.frames * settings.size * settings.size <= max_bytes,
                    "the file would have over 64 GiB; lower --runs, --frames or --size"))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    world w = world_of(settings);
    output o = begin(ctx, path, settings);
    put_constants(ctx, &o, &w, settings);
    for (size_t run = 0; tl_ok(ctx) && run < (size_t)settings.runs; run++)
        write_run(ctx, &o, &w, settings, run);
    tl_netcdf_publish(ctx, o.file);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? report : NULL;
}
