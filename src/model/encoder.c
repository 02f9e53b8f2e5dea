/* Each tile of mesh nodes embeds just the points that feed it. Declared in step.h. */
#include "tape/embed.h"

typedef struct {
    tl_pass pass;
    tl_embedding points, mesh;
} encoder;

static void encode_tile(tl_workspace *w, const encoder *e, const tl_tile *tile, tl_record *r, bool keep,
                        tl_matrix y, tl_matrix gradient)
{
    tl_some sources = {0, tile->n_sources, tile->sources}, targets = {tile->first, tile->count, NULL};
    tl_matrix of_sources = tl_embedding_input(w, &e->points, sources),
              of_targets = tl_embedding_input(w, &e->mesh, targets);
    if (!tl_has(r->x)) {
        r->sources = tl_embed(w, &e->points, of_sources, keep);
        r->keys = tl_block_keys(w, &e->pass, r->sources, keep);
        r->x = tl_embed(w, &e->mesh, of_targets, keep);
        r->trace = tl_block_trace(w, &e->pass, tile, r->x, r->keys, keep);
    }
    if (tl_has(y)) {
        tl_block_result(w, &e->pass, &r->trace, y);
        return;
    }
    tl_matrix d_pairs = tl_scratch(w, sources.count, r->keys.pairs.columns);
    tl_block_backward(w, &e->pass, tile, r->x, r->keys, &r->trace, gradient, d_pairs);
    tl_embed_backward(w, &e->mesh, targets, of_targets, gradient);
    tl_matrix d_sources = tl_scratch(w, sources.count, gradient.columns);
    tl_keys_backward(w, &e->pass, r->sources, r->keys, d_pairs, TL_NO_MATRIX, d_sources);
    tl_embed_backward(w, &e->points, sources, of_sources, d_sources);
}

void tl_encode(tl_workspace *w, const tl_step *step, tl_matrix y, tl_matrix gradient)
{
    const tl_model *model = step->model;
    const tl_tiling *tiling = &model->tilings[TL_ENCODER];
    int64_t before = w->used.scratch;
    bool keep;
    encoder e = {.pass = tl_enter(w, step, 1, 0, tl_has(gradient), &keep)};
    e.points = tl_embedding_begin(w, step, &model->embed_sources, TL_POINTS, e.pass.passes);
    e.mesh = tl_embedding_begin(w, step, &model->embed_mesh, TL_MESH, e.pass.passes);
    for (int64_t t = 0, scratch = w->used.scratch; t < tiling->count; t++, w->used.scratch = scratch) {
        const tl_tile *tile = &tiling->tiles[t];
        encode_tile(w, &e, tile, step->saved->tiles ? &step->saved->tiles[t] : &(tl_record){0}, keep,
                    tl_of_tile(y, tile), tl_of_tile(gradient, tile));
    }
    tl_pass_end(w, &e.pass);
    tl_embedding_end(w, &e.points);
    tl_embedding_end(w, &e.mesh);
    w->used.scratch = before;
}
