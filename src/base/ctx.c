#include "base/ctx.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void *or_exit(void *memory)
{
    if (!memory) {
        fputs("tlkit: out of memory\n", stderr);
        _Exit(TL_FAILED);
    }
    return memory;
}

void *tl_calloc(size_t count, size_t size)
{
    return or_exit(calloc(TL_MAX(count, 1), size));
}

void *tl_grow(void *items, size_t *capacity, size_t count, size_t size)
{
    if (items && count <= *capacity)
        return items;
    *capacity = TL_MAX(count + count / 2, 4);
    return or_exit(reallocarray(items, *capacity, size));
}

void tl_ctx_close(tl_ctx *ctx)
{
    tl_scope_close(ctx, (tl_scope){0});
    free(ctx->resources);
    ctx->resources = NULL;
    ctx->capacity = 0;
}

char *tl_scrub(char *text)
{
    for (char *at = strstr(text, "://"); at; at = strstr(at, "://")) {
        at += strlen("://");
        const char *login_end = memrchr(at, '@', strcspn(at, " "));
        if (login_end)
            memmove(at, login_end + 1, strlen(login_end + 1) + 1);

        char *query = at + strcspn(at, "?# ");
        const char *query_end = query + strcspn(query, " '\"");
        memmove(query, query_end, strlen(query_end) + 1);
    }
    return text;
}

void tl_report(tl_ctx *ctx, tl_status status, const char *format, ...)
{
    if (!tl_ok(ctx))
        return;
    ctx->status = status;

    size_t length = strlen(ctx->labels);
    memcpy(ctx->message, ctx->labels, length);
    va_list args;
    va_start(args, format);
    vsnprintf(ctx->message + length, sizeof ctx->message - length, format, args);
    va_end(args);

    /* Messages quote names from files, which must not add lines or drive the terminal. */
    for (char *c = tl_scrub(ctx->message); *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
}

char *tl_recover(tl_ctx *ctx)
{
    ctx->status = TL_OK;

    /* The labels of scopes that are still open would come twice if the caller reported the message again. */
    const char *message = ctx->message;
    size_t length = strlen(ctx->labels);
    if (strncmp(message, ctx->labels, length) == 0)
        message += length;
    return tl_format(ctx, "%s", message);
}

void tl_note(tl_ctx *ctx, const char *format, ...)
{
    if (!ctx->log || !tl_ok(ctx))
        return;
    va_list args;
    va_start(args, format);
    vfprintf(ctx->log, format, args);
    va_end(args);
    fputc('\n', ctx->log);
}

tl_scope tl_scope_open(tl_ctx *ctx)
{
    return (tl_scope){.first_resource = ctx->n_resources, .label_length = strlen(ctx->labels)};
}

tl_scope tl_scope_labelled(tl_ctx *ctx, const char *label)
{
    tl_scope scope = tl_scope_open(ctx);
    snprintf(ctx->labels + scope.label_length, sizeof ctx->labels - scope.label_length, "%s: ", label);
    return scope;
}

void tl_scope_merge(tl_ctx *ctx, tl_scope scope)
{
    ctx->labels[scope.label_length] = '\0';
}

void tl_scope_close(tl_ctx *ctx, tl_scope scope)
{
    while (ctx->n_resources > scope.first_resource) {
        tl_resource resource = ctx->resources[--ctx->n_resources];
        resource.release(resource.object);
    }
    tl_scope_merge(ctx, scope);
}

void *tl_own(tl_ctx *ctx, void *object, void (*release)(void *object))
{
    if (object) {
        ctx->resources = tl_grow(ctx->resources, &ctx->capacity, ctx->n_resources + 1, sizeof(tl_resource));
        ctx->generation++;
        ctx->resources[ctx->n_resources++] = (tl_resource){object, release, ctx->generation};
    }
    return object;
}

void *tl_alloc(tl_ctx *ctx, size_t count, size_t size)
{
    return tl_own(ctx, tl_calloc(count, size), free);
}

void *tl_duplicate(tl_ctx *ctx, const void *items, size_t count, size_t size)
{
    return memcpy(tl_alloc(ctx, count, size), items, count * size);
}

char *tl_format(tl_ctx *ctx, const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return tl_own(ctx, or_exit(length < 0 ? NULL : text), free);
}

void *tl_make_room(tl_ctx *ctx, void *items, size_t *capacity, size_t count, size_t size)
{
    if (items && count < *capacity)
        return items;

    *capacity = 2 * count + 16;
    void *longer = tl_alloc(ctx, *capacity, size);
    if (items)
        memcpy(longer, items, count * size);
    return longer;
}
