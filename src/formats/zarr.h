/* zarr.h: arrays of Zarr formats 2 and 3, in folders, in zip archives or at addresses. */
#pragma once
#include "formats/codecs/chain.h"

enum { TL_MAX_RANK = 8, TL_MAX_LENGTH = 1 << 26 };

typedef struct {
    const char *path;
    const struct tl_zarr_files *files; /* NULL in a local folder */
    int rank;
    size_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK];
    size_t strides[TL_MAX_RANK]; /* of a chunk's values */
    size_t shards[TL_MAX_RANK];  /* how many chunks share a file along each axis */
    size_t chunk_bytes;
    tl_dtype type;
    double seconds; /* per unit of an array of times, else 0 */
    double fill;    /* of absent chunks; 0 if it has none */
    bool has_fill;
    tl_chain codecs;
    bool big_endian, sharded, index_first, index_checksummed;
    bool prefixed; /* the names of chunks start with "c" */
    char separator;
    bool complete; /* an absent chunk is an error; the caller may set this */
} tl_zarr;

/* Whether the local folder is a group or an array. */
bool tl_zarr_exists(const char *path);
/* In these, `files` are those of the store that holds the path, as formats/zarr_files.h has them. */
/* Returns the attributes of a group or an array, which are an empty object if it has none. */
json_t *tl_zarr_attributes(tl_ctx *ctx, const struct tl_zarr_files *files, const char *path);
bool tl_zarr_is_array(tl_ctx *ctx, const struct tl_zarr_files *files, const char *path);
/* The content of an array's .zarray or zarr.json. */
const json_t *tl_zarr_metadata(tl_ctx *ctx, const struct tl_zarr_files *files, const char *path);
/* Returns TL_NO_NUMBER for text and whatever else is no number. */
tl_dtype tl_zarr_type(const json_t *metadata);
tl_zarr *tl_zarr_describe(tl_ctx *ctx, const struct tl_zarr_files *files, const char *path,
                          const json_t *metadata);
tl_zarr *tl_zarr_open_in(tl_ctx *ctx, const struct tl_zarr_files *files, const char *path);
/* Opens an array in a folder. */
tl_zarr *tl_zarr_open(tl_ctx *ctx, const char *path);

/* A part of an array. */
typedef struct {
    size_t start[TL_MAX_RANK], count[TL_MAX_RANK];
} tl_slab;

/* Room for one stored chunk and n_slots decoded ones, which later reads find again. */
typedef struct {
    char *room;
    size_t n_slots, n_decoded;
    size_t (*held)[TL_MAX_RANK]; /* [slot], the chunk that is there */
} tl_zarr_buffer;

/* The bytes of such room. */
size_t tl_zarr_room(const tl_zarr *array, size_t n_slots);
/* Whether the slab is exactly one chunk of float32 in C order, which can be decoded straight into its place.
 */
bool tl_zarr_is_direct(const tl_zarr *array, const tl_slab *slab);
/* Reads a slab in C order, with the fill value for absent chunks. */
void tl_zarr_read(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, tl_zarr_buffer *buffer,
                  double *values);

/* A slab's rows run along its last axis. A reader may ask for only some stretches of a row, each of this many
 * values. */
enum { TL_STRETCH = 1024 };

static inline size_t tl_stretches(size_t length)
{
    return (length + TL_STRETCH - 1) / TL_STRETCH;
}

/* Reads the stretches that are `wanted` ([row, stretch], or NULL for all), and leaves the other values
 * undefined. It opens no chunk, and decodes no block of Blosc, that has none of them. The room is that of one
 * slot, or of none if the slab is direct. */
void tl_zarr_read_wanted(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, const bool *wanted,
                         char *room, float *values);
/* Starts to fetch the chunks that such a read will need, if the array is remote. */
void tl_zarr_ahead(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, const bool *wanted);
/* Finds absent and truncated chunks of the slab, as far as that takes no decoding and no request. */
void tl_zarr_check(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab);
/* The file of the slab's first absent chunk, or NULL if it has all. */
const char *tl_zarr_find_absent(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab);
/* Whether any chunk of the array is there. */
bool tl_zarr_has_chunks(tl_ctx *ctx, const tl_zarr *array);
/* Fails with a message that names the file of an absent chunk. */
void tl_zarr_refuse_absent(tl_ctx *ctx, const char *chunk);
/* Takes all the values of a coordinate, as they were read. Writers leave out a chunk that holds only the fill
 * value, such as the first of times that count from 0. This refuses any other absent chunk: one whose fill
 * value does not lie in line with the values around it. */
void tl_zarr_check_coordinate(tl_ctx *ctx, const tl_zarr *array, const double *values);
/* Reads a one-dimensional array, with the fill value for absent chunks. */
double *tl_zarr_read_filled(tl_ctx *ctx, const tl_zarr *array);
/* Reads a one-dimensional coordinate, and checks its absent chunks. Times come in seconds. */
double *tl_zarr_read_vector(tl_ctx *ctx, const tl_zarr *array);

/* Creates an array of format 2. Entry i along the first axis is one chunk, unless there is no other axis. */
tl_zarr *tl_zarr_create(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape, int rank);
/* The same with chunks that divide the shape. */
tl_zarr *tl_zarr_create_chunked(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape,
                                const size_t *chunk_shape, int rank);
/* Chunks are counted in C order. */
void tl_zarr_write_chunk(tl_ctx *ctx, const tl_zarr *array, size_t index, const void *values);
