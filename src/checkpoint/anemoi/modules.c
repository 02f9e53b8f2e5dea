/* The modules that an inference checkpoint pickles. Anemoi forecasts with these and not with the config, so
 * each must be one that tlkit knows, and must agree with the config. Norms, activations and the
 * parts of an MLP come from model/kinds.h, and boundings from bounds.h. */
#include "base/text.h"
#include "checkpoint/anemoi/bounds.h"
#include "checkpoint/anemoi/kinds.h"
#include "checkpoint/anemoi/multi_domain.h"
#include "checkpoint/anemoi/processors.h"

#include <stdlib.h>

#define ANYWHERE .names = NULL
#define UNDER(list) .names = (list)
#define PROCESSOR "default remap normalizer method_config method_kwargs methods data_indices"
#define BOUND "name_to_index name_to_index_stats variables data_index statistics"
#define EDGES "edge_attr edge_index_base edge_inc edge_dim"
#define STAGE                                                                                                \
    "num_chunks layer_factory gradient_checkpointing shard_strategy edge_attribute_names edge_index_name"

typedef struct {
    const char *classes; /* this list and the next two are parted by spaces */
    const char *names;   /* under which a parent may hold it; NULL for any */
    const char *free; /* patterns of attributes and buffers that the tensors show, or that change no number */
    const tl_rule *fixed; /* for the attributes that must have certain values */
} module_kind;

// clang-format off
static const tl_rule network[] = {{"n_step_output", TL_ONLY("1")}, {0}};
static const tl_rule block[] = {{"update_src_nodes", TL_OFF}, {0}};
static const tl_rule convolution[] = {
    {"aggr", TL_ONLY("add sum")}, {"flow", TL_ONLY("source_to_target")}, {"node_dim", TL_ONLY("0")}, {"dropout", TL_OFF}, {0}};
static const tl_rule gnn_convolution[] = {
    {"aggr", TL_ONLY("add sum")}, {"flow", TL_ONLY("source_to_target")}, {"node_dim", TL_ONLY("-2 0")}, {0}};
static const tl_rule updates_sources[] = {{"update_src_nodes", TL_ONLY("true")}, {0}};
static const tl_rule keeps_sources[] = {{"update_src_nodes", TL_OFF}, {0}};
static const tl_rule attention[] = {
    {"is_causal softcap use_alibi_slopes alibi_slopes use_rotary_embeddings", TL_OFF},
    {"dropout_p", TL_OFF, .bearing = TL_BEARS_ON_TRAINING},
    {"attention", TL_ONLY("<flash_attn_func>")}, /* the other function of anemoi-models 0.4.0 has no window */
    {0}};
static const tl_rule wrapper[] = {{"use_rotary_embeddings", TL_OFF}, {0}};
static const tl_rule skip[] = {{"step", TL_ONLY("-1")}, {0}};

