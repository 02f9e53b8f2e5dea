/* The public API, used as a program would. Only the reference forecasts reach into the library. */
#include "support.h"

#include "base/file.h"
#include "forecast/inference.h"
#include "tlkit.h"

#include <pthread.h>
#include <signal.h>

#define STORED "tests/data/format-1/"
#define GLOBAL_RUN STORED "base/858f2862dfc681899e83bcc6ae3d32ad"
#define ENSEMBLE_RUN STORED "ensemble/b8b1144c73ecffa79a51c974fbd4f51e"

enum { HOUR = 3600 };

#define OK(call)                                                                                             \
    do {                                                                                                     \
        if ((call) != TLKIT_OK)                                                                              \
            fail_msg("%s", tlkit_error_message());                                                           \
    } while (0)

static void assert_refused(tlkit_status found, tlkit_status expected, const char *text)
{
    if (found != expected || !strstr(tlkit_error_message(), text))
        fail_msg("expected status %d with '%s', and got %d with '%s'", expected, text, found,
                 tlkit_error_message());
}

#define INVALID(call, text) assert_refused(call, TLKIT_INVALID, text)
#define FAILED(call, text) assert_refused(call, TLKIT_FAILED, text)

typedef struct {
    const char *checkpoint, *global, *region; /* the region may be NULL */
    const char *date;
    size_t members;
} example;

static const example odd = {"tests/data/odd/last.ckpt", "tests/data/odd/global.zarr",
                            "tests/data/odd/regional.zarr", "2020-01-01T12", .members = 1};
static const example imputing = {"tests/data/aifs/last.ckpt", "tests/data/aifs/global.zarr", NULL,
                                 "2020-12-30T06", .members = 1};
static const example noisy = {"tests/data/ens/inference-last.ckpt", "tests/data/odd/global.zarr", NULL,
                              "2020-01-01T06", .members = 6};
static const example planet = {GLOBAL_RUN, STORED "global.zarr", NULL, "2001-01-04T00", .members = 1};
static const example regional_ensemble = {ENSEMBLE_RUN, STORED "global.zarr", STORED "region.zarr",
                                          "2001-01-04T00", .members = 2};

static int64_t time_of(const char *text)
{
    int64_t time = 0;
    OK(tlkit_time_parse(text, &time));
    return time;
}

static void close_forecast(void *forecast)
{
    tlkit_forecast_close(forecast);
}

static void close_dataset(void *dataset)
{
    tlkit_dataset_close(dataset);
}

static void close_run(void *run)
{
    tlkit_run_close(run);
}

static tlkit_dataset *open_dataset(const char *path)
{
    tlkit_dataset *dataset;
    OK(tlkit_dataset_open(path, &dataset));
    return tl_own(ctx, dataset, close_dataset);
}

/* `setting` is one more override. */
static tlkit_forecast_options options_for(example e, tlkit_inputs inputs, const char *setting)
{
    const char **overrides = TL_NEW(ctx, const char *, 5);
    size_t count = 0;
    overrides[count++] = tl_format(ctx, "device=%s", device_name());
    overrides[count++] = "precision=fp32";
    overrides[count++] = setting;
    if (inputs == TLKIT_DATASETS)
        overrides[count++] = tl_format(ctx, "global=%s", e.global);
    if (inputs == TLKIT_DATASETS && e.region)
        overrides[count++] = tl_format(ctx, "domains.alps.dataset=%s", e.region);
    return (tlkit_forecast_options){.size = sizeof(tlkit_forecast_options),
                                    .checkpoint = e.checkpoint,
                                    .inputs = inputs,
                                    .overrides = overrides,
                                    .n_overrides = count,
                                    .members = e.members};
}

static tlkit_forecast *open_with(tlkit_forecast_options options)
{
    tlkit_forecast *forecast;
    OK(tlkit_forecast_open(&options, &forecast));
    return tl_own(ctx, forecast, close_forecast);
}

static tlkit_forecast *open_forecast(example e, tlkit_inputs inputs)
{
    return open_with(options_for(e, inputs, "threads=1"));
}

static const tlkit_points *points_of(const tlkit_forecast *forecast)
{
    return tlkit_forecast_get_info(forecast)->domains[0]->points;
}

static size_t output_count(const tlkit_forecast *forecast)
{
    return tlkit_forecast_get_info(forecast)->n_outputs * points_of(forecast)->count;
}

static size_t input_count(const tlkit_forecast *forecast)
{
    const tlkit_model_info *info = tlkit_forecast_get_info(forecast);
    return info->input_times * info->n_inputs * points_of(forecast)->count;
}

static float *outputs_of(tlkit_forecast *forecast, size_t member)
{
    float *outputs = TL_NEW(ctx, float, output_count(forecast));
    OK(tlkit_forecast_read(forecast, member, outputs, output_count(forecast)));
    return outputs;
}

