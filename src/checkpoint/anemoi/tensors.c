/* Anemoi's tensors, and what each is in tlkit's model. Their names have changed several times. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

#include <stdlib.h>

enum { MAX_TENSORS = 20000, MAX_NAME = 1000 };

typedef struct {
    const tl_stored_tensor **items;
    size_t count, modules;
} tensor_list;

/* Whether a pickled list or set of names has this one. Only its first entries are looked at. */
static bool is_listed(const char *name, const tl_py *names)
{
    for (size_t i = 0; i < TL_MAX_NESTING; i++)
        if (tl_equal(name, tl_py_text(tl_py_item(names, i), "")))
            return true;
    return false;
}

/* Adds the tensors of a pickled dictionary, apart from those whose names are in `left_out`. */
static void add_tensors(tl_ctx *ctx, const tl_import *import, tensor_list *list, const char *prefix,
                        const tl_py *tensors, const tl_py *left_out)
{
    tensors = tl_py_fields(tensors);
    for (size_t i = 0; tl_ok(ctx) && i < tl_py_pairs(tensors); i++) {
        const char *key = tl_py_text(tensors->items[2 * i], "?");
        const tl_py *tensor = tensors->items[2 * i + 1];
        if (tensor->kind == TL_PY_NONE || is_listed(key, left_out))
            continue;

        const char *name = tl_format(ctx, "%s%.*s", prefix, MAX_NAME, key);
        if (tl_require(ctx, list->count < MAX_TENSORS, "it has over %d tensors", MAX_TENSORS))
            list->items[list->count++] = tl_torch_tensor(ctx, import->file, tensor, name);
    }
}

/* Lists what Module.state_dict() would. */
static void add_module(tl_ctx *ctx, const tl_import *import, tensor_list *list, const char *prefix,
                       const tl_py *module, int depth)
{
    list->modules++;
    if (!tl_require(ctx, depth < TL_MAX_NESTING && list->modules < TL_MAX_MODULES,
                    "its modules are nested over %d deep, or are over %d", TL_MAX_NESTING, TL_MAX_MODULES))
        return;

    const tl_py *temporary = tl_py_get(module, "_non_persistent_buffers_set");
    add_tensors(ctx, import, list, prefix, tl_py_get(module, "_parameters"), NULL);
    add_tensors(ctx, import, list, prefix, tl_py_get(module, "_buffers"),
                tl_py_call(temporary, "set") ? tl_py_item(temporary->args, 0) : temporary);

    const tl_py *children = tl_py_fields(tl_py_get(module, "_modules"));
    for (size_t i = 0; tl_ok(ctx) && i < tl_py_pairs(children); i++) {
        /* The wrapper of cpu_offload adds nothing to the names. */
        const char *name = tl_py_text(children->items[2 * i], "?");
        bool wrapped = tl_equal(name, "_checkpoint_wrapped_module");
        add_module(ctx, import, list, wrapped ? prefix : tl_format(ctx, "%s%.100s.", prefix, name),
                   children->items[2 * i + 1], depth + 1);
    }
}

typedef struct {
    tl_import *import;
    int blocks_per_chunk;
    bool norm_in_mlp; /* node_dst_mlp starts with its layer norm */
    bool sorted_rows[TL_STAGES];
    const tl_stored_tensor *stored; /* the one at hand */
} namer;

/* Reads "<digits>." and moves past it. -1 if that is not what comes. */
static int take_index(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    char *end;
    long index = strtol(*text, &end, 10);
    if (digits == 0 || digits > 4 || *end != '.')
        return -1;
    *text = end + 1;
    return (int)index;
}

/* The dotted name without its first part, if that is `part`. */
static const char *skip(tl_ctx *ctx, const char *name, const char *part)
{
    const char *rest = tl_after(name, tl_format(ctx, "%s.", part));
    return rest ? rest : name;
}

