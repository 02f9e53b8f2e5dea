#include "remote/request.h"

#include "base/date.h"
#include "base/text.h"
#include "remote/address.h"
#include "remote/aws.h"
#include "remote/web.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_REDIRECTS = 8, MAX_IDLE = 64, BUFFER_BYTES = 512 << 10, FRESH_SECONDS = 2 };
/* A body that is not wanted is still read up to this size, since that keeps its connection. */
enum { MAX_DRAINED = 256 << 10 };

static _Thread_local const atomic_bool *stop_flag;
static atomic_bool has_had_reply;

void tl_request_work_ahead(const atomic_bool *stop)
{
    stop_flag = stop;
}

bool tl_request_is_ahead(void)
{
    return stop_flag != NULL;
}

/* Idle handles, each with its connections. A forked process neither uses nor closes its parent's. */
static struct {
    pthread_mutex_t mutex;
    struct {
        CURL *curl;
        pid_t owner;
    } handles[MAX_IDLE];
    size_t count;
} idle = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void give_back(CURL *curl)
{
    curl_easy_reset(curl); /* which forgets the login */
    pthread_mutex_lock(&idle.mutex);
    bool is_kept = idle.count < TL_COUNT(idle.handles);
    if (is_kept) {
        idle.handles[idle.count].curl = curl;
        idle.handles[idle.count++].owner = getpid();
    }
    pthread_mutex_unlock(&idle.mutex);
    if (!is_kept)
        curl_easy_cleanup(curl);
}

static CURL *take_handle(tl_ctx *ctx)
{
    pthread_mutex_lock(&idle.mutex);
    bool has_own = idle.count > 0 && idle.handles[idle.count - 1].owner == getpid();
    CURL *curl = has_own ? idle.handles[--idle.count].curl : curl_easy_init();
    pthread_mutex_unlock(&idle.mutex);
    tl_check(ctx, curl, "cannot start libcurl");
    return curl;
}

/* One request and its reply. */
typedef struct {
    const tl_get *get;
    tl_location location;
    tl_aws aws;
    const char *url;
    bool is_foreign; /* a redirect has left the address's own server */
    CURL *curl;

    tl_answer answer;
    bool has_started, is_wanted, was_dropped;
    size_t received;
    char error_body[2048];
} exchange;

/* Replies */

static const char *header(const exchange *x, const char *name)
{
    struct curl_header *found = NULL;
    return curl_easy_header(x->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : NULL;
}

static int64_t date_in(const exchange *x, const char *name)
{
    const char *text = header(x, name);
    time_t date = text ? curl_getdate(text, NULL) : 0;
    return TL_MAX(date, 0);
}

bool tl_request_parse_range(const char *text, tl_answer *answer)
{
    static const char separators[] = "-/";
    int64_t numbers[3];
    const char *at = text ? tl_after(text, "bytes ") : NULL;
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        size_t digits = at ? strspn(at, "0123456789") : 0;
        if (digits == 0 || digits > 18 || at[digits] != separators[i])
            return false;
        numbers[i] = strtoll(at, NULL, 10);
        at += digits + 1;
    }
    answer->first = numbers[0];
    answer->length = numbers[1] - numbers[0] + 1;
    answer->version.size = numbers[2];
    return numbers[0] <= numbers[1] && numbers[1] < numbers[2];
}

