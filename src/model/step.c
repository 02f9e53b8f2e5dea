/* One step of the model. With the states s_1 .. s_T at the points, and white noise z at the mesh nodes:
 *
 *     x_0 = block(sources: embed(points), targets: embed(mesh))                the encoder
 *     x_l = block(x_(l-1), noise: norm(MLP(z)))                                the processor's layers
 *     h   = block(sources: x_L + x_0, targets: embed(points))                  the decoder
 *     y   = bounds(W norm(h) + reference)
 *
 * The reference is s_T for a prognostic variable, perhaps truncated, and 0 for a diagnostic one. A model may
 * embed it with the points. Injected noise reaches no block: the processor starts from W [x_0, norm(MLP(z))].
 *
 * A GNN embeds by MLPs, and embeds its edges too. Its decoder's targets are the points as the encoder has
 * updated them, and an MLP takes the place of W norm(h). */
#include "model/step.h"

#include "base/ops.h"

/* The step's inputs, as values of the tape. */
typedef struct {
    tl_tape *tape;
    const tl_model *model;
    tl_value states[TL_MAX_INPUT_TIMES];       /* oldest first */
    tl_value reference;                        /* of the prognostic variables */
    tl_value fixed[TL_SETS], learned[TL_SETS]; /* of the points and the mesh */
    tl_value white_noise;
    bool flag; /* an ensemble model is told when a step is not the first */
} step;

/* The weight's columns are the states, oldest first, then any reference, the fixed features, the learned
 * ones, and any flag. The mesh has only features. Each fixed feature comes as two terms (constants.c). */
static tl_value embed(const step *s, const tl_deep_mlp *mlp, tl_set nodes, tl_side side)
{
    int times = nodes == TL_POINTS ? s->model->config->input_times : 0;
    int of_reference = nodes == TL_POINTS ? tl_model_reference_inputs(s->model->config) : 0;
    int64_t per_state = s->model->config->variables.n_inputs, features = times * per_state + of_reference;
    tl_embedding_part parts[3 + TL_MAX_INPUT_TIMES] = {
        {.value = s->learned[nodes], .weight_column = features + TL_NODE_FEATURES},
        {.value = s->fixed[nodes], .weight_column = features, .copies = 2},
        {.value = of_reference > 0 ? s->reference : NULL, .weight_column = times * per_state}};
    for (int age = 0; age < times; age++) {
        int time = times - 1 - age;
        parts[3 + age] = (tl_embedding_part){s->states[time], time * per_state, .order = &s->model->inputs};
    }

    tl_layer first = tl_deep_mlp_first(mlp);
    tl_embedding embedding = {&first,
                              parts,
                              3 + times,
                              side,
                              .flag = s->flag && nodes == TL_POINTS,
                              .is_hidden = mlp->n_hidden > 0,
                              .nodes = (int64_t)tl_set_size(s->model->graph, nodes)};
    return tl_deep_mlp_rest(mlp, tl_op_embed(embedding));
}

/* A tile of the encoder gathers the points that feed it, so only the other stages fetch rows of other shards.
 */
static void begin_stage(const step *s, int depth, tl_value stream)
{
    tl_set stage = tl_stage_at(s->model->config, depth);
    const tl_halo *halo = stage == TL_ENCODER ? NULL : &s->model->shard.halos[stage];
    tl_tape_begin_stage(s->tape, (tl_stage_plan){&s->model->tilings[stage], halo, depth, stream});
}

/* Takes the sources, the targets and any noise. A GNN's block may also be given the states of its edges, and
 * otherwise embeds their features. */
static tl_stage_results block(const step *s, int depth, tl_block_inputs in)
{
    const tl_model *model = s->model;
    const tl_block *own = &model->blocks[depth];
    tl_set stage = tl_stage_at(model->config, depth);
    in.tape = s->tape;
    in.edge_features = model->fixed[stage];
    in.learned_edges = model->learned[stage];

    if (own->kind->is_gnn && !in.edges) {
        tl_layer first = tl_deep_mlp_first(&model->embed_edges[stage]);
        in.edges = tl_deep_mlp_rest(&model->embed_edges[stage], tl_edge_layer_apply(&first, in));
    }
    return own->kind->apply(own->weights, in);
}

static tl_value encoder(const step *s)
{
    begin_stage(s, 0, NULL);
    tl_value points = embed(s, &s->model->embed_sources, TL_POINTS, TL_SOURCES);
    tl_value mesh = embed(s, &s->model->embed_mesh, TL_MESH, TL_TARGETS);
    return tl_tape_end_stage(block(s, 0, (tl_block_inputs){.sources = points, .targets = mesh}).targets);
}

static tl_value embedded_noise(const step *s)
{
    tl_tape_begin_stage(s->tape, (tl_stage_plan){.depth = 1});
    tl_value mixed = tl_mlp_apply(&s->model->noise_mlp, tl_tape_targets(s->white_noise));
    return tl_tape_end_stage(tl_norm_apply(&s->model->noise_norm, mixed, NULL));
}

static tl_tensor side_by_side(tl_ctx *ctx, const tl_tensor *inputs, const tl_tensor *weights,
                              double parameter)
{
    (void)weights, (void)parameter;
    return tl_cat(ctx, 1, inputs, 2);
}

