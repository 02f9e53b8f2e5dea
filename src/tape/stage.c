/* A pass prepares the weights, computes what follows from the sources alone, and then takes one tile after
 * another. Backward takes each tile back as soon as it has its values, and the sources after the last. */
#include "tape/stage.h"

#include "kernels/linear.h"
#include "tape/slots.h"

typedef struct {
    tl_replay at;
    const tl_sink *sink;
    bool backward;
    int64_t n_tiles, tile_index;
    tl_matrix destinations; /* of the tile's results: [member x row, column] */
} pass;

/* Sources are computed once for all tiles, unless each tile gathers its own. */
static bool is_per_tile(const pass *p, tl_value node)
{
    return node->side != TL_SOURCES || tl_stage_gathers(p->at.stage);
}

/* Whether it belongs to the part of the stage that is being run: the tile, or what comes before all tiles. */
static bool is_due(const pass *p, tl_value node)
{
    return is_per_tile(p, node) == (p->at.tile != NULL);
}

static bool is_shared(const pass *p, tl_value node)
{
    return node->shared && !node->in_result && p->at.count > 1;
}

static bool is_computed(const pass *p, tl_value node);

/* The result for the edges is never kept, so backward computes it again for the readers that need it. */
static bool needs_edge_result(const pass *p)
{
    const tl_stage *stage = p->at.stage;
    bool needed = stage->edge_result->operation->in_place || stage->edge_result->operation->reads_result;
    for (size_t i = 0; i < stage->nodes.count; i++) {
        tl_value node = stage->nodes.items[i];
        if (tl_node_reads(node, stage->edge_result))
            needed |= !node->operation->stateless || node->operation->is_view || is_computed(p, node);
    }
    return needed;
}

/* Backward is given the gradient of the result, so it seldom needs the result itself. */
static bool is_computed(const pass *p, tl_value node)
{
    const tl_stage *stage = p->at.stage;
    if (p->backward && !p->sink && !stage->needs_values)
        return false;
    if (node == stage->edge_result)
        return !p->backward || needs_edge_result(p);
    const tl_operation *last = stage->result->operation;
    if (node->in_result)
        return !p->backward || p->sink || last->in_place || last->reads_result;
    return !stage->kept || node->repeated;
}

static void prepare_weights(const pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        tl_value node = nodes->items[i];
        unsigned passes = is_computed(p, node) ? TL_FORWARD : 0;
        if (p->backward && node->needs_gradient)
            passes |= TL_BACKWARD;
        if (passes && node->operation->prepare)
            node->operation->prepare(p->at.w, node, passes);
    }
}

static void finish_weights(const pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->items[i]->needs_gradient && nodes->items[i]->operation->finish)
            nodes->items[i]->operation->finish(p->at.w, nodes->items[i]);
}

static void make_room_to_keep(const pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        tl_value node = nodes->items[i];
        if (!node->kept && is_per_tile(p, node))
            node->kept = TL_NEW(node->tape->ctx, tl_results, (size_t)(node->tape->members * p->n_tiles));
    }
}

static void node_forward(const pass *p, tl_value node)
{
    const tl_replay *at = &p->at;
    tl_results *results = &node->results[at->member];
    tl_results *kept = node->kept ? &node->kept[at->member * p->n_tiles + p->tile_index] : NULL;
    if (!is_computed(p, node)) {
        if (kept)
            *results = *kept;
        return;
    }

    if (is_shared(p, node) && at->member > at->first)
        *results = node->results[at->first];
    else
        node->operation->forward(at, node);
    if (kept)
        *kept = *results;
}

static void nodes_forward(pass *p)
{
    tl_replay *at = &p->at;
    const tl_node_list *nodes = &at->stage->nodes;
    for (int i = 0; i < at->count; i++) {
        at->member = at->first + i;
        at->destination = tl_of_member(p->destinations, i, at->count);
        for (size_t n = 0; n < nodes->count; n++)
            if (is_due(p, nodes->items[n]))
                node_forward(p, nodes->items[n]);
    }
}

