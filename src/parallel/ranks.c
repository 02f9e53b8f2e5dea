#include "parallel/ranks.h"

#include "kernels/rows.h"
#include "parallel/comm.h"

static tl_message message_of(tl_ranks ranks, int place, tl_matrix m)
{
    return (tl_message){m.data, m.rows * m.columns * tl_type_size(m.type),
                        ranks.first + place * ranks.stride};
}

/* In each turn, a rank sends its own term to one other, and adds that of another. */
void tl_ranks_sum(tl_workspace *w, tl_ranks ranks, tl_matrix m)
{
    if (ranks.count == 1)
        return;

    tl_mark mark = w->used;
    tl_matrix ours = tl_scratch(w, m.rows, m.columns), theirs = tl_scratch(w, m.rows, m.columns);
    tl_assign(w, ours, m);
    for (int turn = 1; turn < ranks.count; turn++) {
        tl_message send = message_of(ranks, (ranks.own + turn) % ranks.count, ours),
                   receive = message_of(ranks, (ranks.own + ranks.count - turn) % ranks.count, theirs);
        tl_comm_exchange(w, &send, &receive, 1);
        tl_accumulate(w, m, theirs);
        w->halo_bytes += send.bytes;
    }
    w->used = mark;
}

void tl_ranks_gather(tl_workspace *w, tl_ranks ranks, tl_matrix m)
{
    if (ranks.count == 1)
        return;

    tl_scope scope = tl_scope_open(w->ctx);
    tl_message *sends = TL_NEW(w->ctx, tl_message, (size_t)ranks.count),
               *receives = TL_NEW(w->ctx, tl_message, (size_t)ranks.count);
    int64_t rows = m.rows / ranks.count;
    int peers = 0;
    for (int place = 0; place < ranks.count; place++) {
        if (place == ranks.own)
            continue;
        sends[peers] = message_of(ranks, place, tl_rows(m, ranks.own * rows, rows));
        receives[peers] = message_of(ranks, place, tl_rows(m, place * rows, rows));
        w->halo_bytes += sends[peers].bytes;
        peers++;
    }
    tl_comm_exchange(w, sends, receives, peers);
    tl_scope_close(w->ctx, scope);
}
