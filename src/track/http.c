#include "track/http.h"

#include "base/date.h"
#include "base/text.h"
#include "remote/web.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_REPLY = 256 << 20 };

/* A copy of the text without any of those characters at its end. */
static const char *without_trailing(tl_ctx *ctx, const char *text, const char *characters)
{
    size_t length = strlen(text);
    while (length > 0 && strchr(characters, text[length - 1]))
        length--;
    return tl_format(ctx, "%.*s", (int)length, text);
}

/* NULL unless the text is the address of a web server. */
static CURLU *parse_web_address(tl_ctx *ctx, const char *text)
{
    /* An @ after the host means that a password had a character that ended it early. */
    const char *authority = text + strcspn(text, ":");
    authority += strspn(authority, ":/");
    return strchr(authority + strcspn(authority, "/?#"), '@') ? NULL : tl_web_parse(ctx, text);
}

tl_address tl_address_parse(tl_ctx *ctx, const char *text)
{
    CURLU *url = parse_web_address(ctx, tl_trim(ctx, text));
    if (!url) {
        tl_fail_usage(ctx, "the MLflow address must start with http:// or https:// and name a server; give a "
                           "password as MLFLOW_TRACKING_PASSWORD");
        return (tl_address){.address = ""};
    }
    tl_address parsed = {.address = "",
                         .user = tl_web_part(ctx, url, CURLUPART_USER, CURLU_URLDECODE),
                         .password = tl_web_part(ctx, url, CURLUPART_PASSWORD, CURLU_URLDECODE)};

    static const CURLUPart removed[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY,
                                        CURLUPART_FRAGMENT};
    for (size_t i = 0; i < TL_COUNT(removed); i++)
        curl_url_set(url, removed[i], NULL, 0);
    const char *bare = tl_ok(ctx) ? tl_web_part(ctx, url, CURLUPART_URL, 0) : NULL;
    if (bare)
        parsed.address = without_trailing(ctx, bare, "/");

    return parsed;
}

tl_http *tl_http_new(tl_ctx *ctx, tl_address where, tl_patience *patience)
{
    tl_http *http = TL_NEW(ctx, tl_http, 1);
    *http = (tl_http){
        .where = where, .patience = patience, .curl = tl_own(ctx, curl_easy_init(), curl_easy_cleanup)};
    tl_check(ctx, http->curl, "cannot start libcurl");
    return http;
}

static bool out_of_patience(const tl_http *http)
{
    double deadline = http->patience ? http->patience->deadline : 0;
    return deadline > 0 && tl_clock() > deadline;
}

void tl_http_pause(tl_ctx *ctx, const tl_http *http, double seconds)
{
    double end = tl_clock() + seconds;
    while (tl_require(ctx, !out_of_patience(http), "%s did not answer in time", http->where.address) &&
           tl_clock() < end)
        usleep(10000);
}

static int on_progress(void *http, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    return out_of_patience(http);
}

static void set_login(const tl_http *http)
{
    if (http->where.user) {
        curl_easy_setopt(http->curl, CURLOPT_USERNAME, http->where.user);
        curl_easy_setopt(http->curl, CURLOPT_PASSWORD, http->where.password ? http->where.password : "");
    } else if (http->bearer) {
        curl_easy_setopt(http->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(http->curl, CURLOPT_XOAUTH2_BEARER, http->bearer);
    }
}

static void set_connection(tl_ctx *ctx, tl_http *http, const tl_request *request)
{
    CURL *curl = http->curl;
    long seconds = tl_web_setting("MLFLOW_HTTP_REQUEST_TIMEOUT", 30);
    tl_web_prepare(curl, tl_format(ctx, "%s%s", http->where.address, request->path), seconds);
    /* Some servers take a second for each 4 MB of an upload, after they have received it. */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     seconds + (request->upload ? (long)(request->size >> 20) : 0));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE,
                     (curl_off_t)(request->download ? request->size + (1 << 20) : MAX_REPLY));

    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, http);

    curl_easy_setopt(curl, CURLOPT_SSLCERT, tl_environment("MLFLOW_TRACKING_CLIENT_CERT_PATH"));
    const char *authority = tl_environment("MLFLOW_TRACKING_SERVER_CERT_PATH");
    if (authority)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authority);
    if (!request->anonymous)
        set_login(http);
}

static const char *content_type_of(const tl_request *request)
{
    if (request->content_type)
        return request->content_type;
    return request->upload ? "application/octet-stream" : "application/json";
}

static void set_headers(tl_ctx *ctx, const tl_http *http, const tl_request *request)
{

    const char *workspace = tl_environment("MLFLOW_WORKSPACE");
    struct curl_slist *headers = tl_web_add_header(ctx, NULL, "Expect:");
    tl_web_add_header(ctx, headers, tl_format(ctx, "Content-Type: %s", content_type_of(request)));
    if (workspace)
        tl_web_add_header(ctx, headers,
                          tl_format(ctx, "X-MLFLOW-WORKSPACE: %s", tl_web_escape(ctx, workspace)));
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
}

