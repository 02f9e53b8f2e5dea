/* Attention over edges, and within a window. Declared in op.h. */
#include "kernels/flash.h"
#include "kernels/linear.h"
#include "kernels/window.h"
#include "tape/op.h"
#include "tape/slots.h"

/* Graph attention adds to its first input, SELF. A window has the queries there too. */
enum { SELF, Q, K, V, FEATURES };

static tl_operands operands_of(const tl_replay *at, tl_value node)
{
    return (tl_operands){.q = tl_slot_data(at, node->inputs[Q]),
                         .k = tl_slot_data(at, node->inputs[K]),
                         .v = tl_slot_data(at, node->inputs[V]),
                         .out = tl_slot_data(at, node)};
}

/* The kernels add to the gradients of keys and values that tiles share, and write those that a tile gathers.
 */
static tl_operands gradients_of(const tl_replay *at, tl_value node)
{
    tl_matrix (*of_sources)(const tl_replay *, tl_value) =
        at->tile->gathered ? tl_slot_gradient_to_write : tl_slot_gradient_to_add;
    tl_operands d = {.out = tl_slot_gradient(at, node)};
    d.q = tl_slot_gradient_to_write(at, node->inputs[Q]);
    d.k = of_sources(at, node->inputs[K]);
    d.v = of_sources(at, node->inputs[V]);
    return d;
}

/* `summed` says whether many tiles may add to the gradient of a key. */
static tl_value record(struct tl_node fields, bool summed)
{
    tl_value node = tl_node_record(fields);
    for (int source = K; source <= V; source++) {
        tl_check(node->tape->ctx, !tl_node_views_whole(node->inputs[source]),
                 "the model attends to a whole value that has passed through no layer");
        node->inputs[source]->summed = summed;
        node->inputs[source]->read_by_tiles = node->needs_gradient;
    }
    return node;
}

typedef struct {
    tl_attention given, prepared;
} graph_settings;

static void graph_prepare(tl_workspace *w, tl_value node, unsigned passes)
{
    graph_settings *s = node->settings;
    s->prepared = tl_attention_prepare(w, s->given, passes & TL_BACKWARD);
}

static void graph_finish(tl_workspace *w, tl_value node)
{
    const graph_settings *s = node->settings;
    if (tl_has(s->prepared.d_rows))
        tl_attention_finish(w, &s->prepared);
}

/* The kernels find an edge's features by its number in the whole graph, so the rows of a tile's edges get a
 * start that lies before them. */
static tl_matrix numbered_as_edges(tl_matrix of_tile, const tl_tile *tile)
{
    return tl_rows(of_tile, -tile->first_edge, tile->first_edge + tile->n_edges);
}

/* With the features that the tape has computed for this tile, if there are any. */
static tl_attention attention_at(const tl_replay *at, tl_value node)
{
    tl_attention attention = ((const graph_settings *)node->settings)->prepared;
    if (node->inputs[FEATURES])
        attention.learned.value = numbered_as_edges(tl_slot_data(at, node->inputs[FEATURES]), at->tile);
    return attention;
}

static void graph_forward(const tl_replay *at, tl_value node)
{
    tl_attention attention = attention_at(at, node);
    tl_slot_data_in_place(at, node);
    node->results[at->member].saved =
        tl_attention_forward(at->w, &attention, at->tile, operands_of(at, node), tl_slot_is_kept(at, node));
}

static void graph_backward(const tl_replay *at, tl_value node)
{
    tl_attention attention = attention_at(at, node);
    tl_value features = node->inputs[FEATURES];
    if (features && features->needs_gradient)
        attention.learned.gradient = numbered_as_edges(tl_slot_gradient_to_add(at, features), at->tile);
    tl_attention_backward(at->w, &attention, at->tile, operands_of(at, node), node->results[at->member].saved,
                          gradients_of(at, node));
    tl_slot_pass_gradient(at, node, node->inputs[SELF]);
}

static const tl_operation graph_operation = {graph_prepare, graph_forward, graph_backward, graph_finish,
                                             .in_place = true};

tl_value tl_op_graph_attention(tl_attention attention, tl_value q, tl_value k, tl_value v, tl_value self,
                               tl_value features)
{
    /* The kernels take features in float32, and give the gradient of those that they take for learned. */
    if (features) {
        features->float32 = true;
        features->home = NULL;
        attention.fixed = TL_NO_MATRIX;
        attention.learned = (tl_weights){0};
    }

    graph_settings *s = TL_NEW(q->tape->ctx, graph_settings, 1);
    s->given = attention;
    bool trained = tl_is_trained(&attention.layer) || tl_has(attention.learned.gradient);
    return record((struct tl_node){&graph_operation, s, TL_INPUTS(self, q, k, v, features),
                                   .columns = q->columns, .trained = trained, .home = self},
                  !tl_stage_gathers(q->tape->last));
}

/* The keys start with the rows of the halo that lie before the shard's own. */
static tl_window window_of(const tl_replay *at, tl_value node)
{
    tl_window window = *(const tl_window *)node->settings;
    const tl_halo *halo = at->stage->plan.halo;
    window.first = (halo ? halo->first_own : 0) + at->tile->first;
    return window;
}

static void window_forward(const tl_replay *at, tl_value node)
{
    tl_slot_new_data(at, node, at->tile->count);
    node->results[at->member].saved =
        tl_window_forward(at->w, window_of(at, node), operands_of(at, node), tl_slot_is_kept(at, node));
}

static void window_backward(const tl_replay *at, tl_value node)
{
    tl_window_backward(at->w, window_of(at, node), operands_of(at, node), node->results[at->member].saved,
                       gradients_of(at, node));
}

static const tl_operation window_operation = {
    .forward = window_forward, .backward = window_backward, .reads_result = true};

/* Whether flash attention gives each key's gradient in a term or two, which it has rounded already. */
static bool has_few_terms(const tl_window *window, tl_value q)
{
    const tl_tiling *tiling = q->tape->last->plan.tiling;
    return q->tape->on_gpu && tl_flash_takes_heads(q->columns / window->heads) &&
           (tiling->count <= 2 || tiling->tiles[tiling->count - 1].count >= 2 * window->reach);
}

tl_value tl_op_window_attention(int heads, int reach, tl_value q, tl_value k, tl_value v)
{
    tl_window *window = TL_NEW(q->tape->ctx, tl_window, 1);
    *window = (tl_window){.heads = heads, .reach = reach};
    return record((struct tl_node){&window_operation, window, TL_INPUTS(q, q, k, v), .columns = q->columns},
                  !has_few_terms(window, q));
}