/* Up to anemoi-models 0.4.1, a block's norms are numbered. Returns the later name, or else the same. */
static const char *with_named_norms(tl_ctx *ctx, tl_set stage, const char *name)
{
    const char *first = tl_after(name, "layer_norm1."), *second = tl_after(name, "layer_norm2.");
    bool is_mapper = stage != TL_PROCESSOR;
    if (first)
        return tl_format(ctx, "layer_norm_attention%s.%s", is_mapper ? "_src" : "", first);
    if (second)
        return tl_format(ctx, "layer_norm_%s.%s", is_mapper ? "attention_dest" : "mlp", second);
    return name;
}

/* tlkit's name for a tensor within a block. */
static const char *inside_block(tl_ctx *ctx, const namer *n, tl_set stage, const char *name)
{
    static const struct {
        const char *theirs, *ours;
    } prefixes[] = {{"layer_norm_mlp.", "layer_norm_mlp_dst."},
                    {"attention.lin_q.", "lin_query."},
                    {"attention.lin_k.", "lin_key."},
                    {"attention.lin_v.", "lin_value."},
                    {"attention.", ""},
                    {"mlp.mlp.", "node_dst_mlp.mlp."},
                    {"mlp.", "node_dst_mlp.mlp."}};
    name = with_named_norms(ctx, stage, name);
    for (size_t i = 0; i < TL_COUNT(prefixes); i++) {
        const char *rest = tl_after(name, prefixes[i].theirs);
        if (rest)
            return tl_format(ctx, "%s%s", prefixes[i].ours, rest);
    }

    /* Earlier releases number the MLP's layers directly, and may have its norm as the first. */
    const char *rest = tl_after(name, "node_dst_mlp.");
    int index = rest ? take_index(&rest) : -1;
    if (index < 0)
        return name;
    if (n->norm_in_mlp && index == 0)
        return tl_format(ctx, "layer_norm_mlp_dst.%s", rest);
    return tl_format(ctx, "node_dst_mlp.mlp.%d.%s", index - n->norm_in_mlp, rest);
}

static tl_checkpoint_tensor kept(const namer *n, const char *parameter)
{
    return (tl_checkpoint_tensor){.stored = n->stored, .parameter = parameter};
}

static tl_checkpoint_tensor dropped(const namer *n, const char *reason)
{
    return (tl_checkpoint_tensor){.stored = n->stored, .reason = reason};
}

/* From version 1 on, the learned rows of edges are sorted by target. */
static tl_checkpoint_tensor read_layout_version(tl_ctx *ctx, namer *n, tl_set stage)
{
    const int32_t *version = tl_stored_integers(ctx, n->stored);
    if (tl_require(ctx, n->stored->count == 1 && (*version == 0 || *version == 1),
                   "its %s is newer than 1, the last that tlkit knows", n->stored->name))
        n->sorted_rows[stage] = *version == 1;
    n->import->states_row_order = true;
    return dropped(n, "the order of the learned rows, which has been applied");
}

/* `name` starts with the layer's number or, in earlier releases, with that of its chunk. */
static tl_checkpoint_tensor name_in_layer(tl_ctx *ctx, const namer *n, const char *name)
{
    int layer = take_index(&name);
    const char *in_chunk = tl_after(name, "blocks.");
    if (in_chunk) {
        name = in_chunk;
        layer = layer * n->blocks_per_chunk + take_index(&name);
    }
    return kept(n, tl_format(ctx, "processor.proc.%d.%s", layer, inside_block(ctx, n, TL_PROCESSOR, name)));
}

/* In anemoi-models 0.4, the layers of a GNN's MLP stand under "model", and its norm has the odd number after
 * the last of them. */
static const char *with_later_mlp_names(tl_ctx *ctx, const char *name)
{
    const char *model = strstr(name, ".model."), *rest = model ? model + strlen(".model.") : "";
    int index = take_index(&rest);
    if (!model || index < 0)
        return name;
    const char *layer = index % 2 ? "layer_norm" : tl_format(ctx, "mlp.%d", index);
    return tl_format(ctx, "%.*s.%s.%s", (int)(model - name), name, layer, rest);
}

