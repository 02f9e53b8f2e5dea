/* host.h: the threads that read a job's data and, where the device is a GPU, the memory of the host. */
#pragma once
#include "job/job.h"

/* How many threads should read ahead for each domain, if the memory allows it. */
int tl_host_readers_wanted(const tl_job *job);

typedef enum {
    TL_HOST_PROGRAM,
    TL_HOST_GRAPHS,
    TL_HOST_READING,
    TL_HOST_PINNED,
    TL_HOST_CHECKPOINTS,
    TL_HOST_FORECASTS,
    TL_HOST_COMPONENTS
} tl_host_component;

/* What one rank needs, in bytes. Each number is the largest that any rank has. */
typedef struct {
    int64_t fixed[TL_HOST_COMPONENTS], of_a_reader[TL_HOST_COMPONENTS];
    int64_t start_up;   /* the peak before the plan */
    int64_t limit;      /* INT64_MAX for a node that is only planned for */
    const char *origin; /* of the limit, in words */
    int ranks;          /* on a node */
} tl_host_needs;

/* Of a job that is divided. `graphs` is part of what is resident, and `checkpoints` is what loading or saving
 * one takes. All ranks call this, and get the same. */
tl_host_needs tl_host_needs_of(tl_ctx *ctx, const tl_job *job, int64_t graphs, int64_t checkpoints);
/* The bytes that the limit leaves for offloaded states if there is one reader; at least 0. */
int64_t tl_host_spare(const tl_host_needs *needs);

typedef struct {
    tl_host_needs needs;
    int readers;
    int64_t bytes[TL_HOST_COMPONENTS], total;
    bool fits;
} tl_host_plan;

/* With as many of the readers as fit, and at least one. `offloaded` is the bytes of states that wait there.
 */
tl_host_plan tl_host_plan_of(const tl_host_needs *needs, int64_t offloaded, int readers);
/* Fails, with the remedies, unless it fits. */
void tl_host_require(tl_ctx *ctx, const tl_host_plan *plan);
/* A new reference; NULL for a zeroed plan. */
json_t *tl_host_json(const tl_host_plan *plan);
/* Prints that JSON as one line, and nothing for NULL. */
void tl_host_print(FILE *out, const json_t *host);

/* For a message: the parts that are over a fiftieth of the total, such as "weights 2.1 GiB, states 310 MiB".
 */
const char *tl_largest_parts(tl_ctx *ctx, const char *const *names, const int64_t *bytes, int count,
                             int64_t total);
