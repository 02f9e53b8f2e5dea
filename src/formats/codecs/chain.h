/* chain.h: the codecs of a Zarr array, as numcodecs defines them: filters, compressors and checksums. */
#pragma once
#include "base/json.h"
#include "formats/codecs/codec.h"

enum { TL_MAX_CODECS = 8 };

typedef struct {
    tl_codec codecs[TL_MAX_CODECS]; /* in the order in which they were applied */
    int count;
} tl_chain;

/* Appends the codec with this name and configuration, unless it changes nothing as it decodes. `type` is that
 * of the array, and `path` names the array in an error. */
void tl_chain_add(tl_ctx *ctx, tl_chain *chain, const char *name, const json_t *configuration, tl_dtype type,
                  const char *path);
/* Whether any of the codecs works on numbers, and not on bytes. */
bool tl_chain_has_numbers(const tl_chain *chain);
/* The most bytes that a chunk has as it is stored, or between two codecs. */
size_t tl_chain_largest(const tl_chain *chain, size_t chunk_bytes);
/* The room that decoding needs; 0 if a chunk is stored as it is. */
size_t tl_chain_room(const tl_chain *chain, size_t chunk_bytes);
/* Decodes the `size` bytes at the start of the room into `values`. Returns false if they are damaged. */
bool tl_chain_decode(tl_ctx *ctx, const tl_chain *chain, char *room, size_t size, char *values,
                     size_t chunk_bytes);