/* `first_byte` is that of the body. */
static void read_head(exchange *x, char first_byte)
{
    tl_answer *answer = &x->answer;
    curl_off_t length = -1;
    long protocol = 0;
    curl_easy_getinfo(x->curl, CURLINFO_RESPONSE_CODE, &answer->status);
    curl_easy_getinfo(x->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    curl_easy_getinfo(x->curl, CURLINFO_HTTP_VERSION, &protocol);
    x->has_started = true;

    /* A cache on the way may repeat an old Date, so the later of the two clocks counts. */
    int64_t now = date_in(x, "Date"), modified = date_in(x, "Last-Modified");
    answer->version = (tl_version){.size = length,
                                   .tag = tl_version_tag(header(x, "ETag")),
                                   .modified = modified,
                                   .is_fresh = modified + FRESH_SECONDS >= (now ? now : time(NULL)),
                                   .seen = TL_MAX(now, time(NULL))};
    answer->length = length;
    answer->is_framed = length >= 0 || answer->status == 206 || protocol >= CURL_HTTP_VERSION_2_0 ||
                        header(x, "Transfer-Encoding");

    bool is_good = answer->status == 200;
    if (answer->status == 206)
        is_good = x->get->range && tl_request_parse_range(header(x, "Content-Range"), answer);
    /* An empty object has no first byte to give. */
    bool is_empty = answer->status == 416 && x->get->range && tl_after(x->get->range, "0-");
    if (is_empty)
        answer->version.size = answer->length = 0;
    if (!is_good && !is_empty)
        return;

    const char *type = header(x, "Content-Type");
    answer->version.presence = TL_PRESENT;
    answer->version.is_page = is_good && type && tl_after(type, "text/html") && answer->first == 0 &&
                              first_byte && strchr("< \t\r\n\xef", first_byte);
    has_had_reply = true;
    x->is_wanted = x->get->start(x->get->payload, answer) && is_good;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *payload)
{
    exchange *x = payload;
    size *= count;
    if (!x->has_started)
        read_head(x, (char)(size > 0 ? bytes[0] : 0));

    size_t room = sizeof x->error_body - 1;
    if (!x->is_wanted && x->received < room)
        memcpy(x->error_body + x->received, bytes, TL_MIN(size, room - x->received));
    x->received += size;

    if (x->is_wanted)
        return x->get->write(x->get->payload, bytes, size) ? size : CURL_WRITEFUNC_ERROR;
    x->was_dropped = x->received > MAX_DRAINED || x->answer.length > MAX_DRAINED;
    return x->was_dropped ? CURL_WRITEFUNC_ERROR : size;
}

static int on_progress(void *payload, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up)
{
    (void)payload, (void)down_total, (void)down, (void)up_total, (void)up;
    return stop_flag && *stop_flag;
}

/* The word in an element of S3's error, such as NoSuchKey, or "". The rest of that body may quote secrets. */
static const char *error_word(tl_ctx *ctx, const exchange *x, const char *opening, const char *characters)
{
    const char *word = strstr(x->error_body, opening);
    word = word ? word + strlen(opening) : "";
    size_t length = strspn(word, characters);
    return word[length] == '<' && length < 40 ? tl_format(ctx, "%.*s", (int)length, word) : "";
}

static const char *login_remedy(tl_ctx *ctx, const exchange *x)
{
    if (x->is_foreign)
        return "it leads to another server, which gets no login; give that server's address";
    if (!x->location.bucket && x->location.has_query)
        return "its signature may have expired, or may not cover this object; give a new address";
    if (!x->location.bucket)
        return "put a login into ~/.netrc or, since no signature or password is ever stored, give the whole "
               "address "
               "again or list it in TL_ADDRESSES";
    if (!x->aws.key_id)
        return tl_format(ctx,
                         "%s was asked without keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                         "AWS_PROFILE, and for another server AWS_ENDPOINT_URL",
                         x->aws.url);
    return tl_format(ctx,
                     "check that the keys are valid for %s and may read and list it, or set "
                     "AWS_NO_SIGN_REQUEST=1 for a public bucket",
                     x->aws.url);
}

/* Says what the status of a reply without the object means. */
static void judge_refusal(tl_ctx *ctx, exchange *x)
{
    tl_answer *answer = &x->answer;
    const char *code = error_word(ctx, x, "<Code>", "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
    const char *words = tl_format(ctx, "HTTP %ld%s%s", answer->status, *code ? " " : "", code);
    bool is_refused =
        answer->status == 401 || answer->status == 403 || tl_among(code, "ExpiredToken InvalidToken");

    /* A gateway before S3 has a 404 of its own, which says nothing of the object. */
    bool is_absent =
        x->location.bucket ? tl_equal(code, "NoSuchKey") : !*code || tl_among(code, "NoSuchKey BlobNotFound");
    if ((answer->status == 404 || answer->status == 410) && is_absent)
        answer->version.presence = TL_ABSENT;
    if (is_refused)
        answer->version.presence = TL_FORBIDDEN;

    answer->transient = tl_web_is_transient(CURLE_OK, answer->status) || answer->status == 206 ||
                        tl_equal(code, "RequestTimeout") || (answer->status == 404 && !*code && !is_absent);
    if (is_refused)
        answer->problem = tl_format(ctx, "%s; %s", words, login_remedy(ctx, x));
    else if (answer->status == 206)
        answer->problem = "the server does not say which part it has sent";
    else if (x->location.bucket && !answer->transient)
        answer->problem =
            tl_format(ctx, "%s from %s; check the address, and AWS_ENDPOINT_URL", words, x->aws.url);
    else
        answer->problem = tl_format(ctx, "%s; check the address and the server", words);
}

static void judge(tl_ctx *ctx, exchange *x, CURLcode code)
{
    tl_answer *answer = &x->answer;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(x->curl, CURLINFO_RETRY_AFTER, &retry_after);
    answer->retry_after = (double)retry_after;

    if (code == CURLE_OK || x->was_dropped) {
        if (answer->version.presence != TL_PRESENT)
            judge_refusal(ctx, x);
        return;
    }
    answer->transient = tl_web_is_transient(code, 0);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        answer->problem =
            tl_format(ctx, "its certificate cannot be verified; set %s to a file with that of its authority",
                      x->location.bucket ? "AWS_CA_BUNDLE" : "CURL_CA_BUNDLE");
    else
        answer->problem = tl_format(ctx, "%s; check the network and %s", curl_easy_strerror(code),
                                    x->location.bucket ? x->aws.url : "the server");
}

/* Requests */

static void set_authorities(tl_ctx *ctx, const exchange *x)
{
    static const char *const variables[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"};
    const char *file = x->aws.authorities;
    for (size_t v = 0; !file && v < TL_COUNT(variables); v++)
        file = tl_environment(variables[v]);
    if (file)
        curl_easy_setopt(x->curl, CURLOPT_CAINFO, tl_path_absolute(ctx, NULL, file));
    if (tl_environment("SSL_CERT_DIR"))
        curl_easy_setopt(x->curl, CURLOPT_CAPATH, tl_environment("SSL_CERT_DIR"));
}

static void set_login(tl_ctx *ctx, const exchange *x, struct curl_slist *headers)
{
    if (x->aws.key_id) {
        curl_easy_setopt(x->curl, CURLOPT_AWS_SIGV4, tl_format(ctx, "aws:amz:%s:s3", x->aws.region));
        curl_easy_setopt(x->curl, CURLOPT_USERNAME, x->aws.key_id);
        curl_easy_setopt(x->curl, CURLOPT_PASSWORD, x->aws.secret);
        if (x->aws.token)
            tl_web_add_header(ctx, headers, tl_format(ctx, "x-amz-security-token: %s", x->aws.token));
    } else if (x->location.user) {
        curl_easy_setopt(x->curl, CURLOPT_USERNAME, x->location.user);
        curl_easy_setopt(x->curl, CURLOPT_PASSWORD, x->location.password);
    } else if (!x->location.bucket && !x->location.has_query) {
        const char *file = tl_environment("NETRC");
        file = tl_path_absolute(ctx, NULL, file ? file : "~/.netrc");
        curl_easy_setopt(x->curl, CURLOPT_NETRC,
                         (long)(tl_path_is_file(file) ? CURL_NETRC_OPTIONAL : CURL_NETRC_IGNORED));
        curl_easy_setopt(x->curl, CURLOPT_NETRC_FILE, file);
    }
}

static void perform(tl_ctx *ctx, exchange *x)
{
    CURL *curl = x->curl;
    struct curl_slist *headers = tl_web_add_header(ctx, NULL, "Accept-Encoding: identity");
    tl_web_prepare(curl, x->url, tl_web_setting("TL_REMOTE_TIMEOUT", 30));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 100L);
    curl_easy_setopt(curl, CURLOPT_RANGE, x->get->range);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    set_authorities(ctx, x);
    if (!x->is_foreign)
        set_login(ctx, x, headers);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);

    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, x);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    CURLcode code = curl_easy_perform(curl);
    if (code == CURLE_OK && !x->has_started)
        read_head(x, 0);
    judge(ctx, x, code);
}

