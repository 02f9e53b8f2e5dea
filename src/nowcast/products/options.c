#include "nowcast/products/options.h"

#include "base/quantile.h"
#include "base/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

tl_sampling tl_nowcast_options_sampling(tl_ctx *ctx, const char *sampler, int steps, int seed)
{
    bool ancestral = sampler && strcasecmp(sampler, "ancestral") == 0;
    if (sampler && !ancestral && strcasecmp(sampler, "strided") != 0)
        tl_fail_usage(ctx, "--sampler is '%.100s'; give strided or ancestral", sampler);
    if (ancestral && steps > 0)
        tl_fail_usage(ctx, "the ancestral sampler takes all %d steps; leave --sampler-steps out",
                      TL_DIFFUSION_STEPS);

    if (steps == 0)
        steps = ancestral ? TL_DIFFUSION_STEPS : TL_DEFAULT_STRIDES;
    return (tl_sampling){.steps = steps, .seed = (uint64_t)seed, .target = NAN, .strength = NAN};
}

static const char *sampler_name(const tl_sampling *sampling)
{
    return sampling->steps == TL_DIFFUSION_STEPS ? "ancestral" : "strided";
}

const char *tl_sampling_text(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling)
{
    if (tl_nowcast_model_evolves(nowcaster->model))
        return "evolved along the motion";
    return tl_format(ctx, "%s sampler with %d steps", sampler_name(sampling), sampling->steps);
}

/* A word may also have the form that forecasts need, such as rain_rate=1. Returns false if the list is empty
 * or too long, or has anything but numbers above 0. */
static bool parse_thresholds(tl_ctx *ctx, const char *text, tl_named *given)
{
    tl_words words = tl_split(ctx, text, ",;/[] ");
    if (words.count == 0 || words.count > TL_MAX_NUMBERS)
        return false;

    for (size_t w = 0; w < words.count; w++) {
        const char *after_name = tl_after(words.items[w], tl_format(ctx, "%s=", given->name));
        char *end = NULL;
        double number = strtod(after_name ? after_name : words.items[w], &end);
        if (*end || !(number >= FLT_MIN && number <= FLT_MAX))
            return false;
        given->numbers[given->count++] = number;
    }
    return true;
}

tl_named tl_nowcast_options_thresholds(tl_ctx *ctx, tl_echo echo, const char *text)
{
    static const char *const usual[TL_ECHOES] = {
        [TL_RAIN_RATE] = "0.1,1,5,10", [TL_VIL] = "16,74,133,160,181,219", [TL_BRIGHTNESS] = "0.25,0.5,0.75"};
    tl_named given = {.name = tl_echoes[echo].name}, distinct = given;
    if (!text)
        text = usual[echo];
    if (!parse_thresholds(ctx, text, &given)) {
        tl_fail_usage(ctx, "--thresholds is '%.200s'; give at most %d numbers above 0 for the %s, like %s",
                      text, TL_MAX_NUMBERS, tl_echo_title(echo), usual[echo]);
        return distinct;
    }

    tl_sort_doubles(given.numbers, (size_t)given.count);
    for (int t = 0; t < given.count; t++)
        if (t == 0 || given.numbers[t] > given.numbers[t - 1])
            distinct.numbers[distinct.count++] = given.numbers[t];
    return distinct;
}

const char *tl_echo_title(tl_echo echo)
{
    static const char *const titles[TL_ECHOES] = {[TL_RAIN_RATE] = "rain rate (mm/h)",
                                                  [TL_VIL] = "VIL (0 to 255)",
                                                  [TL_BRIGHTNESS] = "brightness (0 to 1)"};
    return titles[echo];
}

json_t *tl_sampling_json(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling)
{
    const tl_nowcast_domain *domain = &nowcaster->domain;
    tl_check(ctx, tl_is_utf8(domain->name), "the name of the domain is not valid UTF-8");

    bool direct = tl_nowcast_model_evolves(nowcaster->model);
    json_t *fields = tl_json_own(ctx, json_object());
    json_object_set_new(fields, "domain", json_string(domain->name));
    json_object_set_new(fields, "sampler", json_string(direct ? "direct" : sampler_name(sampling)));
    json_object_set_new(fields, "sampler_steps", json_integer(direct ? 1 : sampling->steps));
    json_object_set_new(fields, "seed", json_integer((json_int_t)sampling->seed));
    json_object_set_new(fields, "pixel_km", tl_json_real(domain->radar->pixel_km * domain->pooling));
    return fields;
}