static tl_checkpoint_tensor name_in_stage(tl_ctx *ctx, namer *n, tl_set stage, const char *name)
{
    /* Later releases have a mapper for each dataset, or under a name from the config. */
    name = skip(ctx, name, n->import->data);
    const json_t *mappers =
        tl_json_at(n->import->config, stage == TL_ENCODER ? "model.encoders" : "model.decoders");
    if (stage != TL_PROCESSOR && json_object_size(mappers) == 1)
        name = skip(ctx, name, json_object_iter_key(json_object_iter((json_t *)mappers)));

    const char *stage_name = tl_set_names[stage];
    if (tl_equal(name, "trainable.trainable"))
        return kept(n, tl_format(ctx, "learned.%s", stage_name));
    if (tl_equal(name, "edge_inc"))
        return dropped(n, "node counts, which the graph gives");
    if (tl_equal(name, "trainable_layout_version"))
        return read_layout_version(ctx, n, stage);

    name = with_later_mlp_names(ctx, name);
    const char *in_block = tl_after(name, "proc.");
    if (!in_block)
        return kept(n, tl_format(ctx, "%s.%s", stage_name, name));
    if (stage == TL_PROCESSOR)
        return name_in_layer(ctx, n, in_block);
    return kept(n, tl_format(ctx, "%s.proc.%s", stage_name, inside_block(ctx, n, stage, in_block)));
}

/* Anemoi's transfer learning keeps the old coordinates if a new graph has as many nodes. */
static void check_coordinates(tl_ctx *ctx, const tl_stored_tensor *stored, const tl_nodes *nodes)
{
    tl_scope scope = tl_scope_open(ctx);
    const float *values = tl_stored_floats(ctx, stored);
    bool same = values && stored->count == 4 * nodes->count;

    /* A node has the sines of its latitude and longitude, and then their cosines. */
    double tolerance = tl_dtype_size(stored->type) == 2 ? 1e-2 : 1e-5;
    for (size_t i = 0; same && i < stored->count; i++) {
        double angle = nodes->radians[i / 4 * 2 + i % 2];
        same = fabs(values[i] - (i % 4 < 2 ? sin(angle) : cos(angle))) < tolerance;
    }

    tl_check(ctx, same,
             "its %s are not the coordinates of its graph, so it was trained with those of another; start "
             "from its parent",
             stored->name);
    tl_scope_close(ctx, scope);
}

static tl_checkpoint_tensor name_in_nodes(tl_ctx *ctx, const namer *n, const char *name)
{
    const tl_graph *graph = n->import->checkpoint->graphs;
    name = skip(ctx, name, n->import->data);
    for (tl_set set = TL_POINTS; set <= TL_MESH; set++) {
        const char *nodes = set == TL_POINTS ? n->import->data : n->import->hidden;
        if (tl_equal(name, tl_format(ctx, "trainable_tensors.%s.trainable", nodes)))
            return kept(n, tl_format(ctx, "learned.%s", tl_set_names[set]));
        if (tl_equal(name, tl_format(ctx, "latlons_%s", nodes))) {
            check_coordinates(ctx, n->stored, set == TL_POINTS ? &graph->points : &graph->mesh);
            return dropped(n, "coordinates, which the graph gives");
        }
    }
    if (tl_after(name, "trainable_tensors.") || tl_after(name, "latlons_"))
        return dropped(n, "features of nodes that no stage of the model reads");
    return kept(n, n->stored->name);
}

