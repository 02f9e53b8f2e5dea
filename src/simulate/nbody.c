/* Lengths are in pixels from the middle, and times in frames. A larger picture shows the same motion,
 * magnified. */
#include "simulate/nbody.h"

#include "base/random.h"
#include "formats/netcdf_write.h"
#include "nowcast/radar/radar.h"

#include <math.h>
#include <string.h>

enum {
    SUBSTEPS = 100, /* of the integration, in one frame */
    LEVELS = 250,   /* of brightness, in the stored bytes */
    FRAME_SECONDS = 600,
    DAY = 86400,          /* each run has its own */
    FIRST_DAY = 946684800 /* 2000-01-01 */
};
static const double max_bytes = 64.0 * (1 << 30);

static const char *const formula =
    "energy = sum over bodies of (mass (vx^2 + vy^2) / 2 + wall ((x / reach)^6 + (y / reach)^6)) + sum over "
    "pairs of gravity (1 / softening - 1 / sqrt(distance^2 + softening^2)), with lengths in pixels and times "
    "in frames";

typedef struct {
    int count;                                    /* of the bodies */
    double mass, gravity, softening, wall, reach; /* the constants of the formula */
    double sigma;                                 /* the width of the Gaussian that shows a body */
    double zoom;                                  /* the picture's size over 32 pixels */
} world;

typedef struct {
    double position[TL_MAX_BODIES][2], velocity[TL_MAX_BODIES][2];
} bodies;

/* The mass makes the energy about 1, and the total pull of gravity is the same for any number of bodies. */
static world world_of(tl_nbody settings)
{
    double zoom = settings.size / 32.0, share = 0.5 / settings.bodies;
    return (world){.count = settings.bodies,
                   .mass = share / (zoom * zoom),
                   .gravity = 8 * share * zoom / TL_MAX(settings.bodies - 1, 1),
                   .softening = 3 * zoom,
                   .wall = 2 * share,
                   .reach = 12 * zoom,
                   .sigma = 1.3 * zoom,
                   .zoom = zoom};
}

/* Fills force: [body, 2], from the walls and from gravity. Returns the potential energy. */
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
            double apart[2] = {b->position[j][0] - b->position[i][0], b->position[j][1] - b->position[i][1]};
            double inverse =
                1 / sqrt(apart[0] * apart[0] + apart[1] * apart[1] + w->softening * w->softening);
            energy += w->gravity * (1 / w->softening - inverse);
            for (int d = 0; d < 2; d++) {
                double pull = w->gravity * inverse * inverse * inverse * apart[d];
                force[i][d] += pull;
                force[j][d] -= pull;
            }
        }
    }
    return energy;
}

