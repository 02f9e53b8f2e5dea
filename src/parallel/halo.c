#include "parallel/halo.h"

#include "kernels/rows.h"
#include "parallel/comm.h"

static tl_message message_of(tl_matrix m, int64_t first, int64_t count, int rank)
{
    return (tl_message){tl_rows(m, first, count).data, count * m.columns * tl_type_size(m.type), rank};
}

/* OUTWARDS sends our rows to the peers that read them. INWARDS sends our copies of their rows back. */
typedef enum { OUTWARDS, INWARDS } direction;

/* `packed` has a row for each of ours that a peer reads. */
static void swap(tl_workspace *w, const tl_halo *halo, tl_matrix m, tl_matrix packed, direction way)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_message *ours = TL_NEW(w->ctx, tl_message, (size_t)halo->n_peers),
               *theirs = TL_NEW(w->ctx, tl_message, (size_t)halo->n_peers);
    for (int p = 0; p < halo->n_peers; p++) {
        const tl_peer *peer = &halo->peers[p];
        ours[p] = message_of(packed, peer->first_sent, peer->n_sent, peer->rank);
        theirs[p] = message_of(m, peer->first, peer->count, peer->rank);
    }

    const tl_message *sends = way == OUTWARDS ? ours : theirs;
    const tl_message *receives = way == OUTWARDS ? theirs : ours;
    for (int p = 0; p < halo->n_peers; p++)
        w->halo_bytes += sends[p].bytes;
    tl_comm_exchange(w, sends, receives, halo->n_peers);
    tl_scope_close(w->ctx, scope);
}

void tl_halo_fill(tl_workspace *w, const tl_halo *halo, tl_matrix m)
{
    if (halo->n_peers == 0)
        return;
    tl_mark mark = w->used;
    tl_matrix packed = tl_take(w, halo->n_sent, m.columns, m.type, false);
    tl_combine(w, (tl_combine_job){.out = packed, .a = m, .a_rows = halo->sent});
    swap(w, halo, m, packed, OUTWARDS);
    w->used = mark;
}

void tl_halo_collect(tl_workspace *w, const tl_halo *halo, tl_matrix m)
{
    if (halo->n_peers == 0)
        return;
    tl_mark mark = w->used;
    tl_matrix packed = tl_take(w, halo->n_sent, m.columns, m.type, false);
    swap(w, halo, m, packed, INWARDS);
    for (const tl_peer *peer = halo->peers; peer < halo->peers + halo->n_peers; peer++)
        tl_combine(w, (tl_combine_job){.out = m,
                                       .a = tl_rows(packed, peer->first_sent, peer->n_sent),
                                       .b = m,
                                       .out_rows = halo->sent + peer->first_sent});
    w->used = mark;
}