static tl_checkpoint_tensor name_in_bounds(tl_ctx *ctx, const namer *n, const char *name)
{
    name = skip(ctx, name, n->import->data);
    int index = take_index(&name);
    if (!tl_equal(name, "norm_min_val"))
        return kept(n, n->stored->name);

    const float *values = tl_stored_floats(ctx, n->stored);
    json_t *list = json_array();
    for (size_t i = 0; values && i < TL_MIN(n->stored->count, TL_MAX_VARIABLES); i++)
        json_array_append_new(list, tl_json_real(values[i]));
    json_object_set_new(n->import->minima, tl_format(ctx, "%d", index), list);
    return dropped(n, "bounds, which the description keeps");
}

static tl_checkpoint_tensor name_in_model(tl_ctx *ctx, namer *n, const char *name)
{
    const char *dot = strchr(name, '.'), *rest = dot ? dot + 1 : "";
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const char *suffix = tl_after(name, tl_set_names[stage]);
        if (suffix && (*suffix == '.' || tl_after(suffix, "_graph_provider.")))
            return name_in_stage(ctx, n, stage, rest);
    }

    if (tl_after(name, "node_attributes."))
        return name_in_nodes(ctx, n, rest);
    if (tl_after(name, "noise_injector."))
        return kept(n, tl_format(ctx, "noise_injector.%s", skip(ctx, rest, "_noise_conditioning")));
    if (tl_after(name, "boundings."))
        return name_in_bounds(ctx, n, rest);
    return kept(n, n->stored->name);
}

static bool same_values(tl_ctx *ctx, const tl_stored_tensor *a, const tl_stored_tensor *b)
{
    tl_scope scope = tl_scope_open(ctx);
    const float *one = tl_stored_floats(ctx, a), *two = tl_stored_floats(ctx, b);
    bool same = one && two && a->count == b->count && memcmp(one, two, a->count * sizeof *one) == 0;
    tl_scope_close(ctx, scope);
    return same;
}

/* The pre-processor gives the normaliser's two buffers, and the post-processor must repeat them. */
static void read_normaliser(tl_ctx *ctx, const namer *n, bool is_pre_processor)
{
    const char *name = n->stored->name;
    const tl_stored_tensor **known =
        tl_equal(tl_last_part(name), "_norm_mul") ? &n->import->norm_mul : &n->import->norm_add;
    if (is_pre_processor) {
        tl_check(ctx, !*known, "it has several normalisers; tlkit runs models with one");
        *known = n->stored;
    } else if (*known) {
        tl_check(ctx, same_values(ctx, *known, n->stored),
                 "its %s does not undo its normaliser; tlkit runs models with one", name);
    }
}

/* What is not recognised keeps its name, and is refused later as a parameter that the model lacks. */
static tl_checkpoint_tensor name_tensor(tl_ctx *ctx, namer *n)
{
    const char *name = n->stored->name, *in_model = tl_after(name, "model.model.");
    if (in_model)
        return name_in_model(ctx, n, in_model);
    if (tl_after(name, "loss.") || tl_after(name, "metrics."))
        return dropped(n, "weights of the loss, which the graph and the description give");
    if (tl_equal(name, "output_mask.mask"))
        return dropped(n, "the output mask, which the graph gives");
    if (tl_after(name, "model.pre_processors_tendencies.") ||
        tl_after(name, "model.post_processors_tendencies."))
        return dropped(n, "a normaliser of tendencies, which this model does not use");

    bool is_pre_processor = tl_after(name, "model.pre_processors."),
         is_post_processor = tl_after(name, "model.post_processors.");
    bool has_values = tl_among(tl_last_part(name), "_norm_mul _norm_add"),
         has_indices = tl_among(tl_last_part(name), "_input_idx _output_idx _model_output_idx");
    if (!(is_pre_processor || is_post_processor) || !(has_values || has_indices))
        return kept(n, name);
    if (has_values)
        read_normaliser(ctx, n, is_pre_processor);
    return dropped(n, "the normaliser, which the description keeps");
}

/* A mapper lists one of its two norms again as layer_norm_attention. For such a tensor, this returns the rest
 * of its name, such as "weight", and else NULL. */