static exchange first_exchange(tl_ctx *ctx, const tl_get *get, CURL *curl)
{
    exchange x = {.get = get, .curl = curl, .location = tl_address_locate(ctx, get->address)};
    x.url = x.location.url;
    if (x.location.bucket) {
        x.aws = tl_aws_settings(ctx, x.location.bucket);
        x.url = get->listing
                    ? tl_format(ctx, "%s/?%s", x.aws.url, get->listing)
                    : tl_format(ctx, "%s/%s", x.aws.url, tl_web_escape_but(ctx, x.location.key, "/"));
    }
    return x;
}

/* Such as "https://host:443", or "" for what is no web server. */
static const char *origin_of(tl_ctx *ctx, const char *text)
{
    CURLU *url = tl_web_parse(ctx, text);
    if (!url)
        return "";
    return tl_lower(ctx, tl_format(ctx, "%s://%s:%s", tl_web_part(ctx, url, CURLUPART_SCHEME, 0),
                                   tl_web_part(ctx, url, CURLUPART_HOST, 0),
                                   tl_web_part(ctx, url, CURLUPART_PORT, CURLU_DEFAULT_PORT)));
}

/* If the reply names another region or another address, this makes `x` the request for that. */
static bool follow(tl_ctx *ctx, exchange *x)
{
    if (x->answer.status < 300)
        return false;
    const char *region = header(x, "x-amz-bucket-region");
    if (!region)
        region = error_word(ctx, x, "<Region>", "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (x->location.bucket && !x->is_foreign && x->answer.status <= 400 && !tl_equal(region, x->aws.region) &&
        tl_aws_learn_region(x->location.bucket, region)) {
        *x = first_exchange(ctx, x->get, x->curl);
        return true;
    }

    const char *target = NULL;
    curl_easy_getinfo(x->curl, CURLINFO_REDIRECT_URL, &target);
    if (!target)
        return false;
    const char *from = origin_of(ctx, x->url), *to = origin_of(ctx, target);
    if (!*to || (tl_after(from, "https:") && !tl_after(to, "https:"))) {
        x->answer.problem = "it leads to an address without TLS; give that address if you trust it";
        return false;
    }
    *x = (exchange){.get = x->get,
                    .curl = x->curl,
                    .location = x->location,
                    .aws = x->aws,
                    .url = tl_format(ctx, "%s", target),
                    .is_foreign = x->is_foreign || !tl_equal(from, to)};
    return true;
}

