#include "remote/aws.h"

#include "base/ini.h"
#include "base/path.h"
#include "base/text.h"
#include "remote/web.h"

#include <pthread.h>
#include <strings.h>

/* From buckets to the regions that their servers have named. */
static json_t *regions;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Whether the text can be one part of a host's name. */
static bool is_label(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length < 64 && text[length] == '\0';
}

bool tl_aws_learn_region(const char *bucket, const char *region)
{
    if (!is_label(region))
        return false;
    pthread_mutex_lock(&mutex);
    if (!regions)
        regions = json_object();
    json_object_set_new_nocheck(regions, bucket, json_string(region));
    pthread_mutex_unlock(&mutex);
    return true;
}

static const char *learned_region(tl_ctx *ctx, const char *bucket)
{
    pthread_mutex_lock(&mutex);
    const json_t *region = tl_json_own(ctx, json_copy(json_object_get(regions, bucket)));
    pthread_mutex_unlock(&mutex);
    return json_string_value(region);
}

/* The first of the texts that is not NULL. */
#define FIRST(...)                                                                                           \
    first_of((const char *const[]){__VA_ARGS__}, TL_COUNT(((const char *const[]){__VA_ARGS__})))

static const char *first_of(const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (texts[i])
            return texts[i];
    return NULL;
}

typedef struct {
    const char *name;
    const json_t *credentials, *config, *services; /* its sections; each may be NULL */
} profile;

static const json_t *read_file(tl_ctx *ctx, const char *variable, const char *otherwise)
{
    return tl_ini_read(ctx, tl_path_absolute(ctx, NULL, FIRST(tl_environment(variable), otherwise)));
}

static profile read_profile(tl_ctx *ctx)
{
    const json_t *credentials = read_file(ctx, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    const json_t *config = read_file(ctx, "AWS_CONFIG_FILE", "~/.aws/config");
    profile p = {.name =
                     FIRST(tl_environment("AWS_PROFILE"), tl_environment("AWS_DEFAULT_PROFILE"), "default")};
    bool is_default = tl_equal(p.name, "default");

    p.credentials = json_object_get(credentials, p.name);
    p.config = json_object_get(config, tl_format(ctx, "profile %s", p.name));
    if (!p.config && is_default)
        p.config = json_object_get(config, "default");
    const char *services = tl_ini_value(p.config, "services");
    p.services = services ? json_object_get(config, tl_format(ctx, "services %s", services)) : NULL;

    tl_check(ctx, p.credentials || p.config || is_default,
             "AWS's files of credentials and config have no profile %s; correct or unset AWS_PROFILE",
             p.name);
    return p;
}

static const char *setting(const profile *p, const char *key)
{
    return FIRST(tl_ini_value(p->credentials, key), tl_ini_value(p->config, key));
}

static bool is_switched_on(const char *variable)
{
    const char *value = tl_environment(variable);
    return value && (tl_equal(value, "1") || strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

/* The environment's keys come first. The three are always taken from one place. */
static void find_keys(tl_ctx *ctx, const profile *p, tl_aws *aws)
{
    aws->key_id = tl_environment("AWS_ACCESS_KEY_ID");
    aws->secret = tl_environment("AWS_SECRET_ACCESS_KEY");
    aws->token = FIRST(tl_environment("AWS_SESSION_TOKEN"), tl_environment("AWS_SECURITY_TOKEN"));
    if (!aws->key_id && !aws->secret) {
        tl_check(ctx,
                 !setting(p, "role_arn") && !setting(p, "sso_session") && !setting(p, "sso_start_url") &&
                     !setting(p, "credential_process"),
                 "the AWS profile %s gets its keys from a role, a sign-on or a program, which tlkit does not "
                 "ask; run "
                 "eval \"$(aws configure export-credentials --format env)\", or set AWS_NO_SIGN_REQUEST=1 "
                 "for a public bucket",
                 p->name);
        const json_t *section =
            tl_ini_value(p->credentials, "aws_access_key_id") ? p->credentials : p->config;
        aws->key_id = tl_ini_value(section, "aws_access_key_id");
        aws->secret = tl_ini_value(section, "aws_secret_access_key");
        aws->token = tl_ini_value(section, "aws_session_token");
    }
    tl_check(ctx, !aws->key_id == !aws->secret,
             "S3 needs both an access key's id and its secret; set both, or neither");

    /* A script that was saved with CRLF leaves a return on each value. */
    const char **keys[] = {&aws->key_id, &aws->secret, &aws->token};
    for (size_t k = 0; k < TL_COUNT(keys); k++) {
        *keys[k] = *keys[k] && aws->key_id ? tl_trim(ctx, *keys[k]) : NULL;
        tl_check(ctx, !*keys[k] || !strpbrk(*keys[k], "\r\n"),
                 "a key or token of S3 has several lines; set it again");
    }
}

static const char *bucket_url(tl_ctx *ctx, const profile *p, const char *bucket, const char *region)
{
    const char *endpoint = FIRST(tl_environment("AWS_ENDPOINT_URL_S3"), tl_environment("AWS_ENDPOINT_URL"),
                                 tl_ini_value(p->services, "s3.endpoint_url"), setting(p, "s3.endpoint_url"),
                                 setting(p, "endpoint_url"));
    const char *style = FIRST(setting(p, "s3.addressing_style"), endpoint ? "path" : "virtual");
    if (!endpoint) {
        tl_check(ctx, is_label(region), "AWS has no region %.60s; correct AWS_REGION", region);
        endpoint =
            tl_format(ctx, "https://s3.%s.amazonaws.com%s", region, tl_after(region, "cn-") ? ".cn" : "");
    }

    char *root = tl_trim(ctx, endpoint);
    if (!tl_require(ctx, tl_path_is_address(root) && tl_web_parse(ctx, root) && !strpbrk(root, "@?#"),
                    "the endpoint of S3 must start with https:// or http:// and name a server; correct "
                    "AWS_ENDPOINT_URL, or endpoint_url in the profile"))
        return "";
    for (char *end = root + strlen(root); end[-1] == '/'; end--)
        end[-1] = '\0';

    /* A name with dots would not fit the server's certificate. */
    const char *host = strstr(root, "://") + strlen("://");
    if (tl_equal(style, "virtual") && is_label(bucket))
        return tl_format(ctx, "%.*s%s.%s", (int)(host - root), root, bucket, host);
    return tl_format(ctx, "%s/%s", root, tl_web_escape(ctx, bucket));
}

tl_aws tl_aws_settings(tl_ctx *ctx, const char *bucket)
{
    profile p = read_profile(ctx);
    const char *learned = learned_region(ctx, bucket);
    tl_aws aws = {.authorities = FIRST(tl_environment("AWS_CA_BUNDLE"), setting(&p, "ca_bundle"))};
    aws.region =
        tl_trim(ctx, FIRST(learned, tl_environment("AWS_REGION"), tl_environment("AWS_DEFAULT_REGION"),
                           setting(&p, "region"), "us-east-1"));
    aws.url = bucket_url(ctx, &p, bucket, aws.region);
    if (!is_switched_on("AWS_NO_SIGN_REQUEST"))
        find_keys(ctx, &p, &aws);
    return aws;
}
