/* torch_write.h: zip archives without compression, and torch.save's in particular. One entry at a time is in
 * memory. */
#pragma once
#include "base/file.h"
#include "formats/pickle_objects.h"

typedef struct tl_torch_writer tl_torch_writer;

tl_torch_writer *tl_torch_writer_new(tl_ctx *ctx, const char *path);
/* Adds an entry. Its content is borrowed until the archive is written. */
void tl_torch_writer_add(tl_ctx *ctx, tl_torch_writer *archive, const char *name, tl_content content);
/* Writes the archive under a temporary name. The caller publishes the draft. */
tl_draft *tl_torch_writer_write(tl_ctx *ctx, tl_torch_writer *archive);
/* Whether the file is an archive that was written here, and to which no other program has added. */
bool tl_torch_writer_is_ours(tl_ctx *ctx, const char *path);

/* The folder of all entries that torch.load reads. */
#define TL_TORCH_FOLDER "archive"
/* Adds the object as torch.save would. */
void tl_torch_save(tl_ctx *ctx, tl_torch_writer *archive, tl_object *root);
