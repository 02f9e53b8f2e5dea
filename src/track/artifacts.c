/* A run's files on the server. Declared in mlflow.h. */
#include "base/file.h"
#include "base/text.h"
#include "remote/web.h"
#include "track/mlflow.h"

static const char endpoint[] = "/api/2.0/mlflow-artifacts/artifacts/";

/* The run's folder under the endpoint, or NULL. A host in the URI is ignored, so that a login goes nowhere
 * else. */
static const char *served_root(const char *artifact_uri)
{
    const char *rest = tl_after(artifact_uri, "mlflow-artifacts:");
    if (rest)
        return tl_after(rest, "//") ? strchr(rest + 2, '/') : rest;

    const char *marked = strstr(artifact_uri, endpoint);
    return marked ? marked + strlen(endpoint) : NULL;
}

bool tl_mlflow_serves(const char *artifact_uri)
{
    return served_root(artifact_uri) != NULL;
}

static const char *served_path(tl_ctx *ctx, const char *artifact_uri, const char *name)
{
    const char *path = tl_format(ctx, "%s/%s", served_root(artifact_uri), name);
    return tl_format(ctx, "%s%s", endpoint, tl_http_escape_path(ctx, path));
}

json_t *tl_mlflow_list(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *folder)
{
    const char *path = tl_format(ctx, TL_API "artifacts/list?run_id=%s%s%s", tl_web_escape(ctx, run_id),
                                 *folder ? "&path=" : "", tl_http_escape_path(ctx, folder));
    return tl_json_at(tl_mlflow_call(ctx, server, (tl_request){.path = path}, TL_MUST_EXIST), "files");
}

static int64_t listed_size(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *name)
{
    const json_t *files =
        tl_mlflow_list(ctx, server, run_id, strchr(name, '/') ? tl_path_parent(ctx, name) : "");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (tl_json_has(tl_json_at(json_array_get(files, i), "path"), name))
            return json_integer_value(tl_json_at(json_array_get(files, i), "file_size"));
    return -1;
}

void tl_mlflow_upload(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *artifact_uri,
                      const char *name, const char *path)
{
    size_t size = 0;
    tl_request request = {.upload = tl_file_open(ctx, path, &size)};
    request.size = (int64_t)size;
    request.path = served_path(ctx, artifact_uri, name);

    tl_failures failures = {0};
    while (tl_mlflow_call(ctx, server, request, TL_MUST_EXIST)) {
        if (listed_size(ctx, server, run_id, name) == request.size)
            return;
        tl_reply incomplete = {.problem = tl_format(ctx, "it did not store all of %s", name),
                               .transient = failures.count < 2};
        tl_mlflow_back_off(ctx, server, &failures, incomplete);
    }
}

/* Files in other stores are reached through the route of the web pages, which --static-prefix moves. */
static const char *download_path(tl_ctx *ctx, const json_t *run, const char *name)
{
    const char *store = tl_json_string(run, "info.artifact_uri", "");
    if (tl_mlflow_serves(store))
        return served_path(ctx, store, name);
    return tl_format(ctx, "/get-artifact?run_id=%s&path=%s",
                     tl_web_escape(ctx, tl_json_string(run, "info.run_id", "")),
                     tl_http_escape_path(ctx, name));
}

void tl_mlflow_download(tl_ctx *ctx, tl_mlflow *server, const json_t *run, const char *name, int64_t size,
                        const char *path)
{
    const char *store = tl_json_string(run, "info.artifact_uri", "");
    const char *query = download_path(ctx, run, name);

    for (tl_failures failures = {0}; tl_ok(ctx);) {
        tl_scope scope = tl_scope_open(ctx);
        tl_draft *draft = tl_draft_open(ctx, path);
        tl_reply reply =
            tl_mlflow_try(ctx, server, (tl_request){.path = query, .download = draft->stream, .size = size});
        if (!reply.problem && ftello(draft->stream) != size)
            reply = (tl_reply){.problem = tl_format(ctx, "%s did not come whole", name), .transient = true};

        tl_check(ctx, reply.status != 404 || tl_mlflow_serves(store),
                 "%s does not serve %s, which it keeps in %s; copy it from there, and use tl-warmstart",
                 server->http->where.address, name, tl_scrub(tl_format(ctx, "%s", store)));
        if (reply.problem)
            tl_mlflow_back_off(ctx, server, &failures, reply);
        else
            tl_draft_publish(ctx, draft);
        tl_scope_close(ctx, scope);
        if (!reply.problem)
            return;
    }
}