static tl_value inject(const step *s, tl_value x, tl_value noise)
{
    const tl_model *model = s->model;
    tl_tape_begin_stage(s->tape,
                        (tl_stage_plan){.tiling = &model->tilings[TL_PROCESSOR], .depth = 1, .stream = x});
    tl_formula_operands both = {.columns = model->config->channels + model->config->noise.channels};
    both.inputs[0] = tl_tape_targets(x);
    both.inputs[1] = tl_tape_targets(noise);
    return tl_tape_end_stage(tl_op_linear(&model->noise_projection, tl_op_formula(side_by_side, both)));
}

static tl_value processor(const step *s, tl_value x)
{
    tl_value noise = s->white_noise ? embedded_noise(s) : NULL;
    if (s->model->config->noise.injected) {
        x = inject(s, x, noise);
        noise = NULL;
    }

    int layers = s->model->config->layers;
    tl_stage_results state = {.targets = x};
    for (int depth = 1; depth <= layers; depth++) {
        begin_stage(s, depth, state.targets);
        tl_block_inputs in = {.noise = noise};
        in.sources = tl_tape_sources(state.targets);
        in.targets = tl_tape_targets(state.targets);
        in.edges = state.edges ? tl_tape_edges(state.edges) : NULL;

        tl_stage_results results = block(s, depth, in);
        if (depth == layers)
            results.edges = NULL;
        state = tl_tape_end_stage_with_edges(results);
    }
    return state.targets;
}

/* What a GNN's encoder makes of a point depends on that point alone. So each tile of the decoder computes it,
 * and no matrix has a row of channels for every point. */
static tl_value decoder_targets(const step *s)
{
    const tl_block *encoder = &s->model->blocks[0];
    if (!encoder->kind->is_gnn)
        return embed(s, &s->model->embed_targets, TL_POINTS, TL_TARGETS);
    return encoder->kind->update_sources(encoder->weights,
                                         embed(s, &s->model->embed_sources, TL_POINTS, TL_TARGETS));
}

/* The input of the layer that gives the outputs. */
static tl_value before_output(const tl_model *model, tl_value h)
{
    if (model->output.n_hidden == 0)
        return tl_op_layer_norm(&model->output_norm, h);
    tl_layer first = tl_deep_mlp_first(&model->output);
    return tl_deep_mlp_middle(&model->output, tl_op_linear(&first, h));
}

static void decoder(const step *s, tl_value latent)
{
    const tl_model *model = s->model;
    int depth = model->config->layers + 1;
    begin_stage(s, depth, NULL);
    tl_value points = decoder_targets(s);
    tl_value h =
        block(s, depth, (tl_block_inputs){.sources = tl_tape_sources(latent), .targets = points}).targets;

    tl_value y = tl_op_linear_to_variables(&model->output.last, model->outputs, before_output(model, h));
    y = tl_op_add_to_first_columns(y, tl_tape_targets(s->reference));
    for (int b = 0; b < model->config->n_bounds; b++)
        y = tl_op_bound(&model->bounds[b], y);
    tl_tape_end_stage(y);
}

/* The state of one time, or only its prognostic columns. */
static tl_value state_input(tl_ctx *ctx, const step *s, tl_step_inputs given, int time, bool prognostics)
{
    tl_weights *states = TL_NEW(ctx, tl_weights, (size_t)given.count);
    for (int m = 0; m < given.count; m++) {
        const tl_member_inputs *member = &given.members[m];
        states[m].value = prognostics ? tl_prognostics(s->model, member->states[time]) : member->states[time];
        states[m].gradient = member->d_states ? member->d_states[time] : TL_NO_MATRIX;
    }
    return given.is_first ? tl_tape_shared_input(s->tape, states[0]) : tl_tape_member_input(s->tape, states);
}

static step begin_step(tl_ctx *ctx, const tl_model *model, tl_step_inputs given)
{
    const tl_model_config *config = model->config;
    step s = {tl_tape_new(ctx, given.count), model, .flag = tl_model_is_ensemble(config) && !given.is_first};
    if (given.on_gpu)
        tl_tape_plan_for_gpu(s.tape);
    for (int time = 0; time < config->input_times; time++)
        s.states[time] = state_input(ctx, &s, given, time, false);

    /* Truncation (Lang et al., 2026) takes the latest state as a coarse grid has it, so that small-scale
     * noise does not pile up from step to step. */
    s.reference = state_input(ctx, &s, given, config->input_times - 1, true);
    if (config->truncation > 0)
        s.reference = tl_op_round_trip(&model->truncation, s.reference);

    for (tl_set nodes = TL_STAGES; nodes < TL_SETS; nodes++) {
        s.fixed[nodes] = tl_tape_shared_input(s.tape, (tl_weights){.value = model->fixed[nodes]});
        s.learned[nodes] = tl_tape_shared_input(s.tape, model->learned[nodes]);
    }

    tl_weights *noise = TL_NEW(ctx, tl_weights, (size_t)given.count);
    for (int m = 0; m < given.count; m++)
        noise[m].value = given.members[m].white_noise;
    s.white_noise = tl_tape_member_input(s.tape, noise);
    return s;
}

tl_tape *tl_step_record(tl_ctx *ctx, const tl_model *model, tl_step_inputs inputs)
{
    step s = begin_step(ctx, model, inputs);
    tl_value encoded = encoder(&s);
    tl_value latent = processor(&s, encoded);
    if (model->config->latent_skip)
        latent = tl_op_add(latent, encoded);
    decoder(&s, latent);
    return s.tape;
}
