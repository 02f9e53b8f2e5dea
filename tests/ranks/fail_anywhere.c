/* Run by tests/commands/test_rank_failures.py under mpirun. Each rank in turn, and then all at once, fails
 * before each call of a step. All must learn the cause, regroup, and then make a whole step with right
 * values. */
#include "base/text.h"
#include "kernels/device.h"
#include "parallel/comm.h"

/* Messages of this size wait for their receiver. */
enum { COUNT = 1 << 15, BYTES = 4 * COUNT };
enum { SUM_A, HALO, SUM_B, SUM_C, FINISH, SPREAD, GATHER, LOSS, SHARE, END, CALLS };
enum { SUMS = 3, MAX_RANKS = 8 };

typedef struct {
    float sums[SUMS][COUNT], own[COUNT], halo[COUNT], spread[MAX_RANKS][COUNT], gathered[MAX_RANKS][COUNT];
    double loss;
    int shared;
} buffers;

static void fill(buffers *b, int round)
{
    tl_comm comm = tl_comm_own();
    memset(b, 0, sizeof *b);
    b->loss = comm.rank + round;
    for (int i = 0; i < COUNT; i++)
        b->sums[0][i] = b->sums[1][i] = b->sums[2][i] = b->own[i] = b->spread[comm.rank][i] = (float)b->loss;
}

static void make_call(tl_workspace *w, buffers *b, int call, int round)
{
    tl_ctx *ctx = w->ctx;
    tl_comm comm = tl_comm_own();
    tl_message messages[MAX_RANKS];
    for (int rank = 0; rank < comm.size; rank++)
        messages[rank] = (tl_message){b->spread[rank], BYTES, rank};

    if (call == SUM_A || call == SUM_B || call == SUM_C)
        tl_comm_start_sum(w, b->sums[call == SUM_A ? 0 : call - SUM_B + 1], COUNT);
    if (call == HALO)
        tl_comm_exchange(w, &(tl_message){b->own, BYTES, (comm.rank + 1) % comm.size},
                         &(tl_message){b->halo, BYTES, (comm.rank + comm.size - 1) % comm.size}, 1);
    if (call == FINISH)
        tl_comm_finish_sums(w);
    if (call == SPREAD)
        tl_comm_broadcast(w, messages, comm.size);
    if (call == GATHER && !tl_comm_is_root())
        tl_comm_send(ctx, b->own, BYTES, 0);
    for (int rank = 1; call == GATHER && tl_comm_is_root() && rank < comm.size; rank++)
        tl_comm_receive(ctx, b->gathered[rank], BYTES, rank);
    if (call == LOSS)
        tl_comm_sum(ctx, &b->loss, 1);
    if (call == SHARE)
        b->shared = tl_json_int(tl_comm_share(ctx, tl_json_own(ctx, json_pack("{si}", "n", round))), "n", -1);
    if (call == END)
        tl_comm_settle(ctx);
}

static bool is_right(const buffers *b, int round)
{
    tl_comm comm = tl_comm_own();
    int total = comm.size * round + comm.size * (comm.size - 1) / 2;
    int previous = (comm.rank + comm.size - 1) % comm.size;
    bool right = b->loss == total && b->shared == round && b->halo[COUNT - 1] == (float)(previous + round);
    for (int i = 0; i < SUMS; i++)
        right &= b->sums[i][COUNT - 1] == (float)total;
    for (int rank = 0; rank < comm.size; rank++) {
        right &= b->spread[rank][COUNT - 1] == (float)(rank + round);
        right &= !tl_comm_is_root() || rank == 0 || b->gathered[rank][COUNT - 1] == (float)(rank + round);
    }
    return right;
}

/* `culprit` is a rank, or the number of ranks for all of them. */
static void try_failure(tl_workspace *w, buffers *b, int culprit, int fatal_call, int round)
{
    tl_ctx *ctx = w->ctx;
    tl_comm comm = tl_comm_own();
    const char *cause = tl_format(ctx, "the failure of round %d.", round);
    bool passed_loss = false;
    fill(b, -round);
    for (int call = 0; call < CALLS; call++) {
        if (call == fatal_call && (culprit == comm.rank || culprit == comm.size))
            tl_fail(ctx, "%s", cause);
        make_call(w, b, call, round);
        passed_loss |= call == LOSS && tl_ok(ctx);
    }

    bool failed = !tl_ok(ctx);
    const char *message = tl_recover(ctx);
    bool regrouped = tl_comm_regroup(ctx);
    tl_check(ctx, failed && strstr(message, cause), "round %d ended with '%s'", round, message);
    tl_check(ctx, passed_loss == (fatal_call > LOSS), "round %d stopped at the wrong sum", round);
    tl_check(ctx, regrouped, "round %d did not regroup", round);

    fill(b, round);
    for (int call = 0; call < CALLS; call++)
        make_call(w, b, call, round);
    tl_check(ctx, is_right(b, round), "wrong values after round %d", round);
}

int main(void)
{
    tl_ctx context = {0}, *ctx = &context;
    tl_comm_start(ctx);
    tl_check(ctx, tl_comm_own().size > 1 && tl_comm_own().size <= MAX_RANKS, "needs 2 to %d ranks",
             MAX_RANKS);
    tl_placement on = tl_device_place(ctx, (tl_device_request){"cpu", "fp32", 1, false, 0, 1});
    tl_comm_connect(ctx, on);
    /* Else the first failure could find a rank still connecting, which would then leave. */
    tl_comm_settle(ctx);
    buffers *b = TL_NEW(ctx, buffers, 1);
    tl_workspace w = {ctx, on, .block = (char *)b};

    int rounds = 0;
    for (int culprit = 0; culprit <= tl_comm_own().size; culprit++)
        for (int call = 0; call < CALLS && tl_ok(ctx); call++)
            try_failure(&w, b, culprit, call, ++rounds);

    tl_comm_settle(ctx);
    if (tl_comm_is_root())
        puts(tl_ok(ctx) ? tl_format(ctx, "%d rounds", rounds) : ctx->message);
    fflush(stdout);
    tl_ctx_close(ctx);
    tl_comm_end(ctx);
    return (int)ctx->status;
}