/* Copies the dataset's values of the model's first `count` variables at the model's points from `first` to
 * `end`. */
static void copy_part(const tlkit_forecast *forecast, const char *path, int64_t time, size_t count,
                      size_t first, size_t end, float *fields)
{
    tlkit_dataset *dataset = open_dataset(path);
    const tlkit_dataset_info *data = tlkit_dataset_get_info(dataset);
    const tlkit_points *ours = points_of(forecast), *theirs = data->points;
    float *values = TL_NEW(ctx, float, data->n_variables * theirs->count);
    OK(tlkit_dataset_read(dataset, time, 0, values, data->n_variables * theirs->count));

    for (size_t i = first; i < end; i++) {
        size_t at = 0;
        while (at < theirs->count &&
               (fabs(ours->latitudes[i] - theirs->latitudes[at]) > 1e-3 ||
                fabs(remainder(ours->longitudes[i] - theirs->longitudes[at], 360)) > 1e-3))
            at++;
        assert_true(at < theirs->count);
        for (size_t v = 0; v < count; v++) {
            fields[v * ours->count + i] = NAN;
            for (size_t f = 0; f < data->n_variables; f++)
                if (tl_equal(data->variables[f]->name, tlkit_forecast_get_info(forecast)->variables[v]->name))
                    fields[v * ours->count + i] = values[f * theirs->count + at];
        }
    }
}

static void copy_fields(const tlkit_forecast *forecast, example e, int64_t time, size_t count, float *fields)
{
    const tlkit_points *points = points_of(forecast);
    if (e.region)
        copy_part(forecast, e.region, time, count, 0, points->n_regional, fields);
    copy_part(forecast, e.global, time, count, points->n_regional, points->count, fields);
}

static float *inputs_from_data(const tlkit_forecast *forecast, example e)
{
    const tlkit_model_info *info = tlkit_forecast_get_info(forecast);
    float *inputs = TL_NEW(ctx, float, input_count(forecast));
    for (size_t t = 0; t < info->input_times; t++) {
        int64_t time = time_of(e.date) - (int64_t)(info->input_times - 1 - t) * info->timestep;
        copy_fields(forecast, e, time, info->n_inputs,
                    inputs + t * info->n_inputs * points_of(forecast)->count);
    }
    return inputs;
}

static void give_forcings_from_data(tlkit_forecast *forecast, example e)
{
    size_t forcings = tlkit_forecast_get_info(forecast)->n_forcings,
           count = forcings * points_of(forecast)->count;
    float *fields = TL_NEW(ctx, float, count);
    int64_t time = 0;
    OK(tlkit_forecast_get_time(forecast, &time));
    copy_fields(forecast, e, time, forcings, fields);
    OK(tlkit_forecast_set_forcings(forecast, fields, count));
}

static size_t index_of(const tlkit_model_info *info, const char *name)
{
    for (size_t v = 0; v < info->n_variables; v++)
        if (tl_equal(info->variables[v]->name, name))
            return v;
    fail_msg("there is no %s", name);
    return 0;
}

/* To within so many of each variable's standard deviations, and with NaN at the same points. */
static void assert_close(const tlkit_forecast *forecast, const float *found, const float *expected,
                         double bound)
{
    const tlkit_model_info *info = tlkit_forecast_get_info(forecast);
    for (size_t i = 0; i < output_count(forecast); i++) {
        const tlkit_variable *variable = info->variables[info->n_forcings + i / points_of(forecast)->count];
        bool both_missing = isnan(found[i]) && isnan(expected[i]);
        if (!both_missing && !(fabsf(found[i] - expected[i]) <= bound * variable->stdev))
            fail_msg("%s is %g and not %g", variable->name, found[i], expected[i]);
    }
}

static void a_dataset_describes_itself_and_gives_its_values(void **state)
{
    (void)state;
    tlkit_dataset *dataset = open_dataset(STORED "region.zarr");
    const tlkit_dataset_info *info = tlkit_dataset_get_info(dataset);
    assert_int_equal(info->points->count, 56);
    assert_int_equal(info->points->rows * info->points->columns, 56);
    assert_int_equal(info->n_dates, 16);
    assert_int_equal(info->n_members, 1);
    assert_int_equal(info->dates[1], time_of("2001-01-01T06"));
    assert_false(info->missing[1]);
    assert_string_equal(info->variables[0]->name, "msl");
    assert_string_equal(info->variables[0]->units, "Pa");

    size_t count = info->n_variables * 56;
    float *values = TL_NEW(ctx, float, count);
    INVALID(tlkit_dataset_read(dataset, info->dates[1], 0, values, count - 1), "[variable][point]");
    INVALID(tlkit_dataset_read(dataset, info->dates[1], 1, values, count), "members are 0 to 0");
    INVALID(tlkit_dataset_read(dataset, INT64_MIN, 0, values, count), "seconds since 1970");
    FAILED(tlkit_dataset_read(dataset, info->dates[1] + 1, 0, values, count),
           "no data for 2001-01-01T06:00:01");
    OK(tlkit_dataset_read(dataset, info->dates[1], 0, values, count));
    for (size_t i = 0; i < 56; i++)
        assert_true(values[i] > 9e4 && values[i] < 11e4);

    tlkit_dataset *none = dataset;
    FAILED(tlkit_dataset_open("absent.zarr", &none), "absent.zarr");
    FAILED(tlkit_dataset_open("datasets/o96.yaml", &none), "only describes a dataset");
    assert_null(none);
}