/* A view starts with the terms that the whole gradient has from later stages. */
static void reset_gradient(const pass *p, tl_value node)
{
    for (int m = p->at.first; m < p->at.first + p->at.count; m++) {
        bool inherits = tl_node_views_whole(node) && node->home;
        node->gradients[m] = (tl_gradient_slot){.written = inherits && node->home->gradients[m].written};
    }
}

/* The member's own nodes, or those that all share. */
static void nodes_backward(const pass *p, bool shared)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = nodes->count; i-- > 0;) {
        tl_value node = nodes->items[i];
        if (!is_due(p, node) || is_shared(p, node) != shared)
            continue;
        if (node->needs_gradient)
            node->operation->backward(&p->at, node);
        tl_slot_release_gradient(&p->at, node);
    }
}

/* Adds what has reached shared nodes from this member to the gradients of the first member. */
static void hand_to_first_member(const pass *p)
{
    tl_replay first = p->at;
    first.member = first.first;
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        tl_value node = nodes->items[i];
        const tl_gradient_slot *own = &node->gradients[p->at.member];
        if (is_due(p, node) && is_shared(p, node) && own->written && node->needs_gradient &&
            !tl_node_views_whole(node))
            tl_accumulate(p->at.w, tl_slot_begin_term(&first, node).out, own->matrix);
    }
}

static bool has_shared_nodes(const pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (is_due(p, nodes->items[i]) && is_shared(p, nodes->items[i]) && nodes->items[i]->needs_gradient)
            return true;
    return false;
}

/* The members take turns in the same scratch. What they share goes back once, with the sum of their
 * gradients.
 */
static void members_backward(pass *p)
{
    tl_replay *at = &p->at;
    bool shares = has_shared_nodes(p);
    for (int i = 0; i < at->count; i++) {
        int64_t scratch = at->w->used.scratch;
        at->member = at->first + i;
        nodes_backward(p, false);
        if (shares && i > 0)
            hand_to_first_member(p);
        if (!shares || i > 0)
            at->w->used.scratch = scratch;
    }

    at->member = at->first;
    nodes_backward(p, true);
}

/* Tells the whole values that their gradients now have the terms of this part of the stage. */
static void mark_whole_gradients(const pass *p, tl_side side)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        tl_value node = nodes->items[i];
        if (node->side != side || !tl_node_views_whole(node) || !node->needs_gradient)
            continue;
        for (int m = p->at.first; m < p->at.first + p->at.count; m++)
            node->inputs[0]->gradients[m].written |= node->gradients[m].written;
    }
}

/* `gradient` is that of the results: [member x row, column]. */
static void tile_backward(pass *p, tl_matrix gradient)
{
    const tl_stage *stage = p->at.stage;
    for (size_t i = 0; i < stage->nodes.count; i++)
        if (is_per_tile(p, stage->nodes.items[i]))
            reset_gradient(p, stage->nodes.items[i]);

    for (int i = 0; i < p->at.count; i++)
        stage->result->gradients[p->at.first + i] = (tl_gradient_slot){
            .matrix = tl_of_member(gradient, i, p->at.count), .written = true, .of_output = !p->sink};
    if (stage->edge_result && stage->edge_output->needs_gradient) {
        tl_matrix of_edges = stage->edge_output->gradients[p->at.first].matrix;
        stage->edge_result->gradients[p->at.first] = (tl_gradient_slot){
            .matrix = tl_edges_of_tile(of_edges, p->at.tile), .written = true, .of_output = true};
    }

    members_backward(p);
}

static void run_tile_into_sink(pass *p)
{
    const tl_tile *tile = p->at.tile;
    const tl_sink *sink = p->sink;
    int members = sink->members_before + p->at.count + sink->members_after;
    tl_matrix all = tl_scratch(p->at.w, members * tile->count, p->at.stage->result->columns);
    p->destinations = tl_rows(all, sink->members_before * tile->count, p->at.count * tile->count);
    nodes_forward(p);

    tl_tile_results results = {tile, p->at.first, p->at.count, p->destinations, all};
    tl_matrix gradient = sink->receive(p->at.w, results, sink->payload);
    if (p->backward)
        tile_backward(p, gradient);
}

