/* pretrained.h: the state dictionaries of the released PreDiff models. */
#pragma once
#include "base/file.h"
#include "formats/stored_tensor.h"
#include "nowcast/prediff/nets.h"

typedef struct {
    const char *path;
    const tl_opened *opened;
    tl_net_kind kind;
    const tl_stored_tensor **tensors; /* the parameters, under the names of their parameters */
    size_t count;
    const char **buffers; /* names of tensors that follow from the shape, and are left out */
    size_t n_buffers;
} tl_pretrained;

bool tl_pretrained_is_named_as_weights(const char *path);
/* Whether the file, or one in the folder, is a state dictionary of one of the three networks. */
bool tl_pretrained_exists(tl_ctx *ctx, const char *path);
/* A file, or a folder that has at most one of each kind. `files` has room for three. Sets what the tensors
 * show of the shape, keeps the rest, and checks every tensor against the network of that shape.
 *
 * No tensor shows vae.groups or the dropout. Only the alignment network shows how the denoiser's frames
 * divide into context and forecast; without it, the given two must have the right sum. */
size_t tl_pretrained_open(tl_ctx *ctx, const char *path, tl_prediff_shape *shape, tl_pretrained *files);