static void checkpoints_of_both_kinds_describe_themselves(void **state)
{
    (void)state;
    tlkit_checkpoint *theirs, *ours, *none;
    OK(tlkit_checkpoint_open(odd.checkpoint, &theirs));
    OK(tlkit_checkpoint_open(ENSEMBLE_RUN, &ours));

    const tlkit_model_info *info = tlkit_checkpoint_get_info(theirs);
    assert_true(info->n_variables == 8 && info->n_forcings == 2 && info->n_inputs == 6 &&
                info->n_outputs == 6);
    assert_int_equal(info->variables[index_of(info, "lsm")]->role, TLKIT_FORCING);
    assert_int_equal(info->variables[index_of(info, "2t")]->role, TLKIT_PROGNOSTIC);
    assert_int_equal(info->variables[index_of(info, "tp")]->role, TLKIT_DIAGNOSTIC);
    assert_true(info->timestep % HOUR == 0 && !info->is_ensemble && info->n_domains == 1);
    assert_true(info->domains[0]->points->count == 591 && info->domains[0]->points->n_regional == 63);
    tlkit_checkpoint_close(theirs);

    info = tlkit_checkpoint_get_info(ours);
    assert_true(info->is_ensemble && info->input_times == 2 && info->timestep == 6L * HOUR);
    assert_string_equal(info->run_id, "b8b1144c73ecffa79a51c974fbd4f51e");
    assert_string_equal(info->domains[0]->name, "alps");
    assert_string_equal(info->variables[index_of(info, "2t")]->units, "K");
    tlkit_checkpoint_close(ours);

    FAILED(tlkit_checkpoint_open(STORED "alps.graph", &none), "has no weights");
    FAILED(tlkit_checkpoint_open("README.md", &none), "README.md");
    assert_null(none);
}

static void null_is_refused_everywhere(void **state)
{
    (void)state;
    float value = 0;
    int64_t time;
    INVALID(tlkit_time_parse(NULL, &time), "text is NULL");
    INVALID(tlkit_time_parse("2020", NULL), "time is NULL");
    INVALID(tlkit_time_parse("noon", &time), "no date");

    INVALID(tlkit_dataset_open(NULL, &(tlkit_dataset *){NULL}), "path is NULL");
    INVALID(tlkit_dataset_open(odd.global, NULL), "dataset is NULL");
    INVALID(tlkit_dataset_read(NULL, 0, 0, &value, 1), "dataset is NULL");
    INVALID(tlkit_dataset_read(open_dataset(odd.global), 0, 0, NULL, 1), "values is NULL");
    INVALID(tlkit_checkpoint_open(NULL, &(tlkit_checkpoint *){NULL}), "path is NULL");
    INVALID(tlkit_checkpoint_open(odd.checkpoint, NULL), "checkpoint is NULL");
    INVALID(tlkit_train(NULL, &(tlkit_run *){NULL}), "options is NULL");
    INVALID(tlkit_train(&(tlkit_train_options){0}, NULL), "run is NULL");

    INVALID(tlkit_forecast_open(NULL, &(tlkit_forecast *){NULL}), "options is NULL");
    INVALID(tlkit_forecast_open(&(tlkit_forecast_options){0}, NULL), "forecast is NULL");
    INVALID(tlkit_forecast_start_from_datasets(NULL, 0), "forecast is NULL");
    INVALID(tlkit_forecast_start_from_array(NULL, 0, &value, 1), "forecast is NULL");
    INVALID(tlkit_forecast_set_forcings(NULL, &value, 1), "forecast is NULL");
    INVALID(tlkit_forecast_step(NULL), "forecast is NULL");
    INVALID(tlkit_forecast_get_time(NULL, &time), "forecast is NULL");
    INVALID(tlkit_forecast_read(NULL, 0, &value, 1), "forecast is NULL");

    assert_null(tlkit_dataset_get_info(NULL));
    assert_null(tlkit_checkpoint_get_info(NULL));
    assert_null(tlkit_run_get_info(NULL));
    assert_null(tlkit_forecast_get_info(NULL));
    tlkit_dataset_close(NULL);
    tlkit_checkpoint_close(NULL);
    tlkit_run_close(NULL);
    tlkit_forecast_close(NULL);
}