static const char *mapper_alias(const tl_checkpoint_tensor *entry)
{
    if (!entry->parameter)
        return NULL;
    const char *rest = tl_after(entry->parameter, "encoder.proc.layer_norm_attention.");
    return rest ? rest : tl_after(entry->parameter, "decoder.proc.layer_norm_attention.");
}

/* The norm of sources or of targets that shares the alias's storage, or else has its values; or NULL. */
static const tl_checkpoint_tensor *norm_behind(tl_ctx *ctx, const tl_checkpoint *checkpoint,
                                               const tl_checkpoint_tensor *alias)
{
    static const char *const sides[] = {"src", "dest"};
    int stage_length = (int)strcspn(alias->parameter, ".");
    const tl_checkpoint_tensor *found = NULL;
    for (size_t s = 0; s < TL_COUNT(sides); s++) {
        const char *name = tl_format(ctx, "%.*s.proc.layer_norm_attention_%s.%s", stage_length,
                                     alias->parameter, sides[s], mapper_alias(alias));
        const tl_checkpoint_tensor *norm = tl_checkpoint_entry(checkpoint, name);
        if (!norm)
            continue;
        if (norm->stored->where == alias->stored->where ||
            (!found && same_values(ctx, alias->stored, norm->stored)))
            found = norm;
    }
    return found;
}

/* The checkpoint's entry that has this tensor, under this name or another. NULL if the model needs none. */
static const tl_checkpoint_tensor *original_of(tl_ctx *ctx, const tl_checkpoint *checkpoint,
                                               const tl_checkpoint_tensor *entry)
{
    if (!entry->parameter)
        return NULL;

    const tl_checkpoint_tensor *original = mapper_alias(entry)
                                               ? norm_behind(ctx, checkpoint, entry)
                                               : tl_checkpoint_entry(checkpoint, entry->parameter);
    bool is_itself = original && original->stored == entry->stored;
    tl_check(ctx, is_itself || (original && same_values(ctx, entry->stored, original->stored)),
             "the tensor %s should repeat another one, but differs from it", entry->stored->name);
    return original;
}

/* The optimiser numbers the parameters in the order in which they first appear. Frozen ones are not in it. */
static void add_moments(tl_ctx *ctx, const tl_import *import, tl_checkpoint_tensor **order, size_t count)
{
    const tl_py *state = tl_py_fields(
        tl_py_get(tl_py_item(tl_py_get(tl_torch_root(import->file), "optimizer_states"), 0), "state"));
    static const char *const names[TL_MOMENTS] = {"exp_avg", "exp_avg_sq"};
    const tl_py *first = tl_py_item(state, 1);
    bool is_adam =
        tl_py_get(first, "step") && tl_py_pairs(first) == 1 + TL_MOMENTS && tl_py_get(first, names[1]);
    if (tl_py_pairs(state) != count || !is_adam)
        return;

    /* The numbers skip any parameter that the model never reads, such as the rows of a truncation's nodes. */
    for (size_t i = 1; i < count; i++)
        if (tl_py_int(state->items[2 * i], -1) <= tl_py_int(state->items[2 * i - 2], -1))
            return;
    for (size_t i = 0; i < count; i++)
        for (int m = 0; m < TL_MOMENTS; m++)
            order[i]->moments[m] =
                tl_torch_tensor(ctx, import->file, tl_py_get(state->items[2 * i + 1], names[m]), names[m]);

    const int32_t *step = tl_stored_integers(
        ctx, tl_torch_tensor(ctx, import->file, tl_py_get(first, "step"), "the optimiser's step"));
    if (step)
        json_object_set_new(import->checkpoint->description, "optimiser_step", json_integer(*step));
}

