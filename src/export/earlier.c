#include "export/earlier.h"

#include "base/seal.h"
#include "base/text.h"
#include "formats/torch_write.h"
#include "recipe/recipe.h"

static bool is_archive(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_torch_writer_is_ours(ctx, path);
}

tl_output_kind tl_earlier_archive(const char *what)
{
    return (tl_output_kind){what, is_archive, NULL};
}

/* The first release's config has no seal, so it is known to be unedited only if it is the same again. */
static bool is_config(tl_ctx *ctx, const char *path, const void *yaml)
{
    tl_bytes file = tl_file_map(ctx, path);
    return tl_seal_check(ctx, file, TL_SEAL_YAML, TL_EXPORT_COMMAND) == TL_SEAL_INTACT ||
           (file.size == strlen(yaml) && memcmp(file.data, yaml, file.size) == 0);
}

tl_output_kind tl_earlier_config(const char *yaml)
{
    return (tl_output_kind){"a config", is_config, yaml};
}

/* The folder of a run in `runs` whose lineage has this hash, or NULL. */
static const char *run_started_from(tl_ctx *ctx, const char *runs, const char *hash)
{
    tl_paths records = tl_path_glob(ctx, runs, "*/run.json");
    for (size_t r = 0; r < records.count; r++) {
        /* Another run's record may be unreadable, or vanish. */
        tl_ctx quiet = {0};
        tl_bytes record = tl_file_map(&quiet, records.items[r]);
        bool found = memmem(record.data, record.size, hash, strlen(hash)) != NULL;
        tl_ctx_close(&quiet);
        if (found)
            return tl_path_parent(ctx, records.items[r]);
    }
    return NULL;
}

void tl_earlier_spare_base(tl_ctx *ctx, const tl_checkpoint *checkpoint, const tl_draft *draft)
{
    if (!tl_ok(ctx) || !tl_path_exists(draft->path))
        return;
    const char *hash = tl_file_sha256(ctx, draft->path),
               *siblings = tl_path_parent(ctx, tl_path_parent(ctx, tl_path_resolve(ctx, checkpoint->path)));

    const json_t *lineage = tl_json_at(checkpoint->description, "parent");
    const char *child = lineage && strstr(tl_json_text(ctx, lineage, 0), hash) ? checkpoint->path : NULL;
    if (!child)
        child = run_started_from(ctx, siblings, hash);
    if (!child)
        child = run_started_from(ctx, TL_DEFAULT_OUTPUT, hash);

    tl_check(
        ctx, !child || tl_equal(hash, tl_file_sha256(ctx, draft->temporary)),
        "%s is the base that %s was trained from; choose another name, or give --overwrite to replace it",
        draft->path, child);
}