static void wrong_options_are_refused_and_newer_ones_may_be_zero(void **state)
{
    (void)state;
    const tlkit_forecast_options good = options_for(planet, TLKIT_ARRAY, "threads=1");
    tlkit_forecast *forecast;
#define REFUSED_WITH(member, value, text)                                                                    \
    do {                                                                                                     \
        tlkit_forecast_options changed = good;                                                               \
        changed.member = value;                                                                              \
        INVALID(tlkit_forecast_open(&changed, &forecast), text);                                             \
    } while (0)
    REFUSED_WITH(size, 0, "set size");
    REFUSED_WITH(checkpoint, NULL, "checkpoint is NULL");
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    REFUSED_WITH(inputs, (tlkit_inputs)3, "TLKIT_DATASETS");
    REFUSED_WITH(members, SIZE_MAX, "at most 1000");
    REFUSED_WITH(overrides, NULL, "overrides is NULL");
    REFUSED_WITH(overrides, ((const char *[]){"threads=1", NULL, "threads=1"}), "override 1");
    REFUSED_WITH(overrides, ((const char *[]){"threads=1", "threads", "threads=1"}), "key=value");
    REFUSED_WITH(overrides, ((const char *[]){"threads=1", "thread=1", "threads=1"}), "did you mean");
    REFUSED_WITH(overrides, ((const char *[]){"threads=1", "global=x", "threads=1"}), "global has no effect");
    REFUSED_WITH(perturbations, "none", "is for datasets");
    REFUSED_WITH(domain, "moon", "moon");
#undef REFUSED_WITH

    struct {
        tlkit_forecast_options known;
        int64_t later_member;
    } newer = {good, 1};
    newer.known.size = sizeof newer;
    INVALID(tlkit_forecast_open(&newer.known, &forecast), "newer library");
    newer.later_member = 0;
    OK(tlkit_forecast_open(&newer.known, &forecast));
    tlkit_forecast_close(forecast);
}

/* [member, lead]: [output, point] */
typedef struct {
    int steps;
    float **fields;
    size_t count;
} reference;

static void keep_outputs(tl_ctx *context, const tl_outputs *outputs, void *payload)
{
    const reference *r = payload;
    float *fields = r->fields[outputs->member * r->steps + outputs->lead - 1];
    for (int o = 0; o < outputs->source->variables->n_outputs; o++)
        tl_outputs_fields(context, outputs, o, 1, fields + (size_t)o * outputs->source->grid->count);
}

/* What tl-forecast would write. */
static reference reference_of(example e, int steps, size_t count)
{
    reference r = {steps, TL_NEW(ctx, float *, e.members * (size_t)steps), count};
    for (size_t i = 0; i < e.members * (size_t)steps; i++)
        r.fields[i] = TL_NEW(ctx, float, count);

    const char *region = e.region ? tl_format(ctx, " domains.alps.dataset=%s", e.region) : "";
    tl_inference inference = {
        .job = open_job(TL_FORECAST, e.checkpoint,
                        tl_format(ctx, "threads=1 precision=fp32 global=%s%s", e.global, region)),
        .steps = steps,
        .members = (int)e.members,
        .visit = keep_outputs,
        .payload = &r};
    int64_t start = time_of(e.date);
    tl_inference_begin(ctx, &inference, &start, 1);
    tl_inference_forecast(ctx, &inference, start);
    assert_ok();
    return r;
}

static void assert_lead(tlkit_forecast *forecast, example e, const reference *r, int lead)
{
    for (size_t m = 0; m < e.members; m++)
        assert_memory_equal(outputs_of(forecast, m), r->fields[m * (size_t)r->steps + (size_t)lead - 1],
                            r->count * sizeof(float));
}

static void steps_give_the_commands_bits_from_datasets_and_from_arrays(void **state)
{
    (void)state;
    enum { STEPS = 4 };
    const example examples[] = {odd, imputing, noisy, regional_ensemble};
    for (const example *e = examples; e < examples + TL_COUNT(examples); e++) {
        tl_scope scope = tl_scope_open(ctx);
        tlkit_forecast *stored = open_forecast(*e, TLKIT_DATASETS), *given = open_forecast(*e, TLKIT_ARRAY);
        reference r = reference_of(*e, STEPS, output_count(stored));

        /* An earlier start leaves no trace. */
        OK(tlkit_forecast_start_from_datasets(stored, time_of(e->date) + 6L * HOUR));
        OK(tlkit_forecast_step(stored));
        OK(tlkit_forecast_start_from_datasets(stored, time_of(e->date)));
        OK(tlkit_forecast_start_from_array(given, time_of(e->date), inputs_from_data(given, *e),
                                           input_count(given)));
        for (int lead = 1; lead <= STEPS; lead++) {
            if (lead > 1)
                give_forcings_from_data(given, *e);
            OK(tlkit_forecast_step(stored));
            OK(tlkit_forecast_step(given));
            assert_lead(stored, *e, &r, lead);
            assert_lead(given, *e, &r, lead);
        }
        tl_scope_close(ctx, scope);
    }
}

