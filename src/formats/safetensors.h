/* safetensors.h: tlkit's container: a safetensors file with a JSON description and a CRC-32 of every part. */
#pragma once
#include "base/file.h"
#include "base/json.h"
#include "base/tensor.h"
#include "formats/stored_tensor.h"

typedef struct {
    json_t *description;
    tl_stored_tensor *tensors;
    size_t count;
    json_t *index; /* from name to position */
    const tl_opened *opened;
} tl_safetensors;

/* Reads the whole file once, to compare the checksums. */
const tl_safetensors *tl_safetensors_open(tl_ctx *ctx, const char *path);
/* Reads only the description, and compares no checksum. */
const json_t *tl_safetensors_read_description(tl_ctx *ctx, const char *path);
/* Returns NULL if the file has no tensor of that name. */
const tl_stored_tensor *tl_safetensors_find(const tl_safetensors *file, const char *name);

/* A tensor to write. Its values come from one of the last three members. */
typedef struct {
    const char *name;
    tl_dtype type; /* TL_F32 or TL_I32 */
    int rank;
    int64_t shape[2];
    const void *values; /* on the host */
    tl_tensor tensor;   /* on any device; read if `values` is NULL */
    int sender;         /* if above 0, the rank that sends the values with tl_comm_send */
} tl_to_store;

/* Refuses floats that are not finite. An existing file stays until the new one is whole. */
void tl_safetensors_write(tl_ctx *ctx, const char *path, const json_t *description,
                          const tl_to_store *tensors, size_t count);
