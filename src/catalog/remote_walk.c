#include "catalog/remote_walk.h"

#include "base/text.h"
#include "formats/zarr_files.h"
#include "remote/address.h"
#include "remote/ahead.h"
#include "remote/prefix.h"

#include <fnmatch.h>

/* The first bytes of so many objects are fetched ahead, since they tell the format. */
enum { HEADS_AHEAD = 16 };

typedef struct {
    const tl_remote_walker *walker;
    size_t n_visited;
    bool is_over;
} walk;

static void visit(tl_ctx *ctx, walk *w, const char *address)
{
    w->n_visited++;
    w->is_over = !w->walker->visit(ctx, address, w->walker->payload);
}

static bool marks_a_store(const tl_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (tl_among(listing->items[i].name, ".zgroup zarr.json"))
            return true;
    return false;
}

/* Keeps the entries that match the name of a pattern. Only a folder can match where the pattern goes on. */
static void keep_matches(tl_listing *listing, const char *name, bool goes_on)
{
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (fnmatch(name, listing->items[i].name, FNM_PERIOD) == 0 &&
            (listing->items[i].is_folder || !goes_on))
            listing->items[kept++] = listing->items[i];
    listing->count = kept;
}

/* `pattern` is what is left of one, from its slash on, or "" for all that lies in the folder. */
static void walk_folder(tl_ctx *ctx, walk *w, const char *folder, const char *pattern, int depth)
{
    /* A web server's index may leave out hidden files. */
    if (!*pattern && tl_has_ending(folder, "zarr") && tl_zarr_files_open(ctx, folder)) {
        visit(ctx, w, folder);
        return;
    }
    tl_check(ctx, depth < w->walker->max_depth, "%s lies over %d folders deep", folder, w->walker->max_depth);
    tl_listing listing = tl_prefix_list(ctx, folder);
    if (!*pattern && marks_a_store(&listing)) {
        visit(ctx, w, folder);
        return;
    }

    const char *name = *pattern ? tl_format(ctx, "%.*s", (int)strcspn(pattern + 1, "/"), pattern + 1) : "*";
    const char *rest = *pattern ? pattern + 1 + strlen(name) : "";
    keep_matches(&listing, name, *rest != '\0');
    size_t n_hinted = 0;
    for (size_t i = 0; tl_ok(ctx) && !w->is_over && i < listing.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        for (; n_hinted < TL_MIN(i + HEADS_AHEAD, listing.count); n_hinted++)
            if (!listing.items[n_hinted].is_folder)
                tl_ahead_fetch((tl_object_range){
                    .address = tl_format(ctx, "%s/%s", folder, listing.items[n_hinted].name),
                    .size = TL_OBJECT_HEAD});

        const char *address = tl_format(ctx, "%s/%s", folder, listing.items[i].name);
        if (listing.items[i].is_folder)
            walk_folder(ctx, w, address, rest, depth + 1);
        else if (!w->walker->passes_over(ctx, address))
            visit(ctx, w, address);
        tl_scope_close(ctx, scope);
    }
}

void tl_remote_walk(tl_ctx *ctx, const tl_remote_walker *walker, const char *address)
{
    walk w = {.walker = walker};
    size_t fixed = tl_address_fixed_length(address);
    if (tl_object_is_file(ctx, address) || tl_zarr_files_open(ctx, address)) {
        visit(ctx, &w, address);
        return;
    }

    /* Where nothing is found, a refusal is the likelier cause, so it is reported. */
    tl_presence presence = tl_version_known(address).presence;
    if (tl_ok(ctx))
        walk_folder(ctx, &w, tl_format(ctx, "%.*s", (int)fixed, address), address + fixed, 0);
    if (w.n_visited == 0 && presence == TL_FORBIDDEN)
        tl_object_version(ctx, address);
    if (w.n_visited == 0 && tl_has_ending(address, "zarr") && !address[fixed])
        tl_object_version(ctx, tl_format(ctx, "%s/.zgroup", address));
    tl_check(ctx, w.n_visited > 0, "%s %s; check the address%s", address,
             address[fixed] ? "matches no object" : "does not exist, or holds nothing",
             tl_after(address, "s3:") ? "" : ". A folder needs an index page, or else its address in S3");
}