static void a_forecast_goes_on_beyond_its_data_with_computed_forcings(void **state)
{
    (void)state;
    enum { STEPS = 12 };
    tlkit_forecast *stored = open_forecast(planet, TLKIT_DATASETS),
                   *given = open_forecast(planet, TLKIT_ARRAY);
    const tlkit_model_info *info = tlkit_forecast_get_info(given);
    reference r = reference_of(planet, STEPS, output_count(stored));

    float *inputs = inputs_from_data(given, planet);
    size_t points = points_of(given)->count;
    for (size_t t = 0; t < info->input_times; t++)
        for (size_t i = 0; i < points; i++)
            inputs[(t * info->n_inputs + index_of(info, "insolation")) * points + i] = NAN;
    OK(tlkit_forecast_start_from_datasets(stored, time_of(planet.date)));
    OK(tlkit_forecast_start_from_array(given, time_of(planet.date), inputs, input_count(given)));
    memset(inputs, 0, input_count(given) * sizeof *inputs);

    for (int lead = 1; lead <= STEPS; lead++) {
        OK(tlkit_forecast_step(stored));
        OK(tlkit_forecast_step(given));
        assert_lead(stored, planet, &r, lead);
        assert_close(given, outputs_of(given, 0), r.fields[lead - 1], 1e-4);
    }
    int64_t time = 0;
    OK(tlkit_forecast_get_time(given, &time));
    assert_int_equal(time, time_of("2001-01-07T00"));
}

static void a_forcing_that_changes_has_to_be_given_or_held(void **state)
{
    (void)state;
    tlkit_forecast_options options = options_for(planet, TLKIT_ARRAY, "threads=1");
    tlkit_forecast *strict = open_with(options);
    options.hold_forcings = true;
    tlkit_forecast *holding = open_with(options);

    const tlkit_model_info *info = tlkit_forecast_get_info(strict);
    float *inputs = inputs_from_data(strict, planet);
    inputs[index_of(info, "lsm") * points_of(strict)->count] += 0.5F;
    OK(tlkit_forecast_start_from_array(strict, time_of(planet.date), inputs, input_count(strict)));
    OK(tlkit_forecast_start_from_array(holding, time_of(planet.date), inputs, input_count(holding)));
    OK(tlkit_forecast_step(strict));
    OK(tlkit_forecast_step(holding));

    FAILED(tlkit_forecast_step(strict), "the forcing lsm is not given for 2001-01-04T06");
    give_forcings_from_data(strict, planet);
    OK(tlkit_forecast_step(strict));
    OK(tlkit_forecast_step(holding));
    assert_close(strict, outputs_of(holding, 0), outputs_of(strict, 0), 1e-4);

    /* This dataset's forcings are waves that tlkit cannot continue. */
    tlkit_forecast *stored = open_forecast(odd, TLKIT_DATASETS);
    OK(tlkit_forecast_start_from_datasets(stored, time_of("2020-01-02T06")));
    OK(tlkit_forecast_step(stored));
    FAILED(tlkit_forecast_step(stored), "lacks later dates");
    FAILED(tlkit_forecast_step(stored), "lacks later dates");
    outputs_of(stored, 0);
}

static void members_may_have_their_own_inputs(void **state)
{
    (void)state;
    example pair = planet;
    pair.members = 2;
    tlkit_forecast *both = open_forecast(pair, TLKIT_MEMBER_ARRAYS),
                   *one = open_forecast(planet, TLKIT_ARRAY);
    const tlkit_model_info *info = tlkit_forecast_get_info(both);
    size_t count = input_count(both), points = points_of(both)->count;
    float *inputs = TL_NEW(ctx, float, 2 * count), *second = inputs + count;
    memcpy(inputs, inputs_from_data(both, planet), count * sizeof *inputs);
    memcpy(second, inputs, count * sizeof *inputs);
    second[(info->n_inputs + index_of(info, "2t")) * points] += 3;

    INVALID(tlkit_forecast_start_from_array(both, time_of(planet.date), inputs, count), "[member]");
    OK(tlkit_forecast_start_from_array(both, time_of(planet.date), inputs, 2 * count));
    OK(tlkit_forecast_start_from_array(one, time_of(planet.date), second, count));
    for (int lead = 1; lead <= 3; lead++) {
        OK(tlkit_forecast_step(both));
        OK(tlkit_forecast_step(one));
    }
    assert_memory_equal(outputs_of(both, 1), outputs_of(one, 0), output_count(one) * sizeof(float));
    assert_memory_not_equal(outputs_of(both, 0), outputs_of(one, 0), output_count(one) * sizeof(float));

    second[index_of(info, "lsm") * points] += 1;
    INVALID(tlkit_forecast_start_from_array(both, time_of(planet.date), inputs, 2 * count), "differ in lsm");
    tlkit_forecast_options options = options_for(pair, TLKIT_ARRAY, "threads=1");
    FAILED(tlkit_forecast_open(&options, &(tlkit_forecast *){NULL}), "all members would be the same");
}