static const module_kind kinds[] = {
    {"AnemoiModelInterface", ANYWHERE,
     "id config metadata graph_data statistics statistics_tendencies supporting_arrays data_indices forward "
     "multi_step n_step_input truncation_data", network},
    {"ModuleDict ModuleList Sequential OffloadWrapper", ANYWHERE, ""},

    {"Processors", ANYWHERE, "inverse first_run"},
    {"InputNormalizer", ANYWHERE, PROCESSOR},
    {TL_POST_PROCESSORS, ANYWHERE,
     PROCESSOR " num_*_vars index_*_output postprocessorfunctions statistics masking_variable*"},
    {TL_STATIC_IMPUTERS " " TL_DYNAMIC_IMPUTERS, ANYWHERE,
     PROCESSOR " num_*_vars index_training_* index_inference_* replacement nan_locations loss_mask_training"},

    {"AnemoiModelEncProcDec AnemoiEnsModelEncProcDec", UNDER("model"),
     "data_indices statistics multi_step n_step_input latent_skip num_channels num_input_channels* "
     "num_output_channels input_dim input_dim_latent target_dim output_dim layer_kernels* "
     "supports_sharded_input dataset_names input_datasets target_datasets dataset2encoder dataset2decoder "
     "encoder2datasets decoder2datasets encoder_fusing_strategy decoders_target_input "
     "truncation A_down A_up condition_on_residual", network},
    {"NamedNodesAttributes", ANYWHERE, "latlons_* num_nodes attr_ndims num_trainable_parameters"},
    {"TrainableTensor", ANYWHERE, ""},
    {"StaticGraphProvider NoOpGraphProvider", ANYWHERE, EDGES " perm trainable_layout_version"},
    {"SumAggregator", UNDER("latent_aggregator"), "input_channels source_channels source_names gradient_checkpointing"},

    {"GraphTransformerForwardMapper GraphTransformerBackwardMapper", ANYWHERE,
     STAGE " " EDGES " in_channels_src in_channels_dst hidden_dim out_channels_dst activation"},
    {"GraphTransformerProcessor TransformerProcessor", UNDER("processor"),
     STAGE " " EDGES " num_channels num_layers chunk_size"},
    {"GraphTransformerProcessorChunk TransformerProcessorChunk", ANYWHERE, "num_channels num_layers"},
    {"GraphTransformerMapperBlock GraphTransformerProcessorBlock", ANYWHERE,
     "num_heads qk_norm out_channels_conv attn_channels num_chunks shard_strategy graph_attention_backend conv act_func",
     block},
    {"GraphTransformerConv", UNDER("conv"), "out_channels decomposed_layers inspector fuse", convolution},
    {"SumAggregation", UNDER("aggr_module"), ""},
    {"TransformerProcessorBlock", ANYWHERE, ""},
    {"MultiHeadSelfAttention", UNDER("attention"),
     "num_heads qk_norm window_size embed_dim head_dim attn_channels attention_implementation", attention},
    {"SDPAAttentionWrapper FlashAttentionWrapper", UNDER("attention"),
     "attention mask attn_mask create_mask window_size use_flash_attn_v[34]", wrapper},

    {"GNNForwardMapper GNNBackwardMapper", ANYWHERE,
     STAGE " " EDGES " in_channels_src in_channels_dst hidden_dim out_channels_dst activation"},
    {"GNNProcessor", UNDER("processor"), STAGE " " EDGES " num_channels num_layers chunk_size"},
    {"GNNProcessorChunk", ANYWHERE, "num_channels num_layers"},
    {"GraphConvProcessorBlock", ANYWHERE, "num_chunks update_src_nodes"},
    {"GraphConv", UNDER("conv"), "decomposed_layers inspector fuse", gnn_convolution},

    {"MLP", ANYWHERE, ""},
    {"Linear", ANYWHERE, "in_features out_features"},
    {"ConditionalLayerNorm", ANYWHERE, "autocast"},
    {"Identity", UNDER("emb_nodes_src edge_pre_mlp layer_norm_mlp_src node_src_mlp"), ""},
    {"NoiseConditioning NoiseInjector NoOpNoiseInjector", UNDER("noise_injector _noise_conditioning"),
     "noise_std noise_channels layer_factory inject_noise"},

    {"SkipConnection", ANYWHERE, "", skip},
    {"TruncatedConnection", ANYWHERE, ""},
    {"ProjectionGraphProvider", UNDER("provider_down provider_up noise_graph_provider"), "projection_matrix"},
    {"SparseProjector", UNDER("projector _sparse_projector project_down project_up noise_projector"),
     "autocast num_chunks projection_matrix"},
};

static const char *const bounding_attributes[] = {
    [TL_ABOVE_ZERO] = BOUND,
    [TL_ABOVE_MINIMUM] = BOUND " min_val normalizer norm_min_val",
    [TL_IN_INTERVAL] = BOUND " min_val max_val total_variable total_var",
    [TL_FRACTION] = BOUND " min_val max_val total_variable total_var",
};
// clang-format on