tl_answer tl_request_send(tl_ctx *ctx, tl_get get)
{
    CURL *curl = tl_ok(ctx) ? take_handle(ctx) : NULL;
    if (!curl)
        return (tl_answer){.problem = "it was not asked for"};

    exchange x = first_exchange(ctx, &get, curl);
    bool goes_on = true;
    for (int hops = 0; goes_on && tl_ok(ctx) && hops <= MAX_REDIRECTS; hops++) {
        perform(ctx, &x);
        goes_on = follow(ctx, &x);
    }
    give_back(curl);
    return goes_on ? (tl_answer){.problem = "its redirects do not end; check the address"} : x.answer;
}

/* A server that has never answered is more likely misnamed than busy. A refusal may be that of keys which are
 * being renewed. */
static int attempts_for(const tl_answer *answer)
{
    int attempts = (int)tl_web_setting("TL_REMOTE_ATTEMPTS", has_had_reply ? 10 : 6);
    if (stop_flag)
        attempts = *stop_flag ? 1 : TL_MIN(attempts, 2);
    if (answer->version.presence == TL_FORBIDDEN)
        return TL_MIN(attempts, 3);
    return answer->transient ? attempts : 1;
}

bool tl_request_retry(tl_ctx *ctx, const char *address, const tl_answer *answer, int *failures)
{
    (*failures)++;
    if (!tl_require(ctx, *failures < attempts_for(answer), TL_CANNOT_FETCH "%s%s: %s", address,
                    *failures > 1 ? tl_format(ctx, " in %d attempts", *failures) : "", answer->problem))
        return false;

    /* The clock's last digits keep ranks from coming back all at once. */
    double pause = fmin(ldexp(0.05, TL_MIN(*failures, 16)), 20) * (0.5 + fmod(tl_clock() * 1e5, 0.5));
    double end = tl_clock() + fmax(pause, fmin(answer->retry_after, 60));
    while (tl_clock() < end && !(stop_flag && *stop_flag))
        usleep(10000);
    return true;
}