static double energy_of(const world *w, const bodies *b)
{
    double force[TL_MAX_BODIES][2];
    double energy = find_forces(w, b, force);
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

/* Advances by one frame with the leapfrog method, whose error in the energy does not add up. */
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

/* All bodies of a run start with the same random speed, so that the energies of runs differ widely. */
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

/* A Gaussian is the product of a profile along x and one along y. x: [size], the places of the columns, whose
 * negatives are those of the rows. profiles: scratch memory of [body, 2, size]. picture: [row, column]. */
static void draw(const world *w, const bodies *b, const double *x, size_t size, double *profiles,
                 unsigned char *picture)
{
    for (size_t i = 0; i < (size_t)w->count; i++) {
        double *along_x = profiles + 2 * i * size, *along_y = along_x + size;
        for (size_t p = 0; p < size; p++) {
            along_x[p] = exp(-0.5 * pow((x[p] - b->position[i][0]) / w->sigma, 2));
            along_y[p] = exp(-0.5 * pow((-x[p] - b->position[i][1]) / w->sigma, 2));
        }
    }

    for (size_t row = 0; row < size; row++) {
        for (size_t column = 0; column < size; column++) {
            double sum = 0;
            for (size_t i = 0; i < (size_t)w->count; i++)
                sum += profiles[2 * i * size + column] * profiles[(2 * i + 1) * size + row];
            *picture++ = (unsigned char)lround(LEVELS * fmin(sum, 1));
        }
    }
}

typedef struct {
    tl_netcdf *file;
    int brightness, energy, position, velocity; /* the ids of its variables */
    double *x;                                  /* [column], in pixels from the middle */
} output;

static int define_variable(tl_ctx *ctx, const output *o, const char *name, nc_type type, int rank,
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

/* Returns [run, frame]. */
static double *times_of(tl_ctx *ctx, size_t runs, size_t frames)
{
    double *times = TL_NEW(ctx, double, runs * frames);
    for (size_t run = 0; run < runs; run++)
        for (size_t f = 0; f < frames; f++)
            times[run * frames + f] = (double)(FIRST_DAY + run * DAY + f * FRAME_SECONDS);
    return times;
}

static void put_axis(tl_ctx *ctx, const output *o, const char *name, const char *standard_name,
                     const char *units, int dimension, const double *values)
{
    tl_netcdf_coordinate(ctx, o->file,
                         (tl_netcdf_variable){.name = name,
                                              .standard_name = standard_name,
                                              .units = units,
                                              .rank = 1,
                                              .dimensions = &dimension},
                         values);
}

static output create_file(tl_ctx *ctx, const char *path, tl_nbody settings)
{
    size_t size = (size_t)settings.size, runs = (size_t)settings.runs, frames = (size_t)settings.frames;
    output o = {.file = tl_netcdf_create(ctx, path, "N-body simulation"), .x = TL_NEW(ctx, double, size)};
    double *y_values = TL_NEW(ctx, double, size);
    for (size_t i = 0; i < size; i++) {
        o.x[i] = (double)i - (double)(size - 1) / 2;
        y_values[i] = -o.x[i];
    }

    int time = tl_netcdf_dimension(ctx, o.file, "time", runs * frames);
    int y = tl_netcdf_dimension(ctx, o.file, "y", size);
    int x = tl_netcdf_dimension(ctx, o.file, "x", size);
    int body = tl_netcdf_dimension(ctx, o.file, "body", (size_t)settings.bodies);
    int component = tl_netcdf_dimension(ctx, o.file, "component", 2);
    put_axis(ctx, &o, "time", "time", TL_EPOCH, time, times_of(ctx, runs, frames));
    put_axis(ctx, &o, "y", "projection_y_coordinate", "km", y, y_values);
    put_axis(ctx, &o, "x", "projection_x_coordinate", "km", x, o.x);

    const int picture[] = {time, y, x}, state[] = {time, body, component};
    const double scale = 1.0 / LEVELS;
    o.brightness = define_variable(ctx, &o, tl_echoes[TL_BRIGHTNESS].name, NC_UBYTE, 3, picture,
                                   "brightness of the bodies");
    TL_NC(o.file, nc_put_att_double(o.file->id, o.brightness, "scale_factor", NC_DOUBLE, 1, &scale));
    o.energy = define_variable(ctx, &o, "energy", NC_DOUBLE, 1, &time, "total energy");
    o.position = define_variable(ctx, &o, "position", NC_DOUBLE, 3, state, "x and y, in pixels");
    o.velocity =
        define_variable(ctx, &o, "velocity", NC_DOUBLE, 3, state, "along x and y, in pixels a frame");
    return o;
}

static void write_run(tl_ctx *ctx, const output *o, const world *w, tl_nbody settings, size_t run)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t size = (size_t)settings.size, frames = (size_t)settings.frames, numbers = 2 * (size_t)w->count;
    unsigned char *pictures = TL_NEW(ctx, unsigned char, frames * size * size);
    double *profiles = TL_NEW(ctx, double, numbers * size), *energy = TL_NEW(ctx, double, frames),
           *position = TL_NEW(ctx, double, frames * numbers),
           *velocity = TL_NEW(ctx, double, frames * numbers);

    bodies b = launch(w, tl_random_stream(settings.seed, run));
    for (size_t f = 0; f < frames; f++) {
        advance(w, &b);
        draw(w, &b, o->x, size, profiles, pictures + f * size * size);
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
    tl_check(ctx, !tl_path_is_folder(path), "%s is a folder; give --output a file such as nbody.nc", path);
    if (!tl_require(ctx, (double)settings.runs * settings.frames * settings.size * settings.size <= max_bytes,
                    "the file would have over 64 GiB; lower --runs, --frames or --size"))
        return NULL;

    tl_scope scope = tl_scope_open(ctx);
    world w = world_of(settings);
    output o = create_file(ctx, path, settings);
    put_constants(ctx, &o, &w, settings);
    for (size_t run = 0; tl_ok(ctx) && run < (size_t)settings.runs; run++)
        write_run(ctx, &o, &w, settings, run);
    tl_netcdf_publish(ctx, o.file);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? report : NULL;
}
