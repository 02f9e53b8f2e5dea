/* transport.h: what MPI and NCCL are asked to do. Each is a library of its own, loaded when it is needed. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    void *data;
    int64_t bytes; /* may be 0 */
    int rank;
} tl_message;

/* Operations on one kind of memory, the host's or a GPU's. Every rank starts the sums and spreads in one
 * order. After a failure, calls do nothing. On a GPU, each call is ordered after the kernels so far and,
 * except for a sum, before later ones.
 */
typedef struct {
    /* Starts to sum the values over all ranks, in place. The caller must leave them alone until finish_sums.
     */
    void (*start_sum)(float *values, int64_t count);
    void (*finish_sums)(void);
    /* Makes all these sends and receives at once, so that none waits for another. */
    void (*exchange)(const tl_message *sends, int n_sends, const tl_message *receives, int n_receives);
    /* Broadcasts each message from its rank to all others. */
    void (*spread)(const tl_message *messages, int count);
    const char *(*error)(void); /* the first error, or NULL */
} tl_collectives;

/* One sum has at most TL_BUCKET values. MPI keeps copies of TL_SUMS_IN_FLIGHT sums at a time. */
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
    /* Replaces each value by its sum over all ranks or, with `largest`, by its maximum. */
    void (*reduce)(double *values, int count, bool largest);
    /* Stops every other rank, at the earliest after the last reduction that this one has made, and waits
     * until all have met. */
    void (*alarm)(const tl_failure *failure);
    /* Returns NULL before such a meeting. After it, returns the failure of the lowest rank, and all other
     * calls do nothing. */
    const tl_failure *(*failure)(void);
    /* The job is aborted if not all ranks come to a meeting within that time, which at first is half an hour.
     */
    void (*limit_meetings)(double seconds);
    /* Sets the deadline for all other waits. At first there is none. */
    void (*limit_waits)(const tl_deadline *deadline);
    /* All ranks call it right after a meeting. Returns true if all came, and all give the same token of 0 or
     * more. */
    bool (*agree)(int64_t token);
    /* May follow `agree`. If all ranks call it, it returns true and the other calls work again. */
    bool (*regroup)(void);
    /* Waits for all ranks and leaves MPI. After an error that the ranks have not met over, it aborts the job
     * instead. */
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
    /* Takes the place of `leave` after a failure. Ends the calls that are queued, so that the GPU can be
     * waited for and read again. The spreads are finished first if all ranks have queued them. */
    void (*abandon)(bool finish_spreads, const tl_deadline *deadline);
    tl_collectives device;
} tl_nccl_library;