static void calls_out_of_order_and_bad_values_leave_a_forecast_usable(void **state)
{
    (void)state;
    tlkit_forecast *forecast = open_forecast(planet, TLKIT_ARRAY);
    size_t count = input_count(forecast), outputs = output_count(forecast);
    int64_t start = time_of(planet.date);
    float *inputs = inputs_from_data(forecast, planet), *values = TL_NEW(ctx, float, outputs);
    INVALID(tlkit_forecast_step(forecast), "not been started");
    INVALID(tlkit_forecast_start_from_datasets(forecast, start), "opened for arrays");
    INVALID(tlkit_forecast_start_from_array(forecast, start, NULL, count), "inputs is NULL");
    INVALID(tlkit_forecast_start_from_array(forecast, INT64_MAX, inputs, count), "seconds since 1970");

    float last = inputs[count - 1];
    inputs[count - 1] = NAN;
    INVALID(tlkit_forecast_start_from_array(forecast, start, inputs, count), "is NaN at point 207");
    tlkit_forecast *filling = open_with(options_for(planet, TLKIT_ARRAY, "data.missing_inputs=mean"));
    OK(tlkit_forecast_start_from_array(filling, start, inputs, count));
    inputs[count - 1] = INFINITY;
    INVALID(tlkit_forecast_start_from_array(forecast, start, inputs, count), "is inf at point 207");
    INVALID(tlkit_forecast_get_time(forecast, &start), "not been started");

    inputs[count - 1] = last;
    OK(tlkit_forecast_start_from_array(forecast, start, inputs, count));
    INVALID(tlkit_forecast_read(forecast, 0, values, outputs), "no step yet");
    OK(tlkit_forecast_step(forecast));
    INVALID(tlkit_forecast_read(forecast, 1, values, outputs), "members are 0 to 0");
    INVALID(tlkit_forecast_read(forecast, 0, values, outputs + 1), "[output][point]");
    INVALID(tlkit_forecast_read(forecast, 0, NULL, outputs), "outputs is NULL");
    INVALID(tlkit_forecast_set_forcings(forecast, values, 1), "[forcing][point]");
    OK(tlkit_forecast_read(forecast, 0, values, outputs));

    tlkit_forecast *stored = open_forecast(planet, TLKIT_DATASETS);
    FAILED(tlkit_forecast_start_from_datasets(stored, time_of("1999")), "no data for");
    INVALID(tlkit_forecast_start_from_array(stored, start, inputs, count), "opened for datasets");
    OK(tlkit_forecast_start_from_datasets(stored, start));
}

static void *step_three_times(void *forecast)
{
    for (int lead = 1; lead <= 3; lead++)
        if (tlkit_forecast_step(forecast) != TLKIT_OK)
            return NULL;
    return forecast;
}

static void forecasts_run_at_once_with_their_own_threads_and_close_in_any_order(void **state)
{
    (void)state;
    int callers_threads = ts_threads();
    tlkit_forecast *forecasts[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        tlkit_forecast_options options =
            options_for(planet, TLKIT_DATASETS, i == 0 ? "threads=1" : "threads=3");
        OK(tlkit_forecast_open(&options, &forecasts[i]));
        OK(tlkit_forecast_start_from_datasets(forecasts[i], time_of(planet.date)));
    }
    assert_int_equal(ts_threads(), callers_threads);

    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, step_three_times, forecasts[i]), 0);
    for (int i = 0; i < 2; i++) {
        void *stepped;
        pthread_join(threads[i], &stepped);
        assert_non_null(stepped);
    }

    const float *first = outputs_of(forecasts[0], 0);
    tlkit_forecast_close(forecasts[0]);
    assert_close(forecasts[1], outputs_of(forecasts[1], 0), first, 1e-4);
    tlkit_forecast_close(forecasts[1]);
}

typedef struct {
    int64_t stop_at; /* a step; 0 for none */
    int updates, validations;
    double loss;
    tlkit_status nested;
} watcher;

static bool watch(const tlkit_progress *progress, void *payload)
{
    watcher *w = payload;
    w->updates += progress->event == TLKIT_AFTER_UPDATE;
    w->validations += progress->event == TLKIT_AFTER_VALIDATION && isfinite(progress->validation_loss);
    w->loss = progress->loss;
    w->nested =
        tlkit_train(&(tlkit_train_options){.size = sizeof(tlkit_train_options)}, &(tlkit_run *){NULL});
    return w->stop_at == 0 || progress->step < w->stop_at;
}

