/* Which release of Anemoi wrote a checkpoint, and the settings whose meaning depends on it. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

#include <stdlib.h>

/* The releases 0.N whose source the importer's tables were last read against. */
enum { LAST_MODELS = 19, LAST_TRAINING = 17, LAST_METADATA = 2 };
/* A release counts as 1000 times its major number plus its minor one. */
enum { MAJOR = 1000 };

/* Anemoi names each change to the layout of its training checkpoints. */
static const char known_migrations[] =
    "1755530253_initial 1762857427_deprecate_eda 1762857428_chunking_fix 1763479917_hardware_schema_update "
    "1763479918_refactor_mapper 1767108147_move_to_multiple_datasets "
    "1773048851_fuse_multiple_perdataset_graphs 1776237003_rename_swa_to_weight_averaging "
    "1778688800_glu_mlp_implementation 1779202136_trainable_edge_perm_fix";

/* Such as "0.18.0.post8", or "" if the provenance does not say. */
static const char *version_of(const tl_import *import, const char *package)
{
    const json_t *stated =
        json_object_get(tl_json_at(import->metadata, "provenance_training.module_versions"), package);
    return json_is_string(stated) ? json_string_value(stated) : tl_json_string(stated, "version", "");
}

/* 0 if the text is no version. */
static int release_of(const char *version)
{
    char *end;
    long major = strtol(version, &end, 10);
    if (end == version || *end != '.' || major < 0)
        return 0;
    long minor = strtol(end + 1, NULL, 10);
    return (int)(TL_MIN(major, MAJOR) * MAJOR + TL_MIN(TL_MAX(minor, 0), MAJOR - 1));
}

int tl_import_release(const tl_import *import, const char *package)
{
    return release_of(version_of(import, package));
}

static int metadata_format(const tl_import *import)
{
    return release_of(tl_json_string(import->metadata, "version", "")) / MAJOR;
}

void tl_import_check_release(tl_ctx *ctx, const tl_import *import)
{
    static const char remedy[] = "use a newer tlkit, or a checkpoint of an earlier release";
    if (tl_import_release(import, "anemoi.models") > LAST_MODELS)
        tl_import_refuse(ctx, import,
                         "it was written by anemoi-models %.40s, and tlkit knows the releases up to 0.%d; %s",
                         version_of(import, "anemoi.models"), LAST_MODELS, remedy);
    if (tl_import_release(import, "anemoi.training") > LAST_TRAINING)
        tl_import_refuse(
            ctx, import,
            "it was written by anemoi-training %.40s, and tlkit knows the releases up to 0.%d; %s",
            version_of(import, "anemoi.training"), LAST_TRAINING, remedy);
    if (metadata_format(import) > LAST_METADATA)
        tl_import_refuse(ctx, import,
                         "its metadata has version %.40s, and tlkit knows the versions up to %d; %s",
                         tl_json_string(import->metadata, "version", ""), LAST_METADATA, remedy);

    const tl_py *migrations = tl_py_get(tl_torch_root(import->file), "migrations");
    for (size_t i = 0; tl_py_item(migrations, i); i++) {
        const char *name = tl_py_text(tl_py_get(tl_py_item(migrations, i), "name"), "without a name");
        if (!tl_among(name, known_migrations))
            tl_import_refuse(ctx, import,
                             "it has the migration %.100s, of a release that tlkit does not know; %s", name,
                             remedy);
    }
}

bool tl_import_latent_skip(tl_ctx *ctx, const tl_import *import)
{
    const json_t *setting = tl_json_at(import->config, "model.model.latent_skip");
    if (!setting || json_is_true(setting))
        return true;

    /* Many checkpoints state no release, and a build from between two releases bears the earlier number. So
     * the layout of the file has a say too. */
    int stated = tl_import_release(import, "anemoi.models");
    bool before_0_13 = metadata_format(import) == 1 || import->graph_by_dataset;
    if (before_0_13 && stated < 13)
        return true;

    bool from_0_16 = import->states_row_order && (stated == 0 || stated >= 15);
    tl_check(ctx, from_0_16 && json_is_false(setting),
             "its model.model.latent_skip is off, with which anemoi-models 0.13 to 0.15 leave out the "
             "processor; use a model with latent_skip: true, or one trained with 0.16 or later");
    return false;
}
