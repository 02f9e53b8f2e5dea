/* transport.h: what MPI and NCCL are asked to do. Each is a library of its own, loaded when it is needed. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    void *data;
    int64_t bytes; /* may be 0 */
    int rank;
} tl_message;

/* On memory of one kind. Every rank starts the sums and spreads in one order. After a failure, calls do
 * nothing. On a GPU, each call is ordered after the kernels so far and, except for a sum, before later ones.
 */
typedef struct {
    /* Over all ranks, in place. The values are not touched until the sums are finished. */
    void (*start_sum)(float *values, int64_t count);
    void (*finish_sums)(void);
    /* All at once. */
    void (*exchange)(const tl_message *sends, int n_sends, const tl_message *receives, int n_receives);
    /* Each from its rank to all others. */
    void (*spread)(const tl_message *messages, int count);
    const char *(*error)(void); /* or NULL */
} tl_collectives;

/* A sum is of at most so many values, and MPI keeps a copy of so many sums at a time. */
enum { TL_BUCKET = 1 << 22, TL_SUMS_IN_FLIGHT = 2 };

typedef struct {
    int status;
    char message[2400];
} tl_failure;

/* A wait that lasts so long ends the process with this line, upon which the launcher ends the others. Time in
 * which the process is suspended does not count. */
typedef struct {
    double seconds;
    char line[2500];
} tl_deadline;

typedef struct {
    int rank, size, local_rank, local_size; /* local: on this node */
    tl_collectives host;
    void (*reduce)(double *values, int count, bool largest);
    /* Stops every other rank, at the earliest after the last reduction that this one has made, and waits
     * until all have met. */
    void (*alarm)(const tl_failure *failure);
    /* NULL before such a meeting. After it, the failure of the lowest rank, and calls do nothing. */
    const tl_failure *(*failure)(void);
    /* If not all meet in that time, the job is aborted. At first it is half an hour. */
    void (*limit_meetings)(double seconds);
    /* For all other waits. At first there is none. */
    void (*limit_waits)(const tl_deadline *deadline);
    /* All ranks call it right after a meeting. True if all came, and have one token, which is at least 0. */
    bool (*agree)(int64_t token);
    /* After that. True, and calls work again, if all ranks call it. */
    bool (*regroup)(void);
    /* Waits for all. With an error that they have not met over, aborts the job instead. */
    void (*end)(int status);
} tl_world;

/* The symbol "tl_mpi" of libtlmpi.so. */
typedef struct {
    const tl_world *(*start)(void);
} tl_mpi_library;

enum { TL_NCCL_ID_BYTES = 128, TL_UUID_BYTES = 16 };

/* The symbol "tl_nccl" of libtlnccl.so. Rank 0 draws the id. */
typedef struct {
    void (*identify)(int device, unsigned char uuid[TL_UUID_BYTES]);
    void (*draw_id)(char id[TL_NCCL_ID_BYTES]);
    void (*join)(const char id[TL_NCCL_ID_BYTES], int rank, int size, int device,
                 const tl_deadline *deadline);
    void (*leave)(void);
    /* In its place after a failure. Ends the calls that are queued, so that the GPU can be waited for and
     * read again. The spreads are finished first if all ranks have queued them. */
    void (*abandon)(bool finish_spreads, const tl_deadline *deadline);
    tl_collectives device;
} tl_nccl_library;