/* What the importer reads from the config, and the modules have too. */
static const char mirrored[] = "num_heads qk_norm window_size latent_skip noise_std min_val max_val";

typedef struct {
    const tl_py *module;
    const char *path, *name;
    const json_t *settings; /* the block of the config that built this module or one above it, or NULL */
    const tl_block_config *block; /* of the stage that the module belongs to, or NULL */
    int depth;
} place;

static const char *class_of(const tl_py *module)
{
    return module && module->kind == TL_PY_CALL ? tl_multi_domain_ordinary_class(module->text) : "no module";
}

/* The norm that tlkit's model has in this place, and its eps. The kind is NULL if the model has none. */
typedef struct {
    const tl_norm_kind *kind;
    double eps;
} expected_norm;

static expected_norm norm_at(place at)
{
    /* The output's norm and that within a conditional norm are always layer norms. */
    if (!at.block || tl_rule_matches(at.path, "*.node_data_extractor.* *.norm"))
        return (expected_norm){.kind = tl_kind_named(&tl_norm_kinds, "layer_norm")};
    if (tl_among(at.name, "q_norm k_norm"))
        return (expected_norm){at.block->qk_norm, at.block->qk_norm_eps};
    return (expected_norm){at.block->norm, at.block->norm_eps};
}

static void check_agreement(tl_ctx *ctx, place at, bool agrees)
{
    tl_check(ctx, agrees,
             "its module %s is %s, which its config lacks; give the checkpoint as anemoi-training wrote it",
             *at.path ? at.path : "at the top", class_of(at.module));
}

static void check_norm(tl_ctx *ctx, place at, const tl_norm_kind *norm)
{
    expected_norm expected = norm_at(at);
    check_agreement(ctx, at, norm == expected.kind);

    const tl_py *attribute = tl_py_get(at.module, "eps");
    const json_t *stated = attribute ? tl_py_json(ctx, attribute) : NULL;
    double own = json_is_number(stated) ? json_number_value(stated) : norm->eps,
           configured = tl_norm_kind_eps(norm, expected.eps);
    tl_check(
        ctx, (float)own == (float)configured,
        "its module %s.eps is %g, but its config has %g; give the checkpoint as anemoi-training wrote it",
        at.path, own, configured);
}

/* The path of a part of an MLP without the number of its layer, since a GNN's MLPs have many such layers. */
static const char *within_layer(const char *path)
{
    const char *rest = tl_after(path, "mlp.");
    return rest + strspn(rest, "0123456789");
}

/* The entry of the block's kind of MLP that has the module's class in its place, or NULL. */
static const tl_anemoi_module *part_of_mlp(tl_ctx *ctx, place at)
{
    for (const tl_anemoi_module *part = at.block ? at.block->mlp->anemoi_modules : NULL; part && part->path;
         part++)
        if (part->class && tl_equal(tl_last_part(part->class), class_of(at.module)) &&
            tl_rule_matches(at.path, tl_format(ctx, "*.mlp.[0-9]*%s", within_layer(part->path))))
            return part;
    return NULL;
}

/* What tlkit knows of the module. It has no classes if the module is unknown, or in the wrong place. */
static module_kind kind_of(tl_ctx *ctx, place at)
{
    const char *class = class_of(at.module);
    for (const module_kind *kind = kinds; kind < kinds + TL_COUNT(kinds); kind++) {
        bool in_place = !kind->names || !*at.name || tl_among(at.name, kind->names);
        if (tl_among(class, kind->classes))
            return in_place ? *kind : (module_kind){0};
    }

    if (tl_equal(class, "GraphConvMapperBlock"))
        return (module_kind){class, .free = "num_chunks",
                             .fixed = tl_after(at.path, "model.encoder.") ? updates_sources : keeps_sources};

    const tl_bounding *bounding = tl_bounds_named(class);
    if (bounding)
        return (module_kind){class, .free = bounding_attributes[bounding->form]};

    const tl_anemoi_module *part = part_of_mlp(ctx, at);
    if (part)
        return (module_kind){class, .free = "",
                             .fixed = tl_import_argument_rules(ctx, part->arguments, NULL)};

    const tl_norm_kind *norm = tl_import_kind(&tl_norm_kinds, class);
    if (norm) {
        check_norm(ctx, at, norm);
        return (module_kind){class, .free = "normalized_shape elementwise_affine",
                             .fixed = tl_import_argument_rules(ctx, norm->kind.anemoi_arguments, NULL)};
    }

    const tl_kind *activation = tl_import_kind(&tl_activation_kinds, class);
    if (activation && tl_rule_matches(at.name, "[1-9] [1-9][0-9] activation")) {
        check_agreement(ctx, at, at.block && activation == &at.block->activation->kind);
        return (module_kind){class, .free = "",
                             .fixed = tl_import_argument_rules(ctx, activation->anemoi_arguments, NULL)};
    }
    return (module_kind){0};
}

