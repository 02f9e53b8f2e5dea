/* torch_file.h: what torch.save writes: a zip archive with a pickle, and an entry for each storage. */
#pragma once
#include "base/file.h"
#include "formats/pickle.h"
#include "formats/stored_tensor.h"

typedef struct tl_torch_file tl_torch_file;

tl_torch_file *tl_torch_open(tl_ctx *ctx, const char *path);
/* The open file and the unpickled object. Both return NULL if `file` is NULL. */
const tl_opened *tl_torch_opened(const tl_torch_file *file);
const tl_py *tl_torch_root(const tl_torch_file *file);
/* The JSON that Anemoi adds to the archive, or NULL. */
json_t *tl_torch_metadata(tl_ctx *ctx, tl_torch_file *file);
/* An entry under the archive's top folder, of at most 1 GiB. It is empty if there is none. */
tl_bytes tl_torch_entry(tl_ctx *ctx, tl_torch_file *file, const char *name);
/* Describes a pickled tensor or parameter; anything else is an error. `name` is borrowed. */
const tl_stored_tensor *tl_torch_tensor(tl_ctx *ctx, tl_torch_file *file, const tl_py *object,
                                        const char *name);
