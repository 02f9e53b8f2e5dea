#include "checkpoint/checkpoint.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/folder.h"

tl_entry *tl_checkpoint_entry(const tl_checkpoint *checkpoint, const char *parameter)
{
    const json_t *position = json_object_get(checkpoint->index, parameter);
    return position ? &checkpoint->entries[json_integer_value(position)] : NULL;
}

void tl_checkpoint_add(tl_checkpoint *checkpoint, tl_entry entry)
{
    if (entry.parameter)
        json_object_set_new_nocheck(checkpoint->index, entry.parameter,
                                    json_integer((json_int_t)checkpoint->n_entries));
    checkpoint->entries[checkpoint->n_entries++] = entry;
}

static void check_shape(tl_ctx *ctx, const tl_stored_tensor *stored, const tl_parameter *parameter)
{
    if (stored && (stored->rank != parameter->rank ||
                   memcmp(stored->shape, parameter->shape, (size_t)stored->rank * sizeof(int64_t)) != 0))
        tl_fail(ctx, "the tensor %s has the shape %s, but the file's own model and graph need %s",
                stored->name, tl_shape_text(ctx, stored->shape, stored->rank),
                tl_shape_text(ctx, parameter->shape, parameter->rank));
}

static void check_tensors(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    tl_scope scope = tl_scope_open(ctx);
    for (size_t g = 0; tl_ok(ctx) && g < checkpoint->n_graphs; g++)
        tl_check(ctx,
                 (checkpoint->graphs[g].edges[TL_PROCESSOR].count == 0) ==
                     !checkpoint->config->blocks[TL_PROCESSOR].kind->has_edges,
                 "its processor and the edges of its mesh do not fit together");
    for (size_t g = 0; tl_ok(ctx) && g < checkpoint->n_graphs; g++)
        tl_check(ctx, (checkpoint->graphs[g].truncation.nodes > 0) == (checkpoint->config->truncation > 0),
                 "its model and its graph disagree about truncation");
    const tl_network *model =
        tl_network_declare(ctx, checkpoint->config, checkpoint->graphs, checkpoint->n_graphs);
    bool *used = TL_NEW(ctx, bool, checkpoint->n_entries);
    const char *absent = NULL;
    for (size_t p = 0; model && tl_ok(ctx) && p < model->n_parameters; p++) {
        const tl_entry *entry = tl_checkpoint_entry(checkpoint, model->parameters[p].name);
        if (!entry) {
            absent = absent ? absent : model->parameters[p].name;
            continue;
        }
        used[entry - checkpoint->entries] = true;
        check_shape(ctx, entry->stored, &model->parameters[p]);
        for (int m = 0; m < TL_MOMENTS; m++)
            check_shape(ctx, entry->moments[m], &model->parameters[p]);
    }
    for (size_t e = 0; checkpoint->entries && e < checkpoint->n_entries; e++)
        tl_check(ctx, used[e] || !checkpoint->entries[e].parameter,
                 "tlkit's model has no place for the tensor %s, and will not drop it",
                 checkpoint->entries[e].stored->name);
    tl_check(ctx, !absent, "the file has no tensor for %s, which its model needs", absent);
    tl_scope_close(ctx, scope);
}

const char *tl_checkpoint_file(tl_ctx *ctx, const char *path)
{
    const char *last = tl_format(ctx, "%s/" TL_LAST_FILE, path);
    if (!tl_path_exists(last))
        return tl_format(ctx, "%s", path);
    return tl_format(ctx, "%s/%s", path, tl_folder_weights_file(ctx, tl_folder_glance(ctx, last)));
}

tl_checkpoint *tl_checkpoint_read(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = TL_NEW(ctx, tl_checkpoint, 1);
    checkpoint->path = tl_checkpoint_file(ctx, path);
    if (!tl_equal(path, checkpoint->path) && !tl_equal(tl_path_name(ctx, checkpoint->path), TL_LAST_FILE))
        tl_note(ctx, "weights     the run's folder stands for %s", checkpoint->path);
    path = checkpoint->path;

    checkpoint->index = tl_json_own(ctx, json_object());
    char start[10] = "";
    FILE *stream = tl_file_open(ctx, path, NULL);
    size_t length = stream ? fread(start, 1, sizeof start - 1, stream) : 0;
    tl_scope scope = tl_scope_labelled(ctx, path);
    if (tl_after(start, "PK\3\4"))
        tl_read_anemoi(ctx, checkpoint);
    else if (start[8] == '{')
        tl_read_native(ctx, checkpoint);
    else if (tl_after(start, "version h"))
        tl_fail(ctx, "this is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
    else
        tl_fail(ctx, "%s; give Anemoi's .ckpt or tlkit's .safetensors file",
                length > 0 ? "this is not a checkpoint" : "the file is empty");
    if (checkpoint->config)
        check_tensors(ctx, checkpoint);
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? checkpoint : NULL;
}

tl_checkpoint *tl_checkpoint_open_any(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = tl_checkpoint_read(ctx, path);
    return tl_require(ctx, checkpoint->n_graphs > 0,
                      "%s is a nowcaster, and this needs a model on a graph; tl-nowcast runs it", path)
               ? checkpoint
               : NULL;
}

tl_checkpoint *tl_checkpoint_open(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = tl_checkpoint_open_any(ctx, path);
    return tl_require(ctx, checkpoint->config,
                      "%s is a graph and has no weights; give a checkpoint, and this file as graph.file",
                      path)
               ? checkpoint
               : NULL;
}
