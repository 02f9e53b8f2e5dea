/* Reading parts of dates, screening them on several ranks, and reading ahead on several threads. */
#include "support.h"

#include "base/file.h"
#include "dataset/writer.h"
#include "loader/loader.h"

#include <blosc.h>
#include <string.h>
#include <sys/stat.h>

/* An array [date, field, member, point] of one member. */
typedef struct {
    size_t dates, fields, points;
    size_t chunk_fields, chunk_points;
    size_t block; /* bytes */
    bool doubles;
} layout;

static const char *chunk_name(const char *path, size_t date, size_t field, size_t point)
{
    return tl_format(ctx, "%s/%zu.%zu.0.%zu", path, date, field, point);
}

/* tl_file_write would wait for the disk each time. */
static void write_file(const char *path, const void *content, size_t size)
{
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    assert_int_equal(fwrite(content, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

/* Turns the order of the blocks in the file round, as a writer with several threads may. */
static char *reverse_blocks(const char *packed)
{
    size_t unpacked, size, block;
    blosc_cbuffer_sizes(packed, &unpacked, &size, &block);
    char *turned = memcpy(TL_NEW(ctx, char, size), packed, size);
    uint32_t end = (uint32_t)size, at = 0;
    for (size_t b = packed[2] & BLOSC_MEMCPYED ? 0 : (unpacked + block - 1) / block; b-- > 0;) {
        uint32_t start = (uint32_t)tl_dtype_read(packed + 16, TL_U32, b);
        at = at ? at : (uint32_t)tl_dtype_read(packed + 16, TL_U32, 0);
        memcpy(turned + at, packed + start, end - start);
        memcpy(turned + 16 + 4 * b, &at, 4);
        at += end - start;
        end = start;
    }
    return turned;
}

/* values: [field, point] */
static void write_date(const char *path, layout l, size_t date, const float *values)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t count = l.chunk_fields * l.chunk_points, item = l.doubles ? 8 : 4, room = count * item + 16;
    double *wide = TL_NEW(ctx, double, count);
    float *narrow = TL_NEW(ctx, float, count);
    char *packed = TL_NEW(ctx, char, room);
    for (size_t f = 0; f < l.fields; f += l.chunk_fields) {
        for (size_t p = 0; p < l.points; p += l.chunk_points) {
            for (size_t i = 0; i < count; i++) {
                size_t field = f + i / l.chunk_points, point = p + i % l.chunk_points;
                wide[i] = narrow[i] =
                    field < l.fields && point < l.points ? values[field * l.points + point] : 0;
            }
            /* Blosc keeps to a small size of block only with zstd. */
            int size =
                blosc_compress_ctx(1, BLOSC_SHUFFLE, item, count * item, l.doubles ? (void *)wide : narrow,
                                   packed, room, "zstd", l.block, 1);
            assert_true(size > 0);
            write_file(chunk_name(path, date, f / l.chunk_fields, p / l.chunk_points), reverse_blocks(packed),
                       (size_t)size);
        }
    }
    tl_scope_close(ctx, scope);
}

static const tl_zarr *describe_array(const char *path, layout l)
{
    mkdir(path, 0700);
    const char *text = tl_format(
        ctx,
        "{\"zarr_format\": 2, \"shape\": [%zu, %zu, 1, %zu], \"chunks\": [1, %zu, 1, %zu], \"dtype\": "
        "\"<f%d\", \"compressor\": {\"id\": \"blosc\"}, \"order\": \"C\", \"fill_value\": 0}",
        l.dates, l.fields, l.points, l.chunk_fields, l.chunk_points, l.doubles ? 8 : 4);
    write_file(tl_format(ctx, "%s/.zarray", path), text, strlen(text));
    const tl_zarr *zarr = tl_zarr_open(ctx, path);
    assert_ok();
    return zarr;
}

static float *random_values(tl_random *random, size_t count)
{
    float *values = TL_NEW(ctx, float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(1 + tl_random_index(random, 1000));
    return values;
}

/* Values that were not decoded are 0. */
static const float *read_wanted(const tl_zarr *zarr, layout l, const bool *wanted)
{
    float *found = TL_NEW(ctx, float, l.fields * l.points);
    tl_zarr_read_wanted(ctx, zarr, &(tl_slab){.count = {1, l.fields, 1, l.points}}, wanted,
                        TL_NEW(ctx, char, tl_zarr_room(zarr, 1)), found);
    return found;
}

static void any_stretches_of_any_layout_have_their_values(void **state)
{
    (void)state;
    tl_random random = tl_random_stream(1, 0);
    for (int trial = 0; trial < 40; trial++) {
        tl_scope scope = tl_scope_open(ctx);
        layout l = {1, 1 + tl_random_index(&random, 5), 1 + tl_random_index(&random, 6000),
                    .block = 128 + tl_random_index(&random, 9000), .doubles = trial % 4 == 3};
        l.chunk_fields = trial % 2 ? 1 + tl_random_index(&random, l.fields) : l.fields;
        l.chunk_points = trial % 2 ? 700 + tl_random_index(&random, l.points) : l.points;
        const char *path = temporary(tl_format(ctx, "array-%d", trial));
        const tl_zarr *zarr = describe_array(path, l);
        const float *values = random_values(&random, l.fields * l.points);
        write_date(path, l, 0, values);

        size_t stretches = tl_stretches(l.points);
        bool *wanted = TL_NEW(ctx, bool, l.fields * stretches);
        for (size_t s = 0; s < l.fields * stretches; s++)
            wanted[s] = tl_random_index(&random, 3) == 0;
        const float *found = read_wanted(zarr, l, wanted);
        assert_ok();
        for (size_t i = 0; i < l.fields * l.points; i++)
            if (wanted[i / l.points * stretches + i % l.points / TL_STRETCH])
                assert_true(found[i] == values[i]);
        tl_scope_close(ctx, scope);
    }
}

static void other_blocks_are_not_decoded_and_a_bad_index_is_refused(void **state)
{
    (void)state;
    const layout l = {1,    2, (size_t)4 * TL_STRETCH, 2, (size_t)4 * TL_STRETCH, sizeof(float) * TL_STRETCH,
                      false};
    const char *path = temporary("array"), *name = chunk_name(path, 0, 0, 0);
    const tl_zarr *zarr = describe_array(path, l);
    tl_random random = tl_random_stream(2, 0);
    const float *values = random_values(&random, l.fields * l.points);
    write_date(path, l, 0, values);
    const bool wanted[8] = {[1] = true, [2] = true, [7] = true};
    const float *found = read_wanted(zarr, l, wanted);
    for (size_t i = 0; i < l.fields * l.points; i++)
        assert_true(found[i] == (wanted[i / TL_STRETCH] ? values[i] : 0));

    size_t size;
    char *content = tl_file_read(ctx, name, 1 << 20, &size);
    const uint32_t starts[] = {0, 20, (uint32_t)tl_dtype_read(content + 16, TL_U32, 2), (uint32_t)size,
                               UINT32_MAX};
    for (size_t i = 0; i < TL_COUNT(starts); i++) {
        memcpy(content + 20, &starts[i], 4);
        write_file(name, content, size);
        read_wanted(zarr, l, wanted);
        assert_error("is truncated or damaged");
    }
}

enum { HOUR = 3600, DATES = 16, FIELDS = 6, ROWS = 40, COLUMNS = 50 };

/* A travelling wave every 3 hours, on a box with this corner and spacing in degrees. Returns [date, field,
 * point].
 */
static float *write_waves(const char *path, double north, double west, double spacing)
{
    static const struct {
        const char *name, *units;
        double mean, size;
    } fields[FIELDS] = {{"2t", "K", 280, 5},    {"msl", "Pa", 101000, 900}, {"tp", "m", 0.002, 0.001},
                        {"t_850", "K", 270, 4}, {"t_500", "K", 250, 3},     {"sp", "Pa", 98000, 800}};
    const size_t points = (size_t)ROWS * COLUMNS;
    int64_t dates[DATES];
    tl_dataset d = {.path = path,
                    .attributes = tl_json_own(ctx, json_object()),
                    .n_points = points,
                    .n_fields = FIELDS,
                    .n_dates = DATES,
                    .n_members = 1,
                    .rows = ROWS,
                    .columns = COLUMNS,
                    .latitudes = TL_NEW(ctx, double, points),
                    .longitudes = TL_NEW(ctx, double, points),
                    .fields = TL_NEW(ctx, tl_field, FIELDS),
                    .dates = dates,
                    .frequency = (int64_t)3 * HOUR};
    for (int f = 0; f < FIELDS; f++)
        d.fields[f] =
            (tl_field){fields[f].name, .meaning = {fields[f].units, .period = f == 2 ? d.frequency : 0}};
    for (size_t i = 0; i < points; i++) {
        size_t row = i / COLUMNS;
        d.latitudes[i] = north - spacing * (double)row * 0.625;
        d.longitudes[i] = west + spacing * (double)(i % COLUMNS);
    }

    tl_writer *writer = tl_writer_new(ctx, &d);
    float *values = TL_NEW(ctx, float, points * DATES * FIELDS), *value = values;
    for (int date = 0; date < DATES; date++) {
        dates[date] = 978307200 + date * d.frequency;
        for (int f = 0; f < FIELDS; f++)
            for (size_t i = 0; i < points; i++)
                *value++ = (float)(fields[f].mean +
                                   fields[f].size *
                                       sin(TL_RADIANS(4 * d.longitudes[i] + 3 * d.latitudes[i]) + date + f));
        tl_writer_append(ctx, writer, value - FIELDS * points);
    }
    tl_writer_publish(ctx, writer, false);
    return values;
}

/* The region has a chunk for each field and half of its points. A step of the model is two dates, whose rain
 * it sums. */
typedef struct {
    tl_source *source;
    const char *data; /* the region's array */
    layout layout;
    float *values; /* [date, field, point] of that */
    size_t date_size;
    char *room;
} planet;

static planet open_planet(void)
{
    const char *globe = temporary("global.zarr"), *region = temporary("region.zarr");
    write_waves(globe, 88, 0, 360.0 / COLUMNS);
    planet p = {.data = tl_format(ctx, "%s/data", region),
                .layout = {DATES, FIELDS, (size_t)ROWS * COLUMNS, 1, TL_STRETCH, 0, false},
                .values = write_waves(region, 55, 10, 1),
                .date_size = (size_t)FIELDS * ROWS * COLUMNS};
    for (size_t date = 0; date < DATES; date++)
        write_date(p.data, p.layout, date, p.values + date * p.date_size);
    describe_array(p.data, p.layout);

    tl_job *job = open_job(TL_SCRATCH, NULL,
                           tl_format(ctx,
                                     "device=cpu global=%s domains.alps.dataset=%s model.channels=16 "
                                     "model.heads=2 model.layers=1 graph.mesh_level=1 model.timestep=6h",
                                     globe, region));
    p.source = &job->domains->source;
    tl_source_select(ctx, p.source, NULL, p.source->grid->count);
    assert_int_equal(p.source->maps[TL_REGION][p.source->variables->count - 1].terms, 2);
    p.room = TL_NEW(ctx, char, tl_source_scratch_bytes(p.source));
    return p;
}

static int64_t time_of(planet p, size_t step)
{
    return p.source->grid->parts[TL_REGION].dataset->dates[2 * step + 1];
}

/* The state of points first to end - 1. */
static const float *read_shard(planet p, tl_reading *reading, size_t first, size_t end)
{
    tl_source shard = *p.source;
    int32_t *points = TL_NEW(ctx, int32_t, end - first);
    for (size_t i = first; i < end; i++)
        points[i - first] = (int32_t)i;
    tl_source_select(ctx, &shard, points, end - first);
    float *state = tl_alloc(ctx, (size_t)tl_loader_state_bytes(&shard), 1);
    memset(p.room, 0xff, tl_source_scratch_bytes(p.source));
    tl_source_read_screened(ctx, &shard, reading, shard.variables->n_inputs, state, p.room);
    return state;
}

/* The kinds are four bad values, a constant field, and one that is shifted against the globe's. */
static void spoil(planet p, tl_random *random, size_t kind, float *values)
{
    const float bad[] = {NAN, INFINITY, 9.999e20F, -9999};
    size_t f = tl_random_index(random, p.layout.fields);
    float *field = values + f * p.layout.points,
          shift = 3 * (float)p.source->grid->parts[TL_REGION].dataset->fields[f].statistics.stdev;
    for (size_t i = 0; kind >= TL_COUNT(bad) && i < p.layout.points; i++)
        field[i] = kind == TL_COUNT(bad) ? field[0] : field[i] + shift;
    for (int i = 0; kind < TL_COUNT(bad) && i < 2; i++)
        field[tl_random_index(random, p.layout.points)] = bad[(kind + (size_t)i) % TL_COUNT(bad)];
}

static void screeners_together_find_what_one_rank_does(void **state)
{
    (void)state;
    planet p = open_planet();
    tl_random random = tl_random_stream(3, 0);
    size_t points = p.source->grid->count, width = (size_t)p.source->variables->count;
    unsigned flaws = 0;
    for (int trial = 0; trial < 96; trial++) {
        tl_scope scope = tl_scope_open(ctx);
        float *values =
            memcpy(TL_NEW(ctx, float, 2 * p.date_size), p.values + 6 * p.date_size, 8 * p.date_size);
        for (int i = 0; i < trial % 4; i++)
            spoil(p, &random, (size_t)(trial / 4 + i) % 6, values + (i == 1 ? 0 : p.date_size));
        write_date(p.data, p.layout, 6, values);
        write_date(p.data, p.layout, 7, values + p.date_size);
        tl_reading alone = {.time = time_of(p, 3)}, joined = alone;
        const float *whole = read_shard(p, &alone, 0, points);

        size_t shards = 2 + tl_random_index(&random, trial % 5 ? 4 : 2 * width);
        for (size_t s = 0; s < shards; s++) {
            size_t first = s * points / shards, end = (s + 1) * points / shards;
            tl_reading own = {alone.time, .screener = {(int)s, (int)shards}};
            const float *part = read_shard(p, &own, first, end);
            assert_ok();
            if (!alone.damage.kind)
                assert_memory_equal(part, whole + first * width, 4 * (end - first) * width);
            for (size_t i = 0; i < (end - first) * width; i++)
                assert_false(fabsf(part[i]) > 1e12F);
            tl_reading_join(&joined, &own);
        }
        assert_memory_equal(joined.checksums, alone.checksums, sizeof alone.checksums);
        assert_int_equal(joined.damage.kind, alone.damage.kind);
        assert_int_equal(joined.damage.variable, alone.damage.variable);
        assert_int_equal(joined.damage.time, alone.damage.time);
        assert_true(joined.damage.value == alone.damage.value);
        flaws |= 1U << alone.damage.kind;
        tl_scope_close(ctx, scope);
    }
    unsigned expected =
        1U << TL_NO_DAMAGE | 1U << TL_HAS_NAN | 1U << TL_IMPOSSIBLE | 1U << TL_CONSTANT | 1U << TL_DISAGREES;
    assert_int_equal(flaws & expected, expected);
}

static void a_shard_needs_only_its_variables_and_its_points(void **state)
{
    (void)state;
    planet p = open_planet();
    const tl_reading first_of_two = {time_of(p, 3), .screener = {0, 2}};
    tl_reading before = first_of_two, after = first_of_two;
    const float *expected = read_shard(p, &before, 0, TL_STRETCH);
    int count = p.source->variables->count;
    for (int v = count / 2; v < count; v++)
        assert_int_equal(remove(chunk_name(p.data, 7, (size_t)p.source->maps[TL_REGION][v].field, 1)), 0);

    const float *found = read_shard(p, &after, 0, TL_STRETCH);
    assert_ok();
    assert_memory_equal(found, expected, sizeof(float) * TL_STRETCH * (size_t)count);
    assert_memory_equal(after.checksums, before.checksums, sizeof before.checksums);
    read_shard(p, &after, 0, TL_STRETCH + 1);
    assert_error("is missing");
}

/* Borrows the states of all samples in order, until one fails. Returns how many have come. */
static int compare_states(planet p, tl_placement on, int slots)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t times[6];
    for (size_t s = 0; s < TL_COUNT(times); s++)
        times[s] = time_of(p, s + 1);
    tl_draws draws = {{times, TL_COUNT(times), 1}, .end = TL_COUNT(times), .last_lead = 1};
    tl_provider *provider = tl_loader_provider(tl_loader_start(ctx, p.source, draws, on, slots));
    size_t bytes = (size_t)tl_loader_state_bytes(p.source);
    float *expected = tl_alloc(ctx, bytes, 1);
    tl_workspace work = {.ctx = ctx, .on = on};
    int count = 0;
    for (; count < 3 * (int)TL_COUNT(times); count++) {
        tl_matrix found = provider->borrow(ctx, provider, count % 3 - 1);
        if (!tl_ok(ctx))
            break;
        tl_source_read(ctx, p.source, time_of(p, (size_t)count / 3 + (size_t)count % 3), 0, expected, p.room);
        assert_memory_equal(tl_read(ctx, tl_view(&work, found)), expected, bytes);
        provider->give_back(provider);
    }
    tl_scope_close(ctx, scope);
    return count;
}

static void states_and_errors_come_in_order_from_any_number_of_threads(void **state)
{
    (void)state;
    planet p = open_planet();
    const tl_placement places[] = {test_placement(), gpu_or_emulator(TS_FLOAT32)};
    for (int broken = 0; broken < 2; broken++) {
        for (size_t date = 11; broken && date < DATES; date++)
            assert_int_equal(remove(chunk_name(p.data, date, 0, 0)), 0);
        for (int trial = 0; trial < 12; trial++) {
            p.source->readers = 1 << trial % 4;
            int count = compare_states(p, places[trial / 4 % 2 == 0], 1 + trial % 3);
            assert_int_equal(count, broken ? 11 : 18);
            if (broken)
                assert_error("11.0.0.0 is missing");
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_stretches_of_any_layout_have_their_values),
        TEST(other_blocks_are_not_decoded_and_a_bad_index_is_refused),
        TEST(screeners_together_find_what_one_rank_does),
        TEST(a_shard_needs_only_its_variables_and_its_points),
        TEST(states_and_errors_come_in_order_from_any_number_of_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
