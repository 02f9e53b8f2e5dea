#include "track/login.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "track/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

/* Returns NULL for a damaged file, and no message, since jansson's would quote the secret text. */
static json_t *read_tokens(tl_ctx *ctx, const char *path)
{
    size_t size;
    const char *text = tl_file_read(ctx, path, 1 << 20, &size);
    return text ? tl_json_own(ctx, tl_json_load(text, size, NULL)) : NULL;
}

static bool is_server(const tl_http *http, const char *url)
{
    const char *rest = tl_after(url, http->where.address);
    return rest && !rest[strspn(rest, "/")];
}

/* The file maps addresses to entries or, from older versions, is one entry with a "url". */
static json_t *entry_for(const tl_http *http, json_t *tokens)
{
    const char *url;
    json_t *entry;
    json_object_foreach (tokens, url, entry)
        if (is_server(http, url) && tl_json_string(entry, "refresh_token", NULL))
            return entry;

    bool is_entry =
        is_server(http, tl_json_string(tokens, "url", "")) && tl_json_string(tokens, "refresh_token", NULL);
    return is_entry ? tokens : NULL;
}

/* A token that was read from a file may end in a line break, which would end the HTTP header. */
static const char *one_line(tl_ctx *ctx, const char *token)
{
    return tl_format(ctx, "%.*s", (int)strcspn(token, "\r\n"), token);
}

static const char *first_of(const char *one, const char *other)
{
    return one ? one : other;
}

/* Takes the user and the password from the environment, the address and the credentials file, in that order.
 * If those do not make up both, the address keeps its own. */
static void choose_password(tl_address *where, tl_credentials file)
{
    const char *user = tl_environment("MLFLOW_TRACKING_USERNAME"),
               *password = tl_environment("MLFLOW_TRACKING_PASSWORD");
    bool of_another = where->user && file.user && !tl_equal(where->user, file.user);
    if (!password && (where->password || of_another))
        return;

    user = first_of(user, first_of(where->user, file.user));
    password = first_of(password, file.password);
    if (user && password) {
        where->user = user;
        where->password = password;
    }
}

/* Returns the path of Anemoi's file of tokens, or NULL unless it has a refresh token for the server. */
static const char *find_token_file(tl_ctx *ctx, const tl_http *http)
{
    const char *path =
        tl_own(ctx, realpath(tl_path_absolute(ctx, NULL, "~/.config/anemoi/mlflow-token.json"), NULL), free);
    return path && entry_for(http, read_tokens(ctx, path)) ? path : NULL;
}

tl_login *tl_login_new(tl_ctx *ctx, tl_http *http)
{
    tl_login *login = TL_NEW(ctx, tl_login, 1);
    login->http = http;
    const char *token = tl_environment("MLFLOW_TRACKING_TOKEN");
    http->bearer = token ? one_line(ctx, token) : NULL;

    choose_password(&http->where, (tl_credentials){0});
    if (!http->where.user && !token)
        login->token_file = find_token_file(ctx, http);
    if (!http->where.password && !login->token_file)
        choose_password(&http->where, tl_credentials_read(ctx));
    return login;
}

/* The server may retire the token that was used, so Anemoi's file gets the new one. */
static void store_token(tl_ctx *ctx, const tl_login *login, json_t *token)
{
    json_t *tokens = read_tokens(ctx, login->token_file), *entry = entry_for(login->http, tokens);
    if (!entry || !json_is_string(token) || json_equal(token, tl_json_at(entry, "refresh_token")))
        return;

    enum { LIFETIME_SECONDS = 29 * 86400 };
    json_object_set(entry, "refresh_token", token);
    json_object_set_new(entry, "refresh_expires", json_integer(tl_now_ms() / 1000 + LIFETIME_SECONDS));

    /* Only its owner may read the new file. */
    tl_draft *draft = tl_draft_name(ctx, login->token_file);
    int descriptor = open(draft->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor >= 0)
        draft->stream = fdopen(descriptor, "w");
    tl_check(ctx, draft->stream, "cannot write %s: %s", draft->path, strerror(errno));
    const char *text = tl_json_text(ctx, tokens, JSON_INDENT(4));
    tl_draft_write(ctx, draft, text, strlen(text));
    tl_draft_publish(ctx, draft);
}

tl_reply tl_login_renew(tl_ctx *ctx, tl_login *login)
{
    if (!login->token_file || tl_clock() < login->renew_at)
        return (tl_reply){0};

    const json_t *entry = entry_for(login->http, read_tokens(ctx, login->token_file));
    const json_t *body =
        tl_json_own(ctx, json_pack("{ss}", "refresh_token", tl_json_string(entry, "refresh_token", "")));
    tl_reply reply = tl_http_send(ctx, login->http,
                                  (tl_request){.path = "/refreshtoken",
                                               .body = body,
                                               .content_type = "application/x-www-form-urlencoded",
                                               .anonymous = true});

    const char *token = one_line(ctx, tl_json_string(reply.json, "response.access_token", ""));
    bool granted = !reply.problem && tl_json_has(tl_json_at(reply.json, "status"), "OK") && *token &&
                   strlen(token) < sizeof login->access_token;
    if (!granted) {
        if (reply.status != 0)
            reply.problem = tl_format(ctx, "it refused the token in %s; run 'anemoi-training mlflow login'",
                                      login->token_file);
        return (tl_reply){.problem = reply.problem, .transient = reply.transient};
    }

    memcpy(login->access_token, token, strlen(token) + 1);
    login->http->bearer = login->access_token;
    login->renew_at = tl_clock() + 0.7 * tl_json_number(reply.json, "response.expires_in", 0);
    store_token(ctx, login, tl_json_at(reply.json, "response.refresh_token"));
    return (tl_reply){0};
}
