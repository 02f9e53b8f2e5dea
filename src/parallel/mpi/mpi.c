/* While a rank waits, it listens for the alarm of one that has failed. Then all meet, finish whatever is
 * under way and agree on the cause, so that they can go on together or leave MPI in good order. Errors of MPI
 * itself end the job through MPI's default handler. */
#include "parallel/mpi/ledger.h"
#include "parallel/transport.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* MPI counts in ints, so a longer message goes in pieces of this many bytes. */
enum { PIECE = 1 << 30 };
enum { ALARM_TAG };

typedef struct {
    int64_t collectives; /* that the rank had started */
    tl_failure failure;
} alarm_message;

static tl_world world;
static MPI_Comm control; /* for alarms and meetings */
static MPI_Request sums[TL_SUMS_IN_FLIGHT];
static int next_sum;

static struct {
    enum { WORKING, MET, SCATTERED } state; /* SCATTERED: not all came to the meeting */
    int heard;                              /* alarms, since the last meeting */
    int64_t collectives;                    /* the fewest that any of them had started */
    int rank;                               /* the lowest among them, whose failure counts */
    tl_failure failure;
} trouble;

static double meeting_seconds = 1800;
static tl_deadline patience = {.seconds = INFINITY};

static void pause_for(long microseconds)
{
    nanosleep(&(struct timespec){0, microseconds * 1000}, NULL);
}

/* A long wait leaves the core to others. */
static void idle(double since)
{
    if (MPI_Wtime() < since + 0.05)
        sched_yield();
    else
        pause_for(50);
}

static bool completes_within(MPI_Request *request, double seconds)
{
    double began = MPI_Wtime();
    int done = 0;
    while (MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done &&
           MPI_Wtime() < began + seconds)
        idle(began);
    return done;
}

/* A launcher that ends the job may not read on in our pipes, so it gets up to 5 s to empty them. */
static void wait_until_read(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISFIFO(status.st_mode))
        return;
    double deadline = MPI_Wtime() + 5;
    int unread = 0;
    while (ioctl(descriptor, FIONREAD, &unread) == 0 && unread > 0 && MPI_Wtime() < deadline)
        pause_for(1000);
}

static void hand_over_output(void)
{
    wait_until_read(STDOUT_FILENO);
    wait_until_read(STDERR_FILENO);
}

static void abort_job(int status)
{
    hand_over_output();
    MPI_Abort(MPI_COMM_WORLD, status);
}

static void note_alarm(const alarm_message *alarm, int rank)
{
    if (trouble.heard == 0 || alarm->collectives < trouble.collectives)
        trouble.collectives = alarm->collectives;
    if (trouble.heard == 0 || rank < trouble.rank) {
        trouble.rank = rank;
        trouble.failure = alarm->failure;
    }
    trouble.heard++;
}

static void receive_alarm(void)
{
    alarm_message alarm;
    MPI_Status status;
    MPI_Recv(&alarm, sizeof alarm, MPI_BYTE, MPI_ANY_SOURCE, ALARM_TAG, control, &status);
    note_alarm(&alarm, status.MPI_SOURCE);
}

/* If some rank does not come, rank 0 gives up first and reports the failure. A rank that has failed itself
 * waits three times as long, and then reports it in rank 0's place. */
static bool all_arrive(MPI_Request *roll_call, bool has_failed)
{
    if (world.rank == 0)
        return completes_within(roll_call, meeting_seconds);
    if (completes_within(roll_call, has_failed ? 3 * meeting_seconds : INFINITY))
        return true;

    char line[sizeof trouble.failure.message + 16];
    snprintf(line, sizeof line, "tlkit: %s\n", trouble.failure.message);
    fputs(line, stderr);
    abort_job(trouble.failure.status);
    return false;
}

/* Waits for all ranks, hears every alarm, and brings the operations that are under way to an end. */
static void meet(bool has_failed)
{
    typedef struct {
        int64_t has_failed, collectives;
    } answer;
    /* MPI may still write to these if the meeting is given up. */
    static answer *answers;
    static MPI_Request roll_call;
    if (!answers)
        answers = tl_mpi_calloc(world.size, sizeof(answer));

    answers[world.rank] = (answer){has_failed, tl_ledger_collectives()};
    MPI_Iallgather(MPI_IN_PLACE, 2, MPI_INT64_T, answers, 2, MPI_INT64_T, control, &roll_call);
    trouble.state = all_arrive(&roll_call, has_failed) ? MET : SCATTERED;
    if (trouble.state == SCATTERED)
        return;

    int64_t alarms = 0;
    int furthest = 0;
    for (int rank = 0; rank < world.size; rank++) {
        alarms += answers[rank].has_failed;
        if (answers[rank].collectives > answers[furthest].collectives)
            furthest = rank;
    }
    while (trouble.heard < alarms)
        receive_alarm();

    tl_ledger_balance(control, furthest);
    for (int i = 0; i < TL_SUMS_IN_FLIGHT; i++)
        completes_within(&sums[i], INFINITY);
}

static void raise_alarm(const tl_failure *failure)
{
    if (trouble.state != WORKING)
        return;
    static alarm_message alarm;
    alarm = (alarm_message){tl_ledger_collectives(), *failure};
    note_alarm(&alarm, world.rank);

    /* The meeting ends only when all have received it. */
    for (int rank = 0; rank < world.size; rank++) {
        if (rank == world.rank)
            continue;
        MPI_Request request;
        MPI_Isend(&alarm, sizeof alarm, MPI_BYTE, rank, ALARM_TAG, control, &request);
        MPI_Request_free(&request);
    }
    meet(true);
}

/* A reduction that the failed ranks have completed is finished first, as all have started it. So every rank
 * reaches a refusal that follows it, and a step that one rank has completed is completed by all. */