static void set_content(tl_ctx *ctx, const tl_http *http, const tl_request *request)
{
    if (request->body) {
        /* Resent values must compare equal on a PostgreSQL that prints 15 digits. */
        curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS,
                         tl_json_text(ctx, request->body, JSON_COMPACT | JSON_REAL_PRECISION(15)));
    } else if (request->upload) {
        tl_check(ctx, fseek(request->upload, 0, SEEK_SET) == 0, "cannot read the file to upload again");
        curl_easy_setopt(http->curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(http->curl, CURLOPT_READDATA, request->upload);
        curl_easy_setopt(http->curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->size);
    }

    /* On a connection that it reuses, libcurl repeats a request whose reply is lost, and does not tell. */
    curl_easy_setopt(http->curl, CURLOPT_FRESH_CONNECT, (long)(request->body || request->upload));
}

static const char *login_remedy(const tl_http *http)
{
    if (http->where.user && http->bearer)
        return "a password, such as that in ~/.mlflow/credentials, is sent in place of "
               "MLFLOW_TRACKING_TOKEN; correct or remove it";
    return "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD (or the same in ~/.mlflow/credentials) "
           "or "
           "MLFLOW_TRACKING_TOKEN, or run 'anemoi-training mlflow login'";
}

static bool shows_secret(const tl_http *http, const char *words)
{
    return (http->where.password && strstr(words, http->where.password)) ||
           (http->bearer && strstr(words, http->bearer)) || strstr(words, "Basic ");
}

/* Says why a request failed. The server's words are quoted only where they cannot be about the login. */
static const char *describe(tl_ctx *ctx, const tl_http *http, CURLcode code, const tl_reply *reply)
{
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return "its certificate cannot be verified; set MLFLOW_TRACKING_SERVER_CERT_PATH to that of its "
               "authority";
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return "no answer in time";
    if (code != CURLE_OK)
        return curl_easy_strerror(code);

    if (reply->status == 401 || reply->status == 403)
        return tl_format(ctx, "HTTP %ld; %s%s", reply->status, login_remedy(http),
                         reply->status == 403 ? ", and check the server's --allowed-hosts" : "");
    if (reply->status / 100 == 3)
        return tl_format(ctx, "HTTP %ld, a redirect; give the address that it leads to, or log in",
                         reply->status);

    const char *words = tl_json_string(reply->json, "message", "");
    return tl_format(ctx, "HTTP %ld %.300s", reply->status, shows_secret(http, words) ? "" : words);
}

/* The outcome of the request that libcurl has just made. */
static tl_reply read_reply(tl_ctx *ctx, const tl_http *http, CURLcode code, json_t *json)
{
    tl_reply reply = {.json = json};
    curl_off_t retry_after = 0, sent = 0;
    if (code == CURLE_OK)
        curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &reply.status);
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &retry_after);
    curl_easy_getinfo(http->curl, CURLINFO_SIZE_UPLOAD_T, &sent);

    bool gave_up = code == CURLE_OPERATION_TIMEDOUT || code == CURLE_ABORTED_BY_CALLBACK;
    reply.in_flight = reply.status == 504 || (sent > 0 && gave_up);
    reply.retry_after = (double)retry_after;
    reply.transient = tl_web_is_transient(code, reply.status);
    reply.problem = reply.status == 200 ? NULL : describe(ctx, http, code, &reply);
    return reply;
}

tl_reply tl_http_send(tl_ctx *ctx, tl_http *http, tl_request request)
{
    char *text = NULL;
    size_t size = 0;
    FILE *memory = tl_ok(ctx) ? open_memstream(&text, &size) : NULL;
    if (!memory)
        return (tl_reply){.problem = "not sent"};

    set_connection(ctx, http, &request);
    set_headers(ctx, http, &request);
    set_content(ctx, http, &request);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, request.download ? request.download : memory);
    CURLcode code = curl_easy_perform(http->curl);
    fclose(memory);
    tl_own(ctx, text, free);

    tl_reply reply = read_reply(ctx, http, code, tl_json_own(ctx, tl_json_load(text, size, NULL)));
    /* A proxy's login page also comes with a 200, and must not pass for the receipt of rows. */
    if (!reply.problem && !json_is_object(reply.json) && !request.download)
        reply = (tl_reply){.problem = "its reply is not JSON; is this an MLflow server?", .transient = true};

    tl_patience *patience = http->patience;
    if (!reply.problem && patience && patience->deadline > 0)
        patience->deadline = fmin(tl_clock() + patience->grace, patience->limit);
    return reply;
}

const char *tl_http_escape_path(tl_ctx *ctx, const char *path)
{
    tl_check(ctx, !strstr(tl_format(ctx, "/%s/", path), "/../"),
             "the server names the path %s, which leads out of its folder", path);

    const char *escaped = "";
    for (char *rest = tl_format(ctx, "%s", path); rest;) {
        const char *name = strsep(&rest, "/");
        if (*name)
            escaped = tl_format(ctx, "%s%s%s", escaped, *escaped ? "/" : "", tl_web_escape(ctx, name));
    }
    return escaped;
}
