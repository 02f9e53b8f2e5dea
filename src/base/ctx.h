/* ctx.h: errors and ownership.
 *
 * The first error sticks, with the labels of the scopes that were open. Functions called after it do nothing
 * and return zero, so a run of calls needs one check, before a result is used.
 *
 * Whatever a function returns (memory, tensors, files, threads) belongs to the innermost open scope and is
 * released, last first, when that closes. A context serves one thread. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define TL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define TL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TL_MAX(a, b) ((a) > (b) ? (a) : (b))
/* -1, 0 or 1, for qsort. */
#define TL_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* How many units hold `count`, and how much those hold. */
static inline int64_t tl_units(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t tl_round_up(int64_t count, int64_t unit)
{
    return tl_units(count, unit) * unit;
}

/* Also the exit status of a command. */
typedef enum { TL_OK, TL_FAILED, TL_USAGE } tl_status;

typedef struct {
    void *object;
    void (*release)(void *object);
    uint64_t generation;
} tl_resource;

typedef struct {
    tl_status status;
    char message[2048];
    char labels[1024];
    FILE *log; /* progress and notes; NULL for silence */
    tl_resource *resources;
    size_t n_resources, capacity;
    uint64_t generation;
} tl_ctx;

typedef struct {
    size_t first_resource, label_length;
} tl_scope;

/* A zeroed tl_ctx is ready for use. This releases all that it still owns. */
void tl_ctx_close(tl_ctx *ctx);

static inline bool tl_ok(const tl_ctx *ctx)
{
    return ctx->status == TL_OK;
}

void tl_report(tl_ctx *ctx, tl_status status, const char *format, ...) TL_PRINTF(3);
#define tl_fail(ctx, ...) tl_report(ctx, TL_FAILED, __VA_ARGS__)
#define tl_fail_usage(ctx, ...) tl_report(ctx, TL_USAGE, __VA_ARGS__)
/* Fails unless the condition holds. True if it holds and there was no earlier error. */
#define tl_require(ctx, condition, ...) (tl_ok(ctx) && ((condition) || (tl_fail(ctx, __VA_ARGS__), false)))
/* The same, where the result is not needed. */
#define tl_check(ctx, ...) ((void)tl_require(ctx, __VA_ARGS__))
/* Forgets the error and returns its message. */
char *tl_recover(tl_ctx *ctx);

void tl_note(tl_ctx *ctx, const char *format, ...) TL_PRINTF(2);

tl_scope tl_scope_open(tl_ctx *ctx);
/* The label precedes the message of any error inside the scope. */
tl_scope tl_scope_labelled(tl_ctx *ctx, const char *label);
void tl_scope_close(tl_ctx *ctx, tl_scope scope);
/* Closes the scope, but hands what it owns to the enclosing one. */
void tl_scope_merge(tl_ctx *ctx, tl_scope scope);

/* Returns the object. NULL is not owned. */
void *tl_own(tl_ctx *ctx, void *object, void (*release)(void *object));

/* These work after an error too, and never return NULL: the process ends if memory runs out. Sizes that come
 * from a file are checked against a limit first. */
void *tl_alloc(tl_ctx *ctx, size_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *tl_format(tl_ctx *ctx, const char *format, ...) TL_PRINTF(2) __attribute__((returns_nonnull));
#define TL_NEW(ctx, type, count) ((type *)tl_alloc(ctx, count, sizeof(type)))

/* Room for one more item after the `count` that a list has. A full list is copied to a longer one. */
void *tl_make_room(tl_ctx *ctx, void *items, size_t *capacity, size_t count, size_t size)
    __attribute__((returns_nonnull));

/* Memory outside any scope, for free(). tl_grow makes room for `count` items. */
void *tl_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *tl_grow(void *items, size_t *capacity, size_t count, size_t size) __attribute__((returns_nonnull));