static bool is_alarmed(bool in_reduction)
{
    int waiting = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, ALARM_TAG, control, &waiting, MPI_STATUS_IGNORE);
    if (waiting)
        receive_alarm();
    return trouble.heard > 0 && !(in_reduction && trouble.collectives >= tl_ledger_collectives());
}

typedef struct {
    double began, latest; /* by MPI_Wtime */
    double waited;
} stopwatch;

static stopwatch start_waiting(void)
{
    double now = MPI_Wtime();
    return (stopwatch){.began = now, .latest = now};
}

static void keep_waiting(stopwatch *watch)
{
    idle(watch->began);
    /* A longer gap means that the process was suspended, and the others with it. */
    double now = MPI_Wtime();
    if (now - watch->latest < 1)
        watch->waited += now - watch->latest;
    watch->latest = now;
    if (watch->waited > patience.seconds) {
        fputs(patience.line, stderr);
        abort_job(1);
    }
}

static void wait_for_ledger(bool is_reduction)
{
    stopwatch watch = start_waiting();
    while (trouble.state == WORKING && !tl_ledger_test()) {
        if (is_alarmed(is_reduction))
            meet(false);
        keep_waiting(&watch);
    }
}

static void wait_for_sum(MPI_Request *request)
{
    stopwatch watch = start_waiting();
    while (trouble.state == WORKING && !completes_within(request, 0)) {
        if (is_alarmed(false))
            meet(false);
        keep_waiting(&watch);
    }
}

static void start_sum(float *values, int64_t count)
{
    MPI_Request *request = &sums[next_sum];
    next_sum = (next_sum + 1) % TL_SUMS_IN_FLIGHT;
    wait_for_sum(request);
    if (trouble.state == WORKING)
        tl_ledger_post((tl_operation){.action = TL_SUM_FLOATS, .count = (int)count}, values, request);
}

static void finish_sums(void)
{
    for (int i = 0; i < TL_SUMS_IN_FLIGHT; i++)
        wait_for_sum(&sums[i]);
}

static void post(tl_action action, const tl_message *messages, int count)
{
    for (const tl_message *m = messages; trouble.state == WORKING && m < messages + count; m++) {
        for (int64_t done = 0; done < m->bytes; done += PIECE) {
            int bytes = m->bytes - done < PIECE ? (int)(m->bytes - done) : PIECE;
            tl_ledger_post((tl_operation){action, bytes, m->rank}, (char *)m->data + done, NULL);
        }
    }
}

static void exchange(const tl_message *sends, int n_sends, const tl_message *receives, int n_receives)
{
    post(TL_RECEIVE, receives, n_receives);
    post(TL_SEND, sends, n_sends);
    wait_for_ledger(false);
}

static void spread(const tl_message *messages, int count)
{
    post(TL_BROADCAST, messages, count);
    wait_for_ledger(false);
}

static void reduce(double *values, int count, bool largest)
{
    /* Over no values, MPI waits for no other rank. */
    if (trouble.state != WORKING || count == 0)
        return;
    tl_ledger_post((tl_operation){.action = largest ? TL_MAX_DOUBLES : TL_SUM_DOUBLES, .count = count},
                   values, NULL);
    wait_for_ledger(true);
    if (trouble.state == WORKING)
        tl_ledger_trim();
}

static const tl_failure *failure(void)
{
    return trouble.state == WORKING ? NULL : &trouble.failure;
}

static const char *no_error(void)
{
    return NULL;
}

static void limit_meetings(double seconds)
{
    meeting_seconds = seconds;
}

static void limit_waits(const tl_deadline *deadline)
{
    patience = *deadline;
}

/* After a meeting, each rank either leaves or offers to go on. */
enum { LEAVING = -1 };

typedef struct {
    int64_t least, greatest;
} offers;

/* One maximum gives both bounds, since the least offer is the negative of the greatest negated one. */
static offers vote(int64_t offer)
{
    int64_t bounds[2] = {-offer, offer};
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, bounds, 2, MPI_INT64_T, MPI_MAX, control, &request);
    completes_within(&request, INFINITY);
    return (offers){.least = -bounds[0], .greatest = bounds[1]};
}

static bool agree(int64_t token)
{
    if (trouble.state != MET)
        return false;
    offers all = vote(token);
    return all.least == all.greatest && token >= 0;
}

static bool regroup(void)
{
    if (!agree(0))
        return false;
    trouble.state = WORKING;
    trouble.heard = 0;
    return true;
}

static void end(int status)
{
    if (trouble.state == SCATTERED || (trouble.state == WORKING && status != 0))
        abort_job(status);

    /* The launcher ends all ranks when one exits with an error, so none does before rank 0 has been heard. */
    if (trouble.state == MET) {
        hand_over_output();
        while (vote(LEAVING).greatest != LEAVING)
            continue;
    }
    MPI_Finalize();
}

static const tl_world *start(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    world = (tl_world){.host = {.start_sum = start_sum,
                                .finish_sums = finish_sums,
                                .exchange = exchange,
                                .spread = spread,
                                .error = no_error},
                       .reduce = reduce,
                       .alarm = raise_alarm,
                       .failure = failure,
                       .limit_meetings = limit_meetings,
                       .limit_waits = limit_waits,
                       .agree = agree,
                       .regroup = regroup,
                       .end = end};

    MPI_Comm node;
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world.rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &world.local_rank);
    MPI_Comm_size(node, &world.local_size);
    MPI_Comm_free(&node);

    MPI_Comm_dup(MPI_COMM_WORLD, &control);
    tl_ledger_open();
    for (int i = 0; i < TL_SUMS_IN_FLIGHT; i++)
        sums[i] = MPI_REQUEST_NULL;
    return &world;
}

const tl_mpi_library tl_mpi = {start};
