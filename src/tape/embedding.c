#include "tape/embedding.h"

#include "tape/slots.h"

/* One run of a part's columns, in the copy of the weight and in the layer's own. */
typedef struct {
    tl_matrix copy, own;
} weight_columns;

static weight_columns columns_of(const tl_embedding_layout *layout, int part, int run, tl_matrix copy,
                                 tl_matrix own)
{
    const tl_embedding_part *p = &layout->parts[part];
    int64_t count = p->value->columns / p->copies;
    return (weight_columns){tl_columns(copy, layout->starts[part] + run * count, count),
                            tl_columns(own, p->weight_column, count)};
}

void tl_embedding_copy_weight(tl_workspace *w, const tl_embedding_layout *layout, tl_matrix copy)
{
    for (int part = 0; part < layout->n_parts; part++) {
        const tl_order *order = layout->parts[part].order;
        for (int run = 0; run < layout->parts[part].copies; run++) {
            weight_columns c = columns_of(layout, part, run, copy, layout->layer.weight.value);
            tl_combine(w,
                       (tl_combine_job){.out = c.copy, .a = c.own, .a_columns = order ? order->place : NULL});
        }
    }
}

void tl_embedding_add_gradient(tl_workspace *w, const tl_embedding_layout *layout, tl_matrix of_copy)
{
    for (int part = 0; part < layout->n_parts; part++) {
        const tl_order *order = layout->parts[part].order;
        for (int run = 0; run < layout->parts[part].copies; run++) {
            weight_columns c = columns_of(layout, part, run, of_copy, layout->layer.weight.gradient);
            tl_combine(
                w, (tl_combine_job){
                       .out = c.own, .a = c.copy, .b = c.own, .a_columns = order ? order->variable : NULL});
        }
    }
}

/* The rows of a whole matrix that are embedded: a run of targets or edges, or the sources in the tile's list.
 */
typedef struct {
    int64_t first, count;
    const int32_t *list;
} selection;

static selection selection_of(const tl_replay *at, tl_value node)
{
    if (node->side == TL_SOURCES)
        return (selection){.count = at->tile->n_sources, .list = at->tile->sources};
    if (node->side == TL_EDGES)
        return (selection){.first = at->tile->first_edge, .count = at->tile->n_edges};
    return (selection){.first = at->tile->first, .count = at->tile->count};
}

static tl_matrix narrowed(tl_matrix whole, selection rows)
{
    return rows.list ? whole : tl_rows(whole, rows.first, rows.count);
}

int64_t tl_embedding_rows(const tl_replay *at, tl_value node)
{
    return selection_of(at, node).count;
}

void tl_embedding_gather(const tl_replay *at, tl_value node, const tl_embedding_layout *layout,
                         tl_matrix input)
{
    selection rows = selection_of(at, node);
    const int64_t *starts = layout->starts;
    for (int part = 0; part < layout->n_parts; part++) {
        tl_matrix padded = tl_columns(input, starts[part], starts[part + 1] - starts[part]),
                  whole = tl_slot_data(at, layout->parts[part].value);
        tl_combine(at->w, (tl_combine_job){.out = padded, .a = narrowed(whole, rows), .a_rows = rows.list});
    }
}

int64_t tl_embedding_gradient_columns(const tl_embedding_layout *layout)
{
    int parts = layout->n_parts;
    while (parts > 0 && !layout->parts[parts - 1].value->needs_gradient)
        parts--;
    return layout->starts[parts];
}

void tl_embedding_scatter(const tl_replay *at, tl_value node, const tl_embedding_layout *layout,
                          tl_matrix d_input)
{
    selection rows = selection_of(at, node);
    for (int part = 0; part < layout->n_parts; part++) {
        tl_value whole = layout->parts[part].value;
        if (!whole->needs_gradient)
            continue;
        tl_matrix sum = narrowed(whole->gradients[at->member].matrix, rows),
                  term =
                      tl_columns(d_input, layout->starts[part] + whole->columns - sum.columns, sum.columns);
        tl_combine(at->w, (tl_combine_job){.out = sum, .a = term, .b = sum, .out_rows = rows.list});
    }
}
