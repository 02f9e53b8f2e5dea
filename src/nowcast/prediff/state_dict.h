/* state_dict.h: one network's tensors in a file of torch.save, by name. */
#pragma once
#include "formats/torch_file.h"
#include "nowcast/prediff/shape.h"

typedef struct {
    const char *path;
    tl_net_kind kind;
    tl_torch_file *file;
    const tl_py *fields;
    json_t *index; /* from the name, without a prefix that all share, to the place of its value in `fields` */
} tl_state_dict;

/* False if the file holds none of the three networks. One that Lightning saved may hold the VAE beside the
 * network that it trained; only the latter counts. */
bool tl_state_dict_open(tl_ctx *ctx, const char *path, tl_state_dict *dictionary);
/* NULL, and an error, if there is none. `name` is borrowed. */
const tl_stored_tensor *tl_state_dict_tensor(tl_ctx *ctx, const tl_state_dict *dictionary, const char *name);
/* Sets what the tensors show of the shape. Of the denoiser's frames, those that are not `frames` become the
 * context. */
void tl_state_dict_shape(tl_ctx *ctx, const tl_state_dict *dictionary, tl_prediff_shape *shape);
