/* earlier.h: how tl-export knows the files that it wrote before. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "formats/overwrite.h"

#define TL_EXPORT_COMMAND "tl-export"

/* An archive that tl-export wrote. `what` is for messages: "a checkpoint", "a graph" or "a cutout". */
tl_output_kind tl_earlier_archive(const char *what);
/* `yaml` is the config that is about to be written. */
tl_output_kind tl_earlier_config(const char *yaml);
/* Fails if the draft would change a file that a run started from: an ancestor of the checkpoint, or a run
 * beside it or in the default folder. Such a file is that run's base, and not just an earlier output. */
void tl_earlier_spare_base(tl_ctx *ctx, const tl_checkpoint *checkpoint, const tl_draft *draft);
