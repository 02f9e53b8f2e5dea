#include "runs/lineage.h"

#include "base/file.h"
#include "parallel/comm.h"

enum { MOST_NESTED_PARENTS = 32 };

json_t *tl_lineage_parent(tl_ctx *ctx, const tl_checkpoint *base, const tl_found *found)
{
    const json_t *description = base->description;
    const char *id = tl_json_string(description, "run_id", "");
    const char *path = found->origin ? found->origin : tl_path_absolute(ctx, NULL, base->path);
    /* Only rank 0 writes the hash down, so the others need not read the file for it. */
    const char *sha256 = "";
    if (tl_comm_is_root())
        sha256 = tl_opened_sha256(ctx, base->opened ? base->opened : tl_opened_new(ctx, base->path));

    json_t *parent = json_pack("{ss* ss* ss ss si so*}", "run_id", tl_is_run_id(id) ? id : NULL,
                               "mlflow_run_id", found->mlflow_run_id, "path", path, "sha256", sha256, "step",
                               tl_json_int(description, "step", 0), "parent",
                               json_deep_copy(tl_json_at(description, "parent")));
    tl_check(ctx, parent, "the path %s is not valid UTF-8; rename it", base->path);

    json_t *oldest = parent;
    for (int generation = 1; generation < MOST_NESTED_PARENTS; generation++)
        oldest = tl_json_at(oldest, "parent");
    json_object_del(oldest, "parent");
    return tl_json_own(ctx, parent);
}