/* The block of the config from which Anemoi builds the module, or NULL if that is no module of its own. */
static const json_t *block_for(const tl_import *import, place at)
{
    const json_t *model = tl_json_at(import->config, "model");
    const char *class = class_of(at.module);
    if (tl_rule_matches(at.path, "*.processors.*"))
        return json_object_get(tl_import_processors(import), at.name);
    if (tl_rule_matches(class, "*Bounding"))
        return json_array_get(tl_import_setting(import, model, "bounding"), strtoul(at.name, NULL, 10));
    if (tl_rule_matches(class, "*Connection"))
        return tl_import_setting(import, model, "residual");
    if (tl_rule_matches(class, "*ForwardMapper"))
        return tl_import_stage(import, TL_ENCODER);
    if (tl_rule_matches(class, "*BackwardMapper"))
        return tl_import_stage(import, TL_DECODER);
    return tl_rule_matches(at.path, "model model.processor model.noise_injector") ? tl_json_at(model, at.name)
                                                                                  : NULL;
}

/* Whether the config must have a block for the module, since tlkit would otherwise leave it out. */
static bool needs_block(place at)
{
    return tl_rule_matches(at.path, "*.processors.*") ||
           tl_rule_matches(class_of(at.module), "*Bounding TruncatedConnection");
}

static void check_mirrored(tl_ctx *ctx, const char *path, const tl_py *attribute, const json_t *setting)
{
    bool is_scalar =
        attribute->kind == TL_PY_BOOL || attribute->kind == TL_PY_INT || attribute->kind == TL_PY_REAL;
    if (!is_scalar || !setting)
        return;

    const json_t *value = tl_py_json(ctx, attribute);
    bool same = json_is_number(value) && json_is_number(setting)
                    ? json_number_value(value) == json_number_value(setting)
                    : json_equal(value, setting);
    tl_check(ctx, same,
             "its %s is %s, but its config has %.100s; give the checkpoint as anemoi-training wrote it", path,
             tl_json_text(ctx, value, 0), tl_json_text(ctx, setting, 0));
}

/* Names with a leading underscore are caches and torch's own bookkeeping. */
static void check_attributes(tl_ctx *ctx, const tl_import *import, place at, const module_kind *kind,
                             const tl_py *attributes)
{
    const tl_py *fields = tl_py_fields(attributes);
    for (size_t i = 0; tl_ok(ctx) && i < tl_py_pairs(fields); i++) {
        const char *key = tl_py_text(fields->items[2 * i], "?");
        const tl_py *value = fields->items[2 * i + 1];
        if (*key == '_' || tl_equal(key, "training") || value->kind == TL_PY_NONE)
            continue;

        tl_scope scope = tl_scope_open(ctx);
        const char *path = tl_format(ctx, "module %s%s%.100s", at.path, *at.path ? "." : "", key);
        const tl_rule *rule = kind->fixed ? tl_rule_for(kind->fixed, key) : NULL;
        if (rule)
            tl_rule_check(ctx, import, path, tl_py_json(ctx, value), rule, TL_BEARS_ON_FORECASTS);
        else if (!tl_rule_matches(key, kind->free))
            tl_rule_refuse_key(ctx, import, TL_BEARS_ON_FORECASTS, path);
        else if (tl_among(key, mirrored))
            check_mirrored(ctx, path, value, tl_json_at(at.settings, key));
        tl_scope_close(ctx, scope);
    }
}