static const tlkit_run_info *train(tlkit_start start, const char *base, const char *recipe, watcher *w)
{
    const char *overrides[] = {tl_format(ctx, "output=%s", temporary("runs")), "mlflow.live=false",
                               "device=cpu", "threads=1"};
    tlkit_train_options options = {.size = sizeof options,
                                   .start = start,
                                   .base = base,
                                   .recipe = recipe,
                                   .overrides = overrides,
                                   .n_overrides = TL_COUNT(overrides),
                                   .on_progress = watch,
                                   .payload = w};
    tlkit_run *run;
    OK(tlkit_train(&options, &run));
    return tlkit_run_get_info(tl_own(ctx, run, close_run));
}

static const char *write_recipe(const char *name, const char *rest)
{
    const char *text = tl_format(ctx, "global: %s\n%s\n", tl_path_absolute(ctx, NULL, planet.global), rest);
    tl_file_write(ctx, temporary(name), text, strlen(text));
    return temporary(name);
}

static void a_run_that_its_callback_stops_resumes_exactly(void **state)
{
    (void)state;
    struct sigaction before, after;
    sigaction(SIGTERM, NULL, &before);
    const char *recipe = write_recipe("new.yaml", "model: {channels: 8, heads: 2, layers: 1}\n"
                                                  "train: {steps: 4, batch: 1}\n"
                                                  "split: {validate: 2001-01-04}");
    watcher unbroken = {0}, first = {.stop_at = 2}, second = {0};
    const tlkit_run_info *stopped = train(TLKIT_FROM_SCRATCH, NULL, recipe, &first);
    assert_true(!stopped->finished && stopped->step == 2 && first.updates == 2);
    assert_int_equal(first.nested, TLKIT_INVALID);

    const tlkit_run_info *whole = train(TLKIT_FROM_SCRATCH, NULL, recipe, &unbroken);
    const tlkit_run_info *resumed = train(TLKIT_RESUME, stopped->id, NULL, &second);
    assert_true(whole->finished && unbroken.updates == 4 && unbroken.validations == 2);
    assert_true(resumed->finished && resumed->step == 4 && second.updates == 2 &&
                second.loss == unbroken.loss);
    assert_string_equal(resumed->id, stopped->id);
    assert_non_null(strstr(resumed->json, "\"validation\""));

    const char *shorter = write_recipe("short.yaml", "train: {steps: 1, batch: 1}");
    const tlkit_run_info *fork = train(TLKIT_FORK, whole->id, shorter, &(watcher){0});
    const tlkit_run_info *tuned = train(TLKIT_WARM_START, fork->weights, shorter, &(watcher){0});
    tlkit_checkpoint *checkpoint;
    OK(tlkit_checkpoint_open(tuned->checkpoint, &checkpoint));
    assert_string_equal(tlkit_checkpoint_get_info(checkpoint)->run_id, tuned->id);
    assert_int_equal(tlkit_checkpoint_get_info(checkpoint)->training_step, 1);
    tlkit_checkpoint_close(checkpoint);

    sigaction(SIGTERM, NULL, &after);
    assert_true(before.sa_handler == after.sa_handler);
}

static void arrays_may_lack_what_their_domain_may(void **state)
{
    (void)state;
    const char *region = tl_path_absolute(ctx, NULL, regional_ensemble.region);
    const char *domains = tl_format(ctx,
                                    "train: {steps: 0}\ndomains:\n  whole: {dataset: %s}\n"
                                    "  thin: {dataset: %s, thinning: 2, may_lack: 10u}",
                                    region, region);
    example e = planet;
    e.checkpoint =
        train(TLKIT_WARM_START, GLOBAL_RUN, write_recipe("two.yaml", domains), &(watcher){0})->checkpoint;
    e.region = region;

    tlkit_forecast_options options = options_for(e, TLKIT_ARRAY, "threads=1");
    INVALID(tlkit_forecast_open(&options, &(tlkit_forecast *){NULL}), "several domains");
    options.domain = "thin";
    tlkit_forecast *given = open_with(options);
    options.inputs = TLKIT_DATASETS;
    tlkit_forecast *stored = open_with(options);
    const tlkit_model_info *info = tlkit_forecast_get_info(given);
    size_t points = points_of(given)->count, regional = points_of(given)->n_regional,
           wind = index_of(info, "10u");
    assert_string_equal(info->domains[0]->name, "thin");
    assert_int_equal(regional, 16);

    float *inputs = inputs_from_data(given, e);
    OK(tlkit_forecast_start_from_array(given, time_of(e.date), inputs, input_count(given)));
    OK(tlkit_forecast_start_from_datasets(stored, time_of(e.date)));
    OK(tlkit_forecast_step(given));
    OK(tlkit_forecast_step(stored));
    assert_memory_equal(outputs_of(given, 0), outputs_of(stored, 0), output_count(given) * sizeof(float));

    for (size_t t = 0; t < info->input_times; t++)
        for (size_t i = 0; i < regional; i++)
            inputs[(t * info->n_inputs + wind) * points + i] = NAN;
    OK(tlkit_forecast_start_from_array(given, time_of(e.date), inputs, input_count(given)));
    OK(tlkit_forecast_step(given));
    OK(tlkit_forecast_step(given));
    const float *outputs = outputs_of(given, 0);
    for (size_t i = 0; i < output_count(given); i++)
        assert_int_equal(isnan(outputs[i]) != 0,
                         info->n_forcings + i / points == wind && i % points < regional);
}