/* Gives the checkpoint an entry for each tensor. Only the first of a parameter's names stands for it. */
static void enter_all(tl_ctx *ctx, const tl_import *import, const tl_checkpoint_tensor *named, size_t count)
{
    tl_checkpoint *checkpoint = import->checkpoint;
    checkpoint->entries = TL_NEW(ctx, tl_checkpoint_tensor, count);
    for (size_t i = 0; i < count; i++)
        if (named[i].parameter && !mapper_alias(&named[i]) &&
            !tl_checkpoint_entry(checkpoint, named[i].parameter))
            tl_checkpoint_add(checkpoint, named[i]);

    tl_checkpoint_tensor **order = TL_NEW(ctx, tl_checkpoint_tensor *, count);
    bool *is_in_order = TL_NEW(ctx, bool, count);
    size_t n_ordered = 0;
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        const tl_checkpoint_tensor *original = original_of(ctx, checkpoint, &named[i]);
        if (!original) {
            tl_checkpoint_add(checkpoint,
                              (tl_checkpoint_tensor){.stored = named[i].stored, .reason = named[i].reason});
            continue;
        }
        if (original->stored != named[i].stored)
            tl_checkpoint_add(checkpoint,
                              (tl_checkpoint_tensor){.stored = named[i].stored,
                                                     .reason = "a second name of a tensor that is used"});

        size_t position = (size_t)(original - checkpoint->entries);
        if (!is_in_order[position])
            order[n_ordered++] = &checkpoint->entries[position];
        is_in_order[position] = true;
    }

    if (tl_ok(ctx))
        add_moments(ctx, import, order, n_ordered);
}

/* Transformers of 2025 and before have one matrix for queries, keys and values. It becomes three views. */
static void split_qkv(tl_ctx *ctx, tensor_list *list)
{
    for (size_t i = 0, count = list->count; i < count; i++) {
        const tl_stored_tensor *whole = list->items[i];
        const char *end = strstr(whole->name, "qkv.weight");
        if (!end || whole->rank != 2 || whole->shape[0] % 3 != 0 || list->count + 2 > MAX_TENSORS)
            continue;

        for (int part = 0; part < 3; part++) {
            tl_stored_tensor *view = TL_NEW(ctx, tl_stored_tensor, 1);
            *view = *whole;
            view->name = tl_format(ctx, "%.*s%c.weight", (int)(end - whole->name), whole->name, "qkv"[part]);
            view->shape[0] /= 3;
            view->offset += part * view->shape[0] * view->strides[0];
            tl_stored_check(ctx, view);
            if (part == 0)
                list->items[i] = view;
            else
                list->items[list->count++] = view;
        }
    }
}

/* Finds out from the names how the release lays out its blocks. */
static namer namer_for(tl_import *import, const tensor_list *list)
{
    namer n = {.import = import};
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->items[i]->name, *block = strstr(name, ".blocks.");
        block = block ? block + strlen(".blocks.") : "";
        int index = take_index(&block);
        n.blocks_per_chunk = TL_MAX(n.blocks_per_chunk, index + 1);
        n.norm_in_mlp |= strstr(name, ".node_dst_mlp.3.") != NULL;
    }
    return n;
}

void tl_import_tensors(tl_ctx *ctx, tl_import *import)
{
    const tl_py *root = tl_torch_root(import->file);
    tensor_list list = {.items = TL_NEW(ctx, const tl_stored_tensor *, MAX_TENSORS)};
    if (tl_py_get(root, "state_dict"))
        add_tensors(ctx, import, &list, "", tl_py_get(root, "state_dict"), NULL);
    else
        add_module(ctx, import, &list, "model.", root, 0);
    if (!tl_ok(ctx))
        return;
    split_qkv(ctx, &list);

    namer n = namer_for(import, &list);
    import->minima = tl_json_own(ctx, json_object());
    tl_checkpoint_tensor *named = TL_NEW(ctx, tl_checkpoint_tensor, list.count);
    for (size_t i = 0; i < list.count; i++) {
        n.stored = list.items[i];
        named[i] = name_tensor(ctx, &n);
    }

    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (n.sorted_rows[stage])
            import->checkpoint->rows[stage] = NULL;
    enter_all(ctx, import, named, list.count);
}
