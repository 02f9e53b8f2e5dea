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
/* -1 if a < b, 0 if they are equal and 1 if a > b, as qsort wants it. */
#define TL_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* count / unit, rounded up. */
static inline int64_t tl_divide_up(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

/* The least multiple of `unit` that is not below `count`. */
static inline int64_t tl_round_up(int64_t count, int64_t unit)
{
    return tl_divide_up(count, unit) * unit;
}

/* The values are also the exit statuses of the commands. TL_USAGE is a mistake in an argument or a recipe. */
typedef enum { TL_OK, TL_FAILED, TL_USAGE } tl_status;

/* Something that a scope owns. */
typedef struct {
    void *object;
    void (*release)(void *object);
    uint64_t generation; /* unique in its context, so that a handle to a released resource is noticed */
} tl_resource;

typedef struct {
    tl_status status;
    char message[2048];     /* of the first error, with its labels */
    char labels[1024];      /* of the open scopes, outermost first, each followed by ": " */
    FILE *log;              /* receives progress and notes; NULL for silence */
    tl_resource *resources; /* a stack, of which each open scope owns a part */
    size_t n_resources, capacity;
    uint64_t generation; /* of the newest resource */
} tl_ctx;

typedef struct {
    size_t first_resource, label_length;
} tl_scope;

/* Releases all that the context still owns. There is nothing to open: a zeroed tl_ctx is ready for use. */
void tl_ctx_close(tl_ctx *ctx);

static inline bool tl_ok(const tl_ctx *ctx)
{
    return ctx->status == TL_OK;
}

/* Sets the error, unless there is one already. */
void tl_report(tl_ctx *ctx, tl_status status, const char *format, ...) TL_PRINTF(3);
#define tl_fail(ctx, ...) tl_report(ctx, TL_FAILED, __VA_ARGS__)
#define tl_fail_usage(ctx, ...) tl_report(ctx, TL_USAGE, __VA_ARGS__)
/* Fails unless the condition holds. Returns true if it holds and there was no earlier error. After an error,
 * the condition is not evaluated, so it may be a call that must not run then. */
#define tl_require(ctx, condition, ...) (tl_ok(ctx) && ((condition) || (tl_fail(ctx, __VA_ARGS__), false)))
/* tl_require as a statement. */
#define tl_check(ctx, ...) ((void)tl_require(ctx, __VA_ARGS__))
/* Forgets the error and returns its message. */
char *tl_recover(tl_ctx *ctx);
/* Removes "user:password@" and any query from the URLs in the text, in place, and returns the text. Every
 * error message passes through it. */
char *tl_scrub(char *text);

/* Writes a line to ctx->log. */
void tl_note(tl_ctx *ctx, const char *format, ...) TL_PRINTF(2);

tl_scope tl_scope_open(tl_ctx *ctx);
/* The label precedes the message of any error inside the scope. */
tl_scope tl_scope_labelled(tl_ctx *ctx, const char *label);
void tl_scope_close(tl_ctx *ctx, tl_scope scope);
/* Closes the scope, but hands what it owns to the enclosing one. */
void tl_scope_merge(tl_ctx *ctx, tl_scope scope);

/* Hands the object to the current scope, which calls `release` on it when it closes. Returns the object. NULL
 * is passed through and never released. */
void *tl_own(tl_ctx *ctx, void *object, void (*release)(void *object));

/* These work after an error too, and never return NULL: the process ends if memory runs out. Sizes that come
 * from a file are checked against a limit first. */
void *tl_alloc(tl_ctx *ctx, size_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *tl_format(tl_ctx *ctx, const char *format, ...) TL_PRINTF(2) __attribute__((returns_nonnull));
void *tl_duplicate(tl_ctx *ctx, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
#define TL_NEW(ctx, type, count) ((type *)tl_alloc(ctx, count, sizeof(type)))

/* Returns a list with room for one more item after its `count` items. That is `items` or, if it is full, a
 * longer copy that the current scope owns. */
void *tl_make_room(tl_ctx *ctx, void *items, size_t *capacity, size_t count, size_t size)
    __attribute__((returns_nonnull));

/* These return memory that no scope owns, which the caller frees with free(). tl_grow reallocates `items` if
 * it has no room for `count` of them. */
void *tl_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *tl_grow(void *items, size_t *capacity, size_t count, size_t size) __attribute__((returns_nonnull));
