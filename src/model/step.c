/* One step of the model. With the states s_1 .. s_T at the points, and white noise z at the mesh nodes:
 *
 *     x_0 = block(sources: embed(points), targets: embed(mesh))                the encoder
 *     x_l = block(x_(l-1), noise: norm(MLP(z)))                                the processor's layers
 *     h   = block(sources: x_L + x_0, targets: embed(points))                  the decoder
 *     y   = bounds(W norm(h) + reference)
 *
 * The reference is s_T for a prognostic variable, perhaps truncated, and 0 for a diagnostic one. */
#include "model/step.h"

/* The step's inputs, as values of the tape. */
typedef struct {
    tl_tape *tape;
    const tl_model *model;
    tl_value states[TL_MAX_INPUT_TIMES]; /* oldest first */
    tl_value latest_prognostics;
    tl_value fixed[TL_SETS], learned[TL_SETS]; /* of the points and the mesh */
    tl_value white_noise;
    bool flag; /* an ensemble model is told when a step is not the first */
} step;

/* The weight's columns are the states, oldest first, then the fixed features, the learned ones, and any flag.
 * The mesh has only features. Each fixed feature comes as two terms (constants.c). */
static tl_value embed(const step *s, const tl_layer *layer, tl_set nodes, bool of_sources)
{
    int times = nodes == TL_POINTS ? s->model->config->input_times : 0;
    int64_t per_state = s->model->config->variables.n_inputs, features = times * per_state;
    tl_embedding_part parts[2 + TL_MAX_INPUT_TIMES] = {
        {.value = s->learned[nodes], .weight_column = features + TL_NODE_FEATURES},
        {.value = s->fixed[nodes], .weight_column = features, .copies = 2}};
    for (int age = 0; age < times; age++) {
        int time = times - 1 - age;
        parts[2 + age] = (tl_embedding_part){s->states[time], time * per_state, .order = &s->model->inputs};
    }
    return tl_op_embed((tl_embedding){layer, parts, 2 + times, of_sources, s->flag && nodes == TL_POINTS});
}

/* A tile of the encoder gathers the points that feed it, so only the other stages fetch rows of other shards.
 */
static void begin_stage(const step *s, int depth, tl_value stream)
{
    tl_set stage = tl_stage_at(s->model->config, depth);
    const tl_halo *halo = stage == TL_ENCODER ? NULL : &s->model->shard.halos[stage];
    tl_tape_begin_stage(s->tape, (tl_stage_plan){&s->model->tilings[stage], halo, depth, stream});
}

static tl_value block(const step *s, int depth, tl_value sources, tl_value targets, tl_value noise)
{
    const tl_model *model = s->model;
    tl_set edges = tl_stage_at(model->config, depth);
    tl_block_inputs inputs = {sources, targets, noise, model->fixed[edges], model->learned[edges]};
    return model->blocks[depth].kind->apply(model->blocks[depth].weights, inputs);
}

static tl_value encoder(const step *s)
{
    begin_stage(s, 0, NULL);
    tl_value points = embed(s, &s->model->embed_sources, TL_POINTS, true);
    tl_value mesh = embed(s, &s->model->embed_mesh, TL_MESH, false);
    return tl_tape_end_stage(block(s, 0, points, mesh, NULL));
}

static tl_value embedded_noise(const step *s)
{
    tl_tape_begin_stage(s->tape, (tl_stage_plan){.depth = 1});
    tl_value mixed = tl_mlp_apply(&s->model->noise_mlp, tl_tape_targets(s->white_noise));
    return tl_tape_end_stage(tl_op_layer_norm(&s->model->noise_norm, mixed));
}

static tl_value processor(const step *s, tl_value x)
{
    tl_value noise = s->white_noise ? embedded_noise(s) : NULL;
    for (int depth = 1; depth <= s->model->config->layers; depth++) {
        begin_stage(s, depth, x);
        tl_value sources = tl_tape_sources(x), targets = tl_tape_targets(x);
        x = tl_tape_end_stage(block(s, depth, sources, targets, noise));
    }
    return x;
}

/* Truncation (Lang et al., 2026) takes the latest state as a coarse grid has it, so that small-scale noise
 * does not pile up from step to step. */
static tl_value add_reference(const step *s, tl_value change)
{
    if (s->model->config->truncation > 0)
        return tl_op_add_round_trip(change, &s->model->truncation, s->latest_prognostics);
    return tl_op_add_to_first_columns(change, tl_tape_targets(s->latest_prognostics));
}

static void decoder(const step *s, tl_value latent)
{
    const tl_model *model = s->model;
    int depth = model->config->layers + 1;
    begin_stage(s, depth, NULL);
    tl_value points = embed(s, &model->embed_targets, TL_POINTS, false);
    tl_value h = block(s, depth, tl_tape_sources(latent), points, NULL);

    tl_value y =
        tl_op_linear_to_variables(&model->output, model->outputs, tl_op_layer_norm(&model->output_norm, h));
    y = add_reference(s, y);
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
    step s = {tl_tape_new(ctx, given.count), model, .flag = config->noise.channels > 0 && !given.is_first};
    for (int time = 0; time < config->input_times; time++)
        s.states[time] = state_input(ctx, &s, given, time, false);
    s.latest_prognostics = state_input(ctx, &s, given, config->input_times - 1, true);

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