static void training_refuses_options_that_do_not_fit_its_start(void **state)
{
    (void)state;
    tlkit_run *run;
#define TRAIN(...) tlkit_train(&(tlkit_train_options){.size = sizeof(tlkit_train_options), __VA_ARGS__}, &run)
    INVALID(TRAIN(.start = TLKIT_FROM_SCRATCH), "global is not set");
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    INVALID(TRAIN(.start = (tlkit_start)4), "tlkit_start");
    INVALID(TRAIN(.base = GLOBAL_RUN), "has no base");
    INVALID(TRAIN(.start = TLKIT_FORK), "base is not set");
    INVALID(TRAIN(.step = "3"), "train.steps");
    INVALID(TRAIN(.start = TLKIT_RESUME, .base = "abcd", .step = "first"), "whole number");
    INVALID(TRAIN(.start = TLKIT_RESUME, .base = "abcd", .domain = "alps"), "option domain");
    INVALID(TRAIN(.search = "runs"), "option search");
    FAILED(TRAIN(.recipe = "absent.yaml"), "absent.yaml");
    FAILED(TRAIN(.start = TLKIT_WARM_START, .base = "absent.ckpt"), "absent.ckpt");
#undef TRAIN
    assert_null(run);
}

static void a_limited_area_takes_its_boundary_from_arrays_as_from_datasets(void **state)
{
    (void)state;
    example e = odd;
    e.checkpoint = "tests/data/limited/last.ckpt";
    tlkit_forecast *stored = open_forecast(e, TLKIT_DATASETS), *given = open_forecast(e, TLKIT_ARRAY);
    OK(tlkit_forecast_start_from_datasets(stored, time_of(e.date)));
    OK(tlkit_forecast_start_from_array(given, time_of(e.date), inputs_from_data(given, e),
                                       input_count(given)));
    OK(tlkit_forecast_step(stored));
    OK(tlkit_forecast_step(given));
    give_forcings_from_data(given, e);
    FAILED(tlkit_forecast_step(given), "call tlkit_forecast_set_boundary");

    const tlkit_model_info *info = tlkit_forecast_get_info(given);
    size_t points = points_of(given)->count, count = (info->n_inputs - info->n_forcings) * points;
    float *fields = TL_NEW(ctx, float, info->n_inputs * points);
    float *boundary = fields + info->n_forcings * points;
    for (size_t i = 0; i < count; i++)
        boundary[i] = NAN;
    FAILED(tlkit_forecast_set_boundary(given, boundary, count), "give a value at every point");
    copy_fields(given, e, time_of(e.date) + info->timestep, info->n_inputs, fields);
    INVALID(tlkit_forecast_set_boundary(given, boundary, count - 1), "[prognostic][point]");
    OK(tlkit_forecast_set_boundary(given, boundary, count));
    OK(tlkit_forecast_step(stored));
    OK(tlkit_forecast_step(given));

    const float *ours = outputs_of(given, 0), *theirs = outputs_of(stored, 0);
    for (size_t i = 0; i < output_count(given); i++) {
        if (points_of(given)->output_mask[i % points])
            assert_true(fabsf(ours[i] - theirs[i]) <=
                        1e-4 * info->variables[info->n_forcings + i / points]->stdev);
        else
            assert_true(isnan(ours[i]) && isnan(theirs[i]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_dataset_describes_itself_and_gives_its_values),
        TEST(checkpoints_of_both_kinds_describe_themselves),
        TEST(null_is_refused_everywhere),
        TEST(wrong_options_are_refused_and_newer_ones_may_be_zero),
        TEST(steps_give_the_commands_bits_from_datasets_and_from_arrays),
        TEST(a_forecast_goes_on_beyond_its_data_with_computed_forcings),
        TEST(a_forcing_that_changes_has_to_be_given_or_held),
        TEST(members_may_have_their_own_inputs),
        TEST(calls_out_of_order_and_bad_values_leave_a_forecast_usable),
        TEST(forecasts_run_at_once_with_their_own_threads_and_close_in_any_order),
        TEST(a_run_that_its_callback_stops_resumes_exactly),
        TEST(arrays_may_lack_what_their_domain_may),
        TEST(a_limited_area_takes_its_boundary_from_arrays_as_from_datasets),
        TEST(training_refuses_options_that_do_not_fit_its_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
