/* files.h: the files of a radar network, where each frame lies in them, and reading a frame. */
#pragma once
#include "base/stamp.h"
#include "nowcast/radar/composite.h"
#include "nowcast/radar/options.h"

enum { TL_MAX_OPEN_COMPOSITES = 16 };

typedef struct {
    int64_t time;
    uint32_t file;  /* its index among the paths */
    uint32_t index; /* of the frame in that file */
    int32_t period; /* of an accumulation, in seconds */
    float energy;   /* of the N-body simulation */
    const char *id; /* of SEVIR's event; else NULL */
} tl_frame;

typedef struct {
    tl_ctx ctx;              /* owns the composite */
    tl_composite *composite; /* NULL in a free slot */
    uint32_t file;
    tl_stamp stamp;
    uint64_t used; /* the clock when it was last asked for */
} tl_composite_slot;

typedef struct tl_radar_files tl_radar_files;
struct tl_radar_files {
    tl_ctx own; /* for what outlasts the scan of a file */
    tl_radar_options options;
    const char **paths;
    tl_frame *frames;
    size_t n_paths, n_frames, path_capacity, frame_capacity;
    tl_composite
        first; /* the first file's description without its arrays, to which the others must conform */

    size_t n_passed_over;    /* files that are no composites */
    const char *passed_over; /* the first of those, and why */
    size_t n_duplicates;     /* frames that were found twice */
    const char *catalogue;   /* the path of SEVIR's, or NULL */
    size_t n_unlisted;       /* events that it does not list */

    tl_composite_slot open[TL_MAX_OPEN_COMPOSITES];
    uint64_t clock; /* counts the requests for a file */
};

/* An empty list, with a copy of the options. */
tl_radar_files *tl_radar_files_new(tl_ctx *ctx, tl_radar_options options);

/* The open file. It is valid until the next call, and for as long as the caller holds the lock of
 * formats/netcdf_lock.h. NULL after an error. */
tl_composite *tl_radar_files_open(tl_ctx *ctx, tl_radar_files *files, uint32_t file);

/* The bytes that open files keep at most, if all are like the first. */
int64_t tl_radar_files_most_kept(const tl_radar_files *files);
/* Closes the open files, whose locks would keep their producer from writing to them. Reading opens them
 * again. */
void tl_radar_files_close(tl_radar_files *files);

typedef enum { TL_AS_ECHO, TL_IN_FILE_UNITS } tl_frame_units;

/* out: [rows, columns] from the north-west, with NaN where it is masked. Any thread may call it. */
void tl_radar_files_read(tl_ctx *ctx, tl_radar_files *files, const tl_frame *frame, tl_frame_units units,
                         float *out);

/* Z = a R^b, for the reflectivity factor Z in mm^6 m^-3 and the rain rate R in mm/h. */
typedef struct {
    double a, b;
} tl_zr_relation;

/* That of the options, or else the composite's own, or else Marshall and Palmer's. */
tl_zr_relation tl_radar_files_relation(const tl_radar_files *files, const tl_composite *c);
