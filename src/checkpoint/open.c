/* Opens a file by the reader of its format, and checks it against the model that it describes. Declared in
 * checkpoint.h. */
#include "base/file.h"
#include "base/text.h"
#include "checkpoint/anemoi/read.h"
#include "checkpoint/folder.h"
#include "checkpoint/native.h"
#include "checkpoint/obstacles.h"
#include "remote/address.h"
#include "remote/object.h"

static void check_graphs(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    const tl_model_config *config = checkpoint->config;
    for (size_t g = 0; tl_ok(ctx) && g < checkpoint->n_graphs; g++) {
        const tl_graph *graph = &checkpoint->graphs[g];
        tl_check(ctx, (graph->edges[TL_PROCESSOR].count > 0) == config->blocks[TL_PROCESSOR].kind->has_edges,
                 "its processor and the edges of its mesh do not fit together");
        tl_check(ctx, (graph->truncation.nodes > 0) == (config->truncation > 0),
                 "its model and its graph disagree about truncation");
        tl_check(ctx, (graph->noise.nodes > 0) == (config->noise.grid > 0),
                 "its model and its graph disagree about the noise matrix");
    }
}

/* `stored` may be NULL. */
static void check_shape(tl_ctx *ctx, const tl_stored_tensor *stored, const tl_parameter *parameter)
{
    if (!stored)
        return;
    bool fits = stored->rank == parameter->rank &&
                memcmp(stored->shape, parameter->shape, (size_t)stored->rank * sizeof(int64_t)) == 0;
    tl_check(ctx, fits, "the tensor %s has the shape %s, but the file's own model and graph need %s",
             stored->name, tl_shape_text(ctx, stored->shape, stored->rank),
             tl_shape_text(ctx, parameter->shape, parameter->rank));
}

/* A tensor that the model has no place for says more than a missing one, so it is refused first. */
static void check_tensors(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_network *network =
        tl_network_declare(ctx, checkpoint->config, checkpoint->graphs, checkpoint->n_graphs);
    bool *used = TL_NEW(ctx, bool, checkpoint->n_entries);
    const char *absent = NULL;
    for (size_t p = 0; network && tl_ok(ctx) && p < network->n_parameters; p++) {
        const tl_parameter *parameter = &network->parameters[p];
        const tl_checkpoint_tensor *entry = tl_checkpoint_entry(checkpoint, parameter->name);
        if (!entry && !absent)
            absent = parameter->name;
        if (!entry)
            continue;

        used[entry - checkpoint->entries] = true;
        check_shape(ctx, entry->stored, parameter);
        for (int m = 0; m < TL_MOMENTS; m++)
            check_shape(ctx, entry->moments[m], parameter);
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
    path = tl_address_admit(ctx, path);
    const char *last = tl_format(ctx, "%s/" TL_LAST_FILE, path);
    bool is_run = tl_path_is_address(path) ? !tl_object_is_file(ctx, path) && tl_object_is_file(ctx, last)
                                           : tl_path_exists(last);
    if (!is_run)
        return tl_format(ctx, "%s", path);
    return tl_format(ctx, "%s/%s", path, tl_folder_weights_file(ctx, tl_folder_glance(ctx, last)));
}

enum { START_BYTES = 9 };

static size_t read_start(tl_ctx *ctx, const char *path, char *start)
{
    if (tl_path_is_address(path))
        return tl_object_read(ctx, (tl_object_range){.address = path, .size = START_BYTES}, start);
    FILE *stream = tl_file_open(ctx, path, NULL);
    return stream ? fread(start, 1, START_BYTES, stream) : 0;
}

/* `start` has the file's first bytes, and zeros after them. A PyTorch file is a ZIP archive, and a
 * safetensors file has its JSON header behind a length of 8 bytes. */
static void read_by_format(tl_ctx *ctx, tl_checkpoint *checkpoint, const char *start, size_t length)
{
    if (tl_after(start, "PK\3\4"))
        tl_anemoi_read(ctx, checkpoint);
    else if (start[8] == '{')
        tl_native_read(ctx, checkpoint);
    else if (tl_after(start, "version h"))
        tl_fail(ctx, "this is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
    else
        tl_fail(ctx, "%s; give Anemoi's .ckpt or tlkit's .safetensors file",
                length > 0 ? "this is not a checkpoint" : "the file is empty");
}

bool tl_checkpoint_is_meant(tl_ctx *ctx, const char *path)
{
    if (tl_among(tl_lower(ctx, tl_last_part(path)), "ckpt safetensors pt pth"))
        return true;
    char start[START_BYTES + 1] = "";
    size_t length = read_start(ctx, path, start);
    return length == 0 || tl_after(start, "PK\3\4") || (start[7] == 0 && start[8] == '{') ||
           tl_after(start, "version h");
}

tl_checkpoint *tl_checkpoint_examine(tl_ctx *ctx, const char *path)
{
    path = tl_address_admit(ctx, path);
    const char *file = tl_checkpoint_file(ctx, path);
    if (!tl_equal(path, file) && !tl_equal(tl_path_name(ctx, file), TL_LAST_FILE))
        tl_note(ctx, "weights     the run's folder stands for %s", file);

    char start[START_BYTES + 1] = "";
    size_t length = read_start(ctx, file, start);

    tl_checkpoint *checkpoint = TL_NEW(ctx, tl_checkpoint, 1);
    checkpoint->path = file;
    checkpoint->index = tl_json_own(ctx, json_object());
    tl_scope scope = tl_scope_labelled(ctx, file);
    read_by_format(ctx, checkpoint, start, length);
    if (checkpoint->config && tl_ok(ctx)) {
        check_graphs(ctx, checkpoint);
        check_tensors(ctx, checkpoint);
        /* In a file of tlkit's own, such a fault is damage. */
        if (!checkpoint->file)
            tl_obstacles_catch(ctx, checkpoint->description);
    }
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? checkpoint : NULL;
}

tl_checkpoint *tl_checkpoint_read(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = tl_checkpoint_examine(ctx, path);
    if (checkpoint)
        tl_obstacles_refuse(ctx, checkpoint);
    return tl_ok(ctx) ? checkpoint : NULL;
}

tl_checkpoint *tl_checkpoint_open_with_graphs(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = tl_checkpoint_read(ctx, path);
    if (checkpoint && checkpoint->n_graphs == 0)
        tl_fail(ctx, "%s is a %s, and this needs a model on a graph; give another checkpoint", path,
                checkpoint->family);
    return tl_ok(ctx) ? checkpoint : NULL;
}

tl_checkpoint *tl_checkpoint_open(tl_ctx *ctx, const char *path)
{
    tl_checkpoint *checkpoint = tl_checkpoint_open_with_graphs(ctx, path);
    if (checkpoint && !checkpoint->config)
        tl_fail(ctx, "%s is a graph and has no weights; give a checkpoint, and this file as graph.file",
                path);
    return tl_ok(ctx) ? checkpoint : NULL;
}