static void run_tile_of_output(pass *p)
{
    const tl_stage *stage = p->at.stage;
    const tl_tile *tile = p->at.tile;
    if (!p->backward)
        p->destinations = tl_of_tile(stage->output->results[p->at.first].data, tile);
    else if (is_computed(p, stage->result))
        p->destinations = tl_scratch(p->at.w, tile->count, stage->result->columns);

    if (stage->edge_result && !p->backward)
        p->at.edge_destination = tl_edges_of_tile(stage->edge_output->results[p->at.first].data, tile);
    else if (stage->edge_result && is_computed(p, stage->edge_result))
        p->at.edge_destination = tl_scratch(p->at.w, tile->n_edges, stage->edge_result->columns);
    nodes_forward(p);

    if (p->backward)
        tile_backward(p, tl_of_tile(stage->output->gradients[p->at.first].matrix, tile));
}

static void run_tiles(pass *p)
{
    const tl_stage *stage = p->at.stage;
    const tl_tile all_rows = {.count = stage->output->rows};
    for (p->tile_index = 0; p->tile_index < p->n_tiles; p->tile_index++) {
        int64_t scratch = p->at.w->used.scratch;
        p->at.tile = stage->plan.tiling ? &stage->plan.tiling->tiles[p->tile_index] : &all_rows;
        if (p->sink)
            run_tile_into_sink(p);
        else
            run_tile_of_output(p);
        p->at.w->used.scratch = scratch;
    }
    p->at.tile = NULL;
}

/* The tiles add to the gradients of the sources that they read, so those must exist before the first. */
static void begin_source_gradients(pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (!is_per_tile(p, nodes->items[i]))
            reset_gradient(p, nodes->items[i]);

    for (p->at.member = p->at.first; p->at.member < p->at.first + p->at.count; p->at.member++)
        for (size_t i = 0; i < nodes->count; i++)
            if (!is_per_tile(p, nodes->items[i]) && nodes->items[i]->read_by_tiles)
                tl_slot_gradient_to_add(&p->at, nodes->items[i]);
}

static void sources_backward(pass *p)
{
    const tl_node_list *nodes = &p->at.stage->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->items[i]->side == TL_SOURCES && tl_node_views_whole(nodes->items[i]))
            reset_gradient(p, nodes->items[i]);
    members_backward(p);
}

static pass begin_pass(tl_workspace *w, tl_stage *stage, tl_stage_pass given, bool backward)
{
    pass p = {.at = {w, stage, given.first, given.count, .keep = given.keep && !stage->kept},
              .sink = given.sink,
              .backward = backward,
              .n_tiles = stage->plan.tiling ? stage->plan.tiling->count : 1};
    if (p.at.keep)
        make_room_to_keep(&p);
    prepare_weights(&p);
    nodes_forward(&p);
    return p;
}

void tl_stage_forward(tl_workspace *w, tl_stage *stage, tl_stage_pass given)
{
    int64_t scratch = w->used.scratch;
    pass p = begin_pass(w, stage, given, false);
    run_tiles(&p);
    w->used.scratch = scratch;
}

void tl_stage_backward(tl_workspace *w, tl_stage *stage, tl_stage_pass given)
{
    int64_t scratch = w->used.scratch;
    pass p = begin_pass(w, stage, given, true);
    begin_source_gradients(&p);

    run_tiles(&p);
    mark_whole_gradients(&p, TL_TARGETS);
    mark_whole_gradients(&p, TL_EDGES);

    sources_backward(&p);
    mark_whole_gradients(&p, TL_SOURCES);

    finish_weights(&p);
    w->used.scratch = scratch;
}
