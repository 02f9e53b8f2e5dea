/* files.h: the files of a radar network, and where each frame lies in them. */
#pragma once
#include "nowcast/radar/composite.h"

enum { TL_OPEN_FILES = 16 };

typedef struct {
    int64_t time;
    uint32_t file, index;
    int32_t period; /* of an accumulation, in seconds */
    float energy;
    const char *id; /* of SEVIR's event */
} tl_frame;

typedef struct {
    tl_ctx ctx; /* owns the composite */
    tl_composite *composite;
    uint32_t file;
    uint64_t used;
} tl_open_file;

struct tl_radar_files {
    tl_ctx own; /* for what outlasts the scan of a file */
    tl_radar_options options;
    const char **paths;
    tl_frame *frames;
    size_t n_paths, n_frames, capacities[2];
    size_t n_passed_over, n_duplicates, n_unlisted;
    const char *passed_over; /* the first such file, and why */
    const char *catalogue;   /* SEVIR's */
    tl_composite first;      /* a copy without its arrays, for comparing the others with */
    tl_open_file open[TL_OPEN_FILES];
    uint64_t clock;
};

typedef enum { TL_NO_DATA, TL_SOME_DATA, TL_ONLY_RADAR } tl_probed;
/* Hold formats/netcdf_lock.h's lock. */
tl_probed tl_composite_probe(tl_ctx *ctx, const char *path);

/* Visits the files under a path, in the order of their names, until `visit` returns false. */
void tl_radar_walk(tl_ctx *ctx, const char *path, bool (*visit)(tl_ctx *ctx, const char *file, void *payload),
                   void *payload);
/* Lists the frames of all files, in the order that they are found in. */
void tl_radar_scan(tl_ctx *ctx, tl_radar_files *files, const char *path);
/* Sorts them, drops copies, and sets the radar's times, step and events. */
void tl_radar_order(tl_ctx *ctx, tl_radar *radar);

/* Valid until the next call, and for as long as the caller holds formats/netcdf_lock.h's lock. NULL after an
 * error.
 */
tl_composite *tl_radar_file(tl_ctx *ctx, tl_radar_files *files, uint32_t file);
/* out: [rows, columns] from the north-west; as the echo, or else in the file's own units. */
void tl_frame_read(tl_ctx *ctx, tl_radar_files *files, const tl_frame *frame, bool as_echo, float *out);
/* The a and b of Z = a R^b for a file. */
void tl_radar_relation(const tl_radar_options *options, const tl_composite *c, double *a, double *b);