static void check_module(tl_ctx *ctx, const tl_import *import, place at, size_t *count)
{
    ++*count;
    if (!tl_require(ctx, at.depth < TL_MAX_NESTING && *count < TL_MAX_MODULES,
                    "its modules are nested over %d deep, or are over %d", TL_MAX_NESTING, TL_MAX_MODULES))
        return;

    /* Only models that forecast tendencies use those processors. ensemble.c reads tlkit's own one. */
    const json_t *own = block_for(import, at);
    if (tl_rule_matches(at.path, "pre_processors_tendencies post_processors_tendencies "
                                 "pre_processors.data.processors." TL_TRUNCATED_STATE) ||
        tl_import_is_idle(own))
        return;

    const char *class = class_of(at.module), *shown = *at.path ? at.path : "at the top";
    module_kind kind = kind_of(ctx, at);
    if (!tl_require(ctx, kind.classes,
                    "its module %s is %.100s, which tlkit cannot reproduce; use a model without it", shown,
                    class))
        return;
    check_agreement(ctx, at, own ? tl_equal(tl_import_class(own), class) : !needs_block(at));
    tl_check(ctx,
             tl_py_pairs(tl_py_get(at.module, "_forward_hooks")) == 0 &&
                 tl_py_pairs(tl_py_get(at.module, "_forward_pre_hooks")) == 0,
             "its module %s has a forward hook, which tlkit cannot run; use a model without it", shown);

    at.settings = own ? own : at.settings;
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (own == tl_import_stage(import, stage))
            at.block = &import->model->blocks[stage];
    tl_block_config of_noise = tl_model_noise_block(import->model);
    if (tl_equal(at.path, "model.noise_injector"))
        at.block = &of_noise;
    check_attributes(ctx, import, at, &kind, at.module);
    check_attributes(ctx, import, at, &kind, tl_py_get(at.module, "_buffers"));

    const tl_py *children = tl_py_fields(tl_py_get(at.module, "_modules"));
    for (size_t i = 0; tl_ok(ctx) && i < tl_py_pairs(children); i++) {
        tl_scope scope = tl_scope_open(ctx);
        const char *name = tl_py_text(children->items[2 * i], "?");
        place child = {.module = children->items[2 * i + 1],
                       .path = tl_format(ctx, "%s%s%.100s", at.path, *at.path ? "." : "", name),
                       .name = name,
                       .settings = at.settings,
                       .block = at.block,
                       .depth = at.depth + 1};
        if (child.module->kind != TL_PY_NONE)
            check_module(ctx, import, child, count);
        tl_scope_close(ctx, scope);
    }
}

const tl_py *tl_import_module(const tl_import *import, const tl_py *parent, const char *name)
{
    const tl_py *module = tl_py_get(tl_py_get(parent, "_modules"), name),
                *of_dataset = tl_py_get(tl_py_get(module, "_modules"), import->data);
    return of_dataset ? of_dataset : module;
}

void tl_import_check_modules(tl_ctx *ctx, const tl_import *import)
{
    const tl_py *root = tl_torch_root(import->file);
    if (!tl_ok(ctx) || tl_py_get(root, "state_dict"))
        return;

    size_t count = 0;
    check_module(ctx, import, (place){root, .path = "", .name = ""}, &count);

    const tl_py *bounds = tl_import_module(import, tl_import_module(import, root, "model"), "boundings");
    tl_check(ctx,
             tl_py_pairs(tl_py_get(bounds, "_modules")) ==
                 json_array_size(tl_import_setting(import, import->config, "model.bounding")),
             "its modules have other bounds than its model.bounding; give the checkpoint as anemoi-training "
             "wrote it");
}
