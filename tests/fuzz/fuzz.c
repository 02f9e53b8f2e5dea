/* Each parser that tlkit has, for libFuzzer. TL_FUZZ names the one to run. Bad input may give an error, and
 * nothing else. */
#include "base/date.h"
#include "base/file.h"
#include "base/ini.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/yaml.h"
#include "catalog/grib_parts.h"
#include "catalog/series.h"
#include "catalog/unpack.h"
#include "checkpoint/anemoi/sparse.h"
#include "checkpoint/data_record.h"
#include "checkpoint/transfer.h"
#include "dataset/anemoi_store.h"
#include "dataset/description.h"
#include "dataset/from_files.h"
#include "dataset/open.h"
#include "formats/pickle.h"
#include "formats/toml.h"
#include "graph/features.h"
#include "loader/source.h"
#include "nowcast/prediff/pretrained.h"
#include "nowcast/products/options.h"
#include "nowcast/radar/knmi.h"
#include "nowcast/radar/sevir_catalog.h"
#include "producers/habits.h"
#include "producers/spellings.h"
#include "recipe/command_line.h"
#include "recipe/loss_parts.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"
#include "remote/address.h"
#include "remote/markup.h"
#include "remote/request.h"
#include "runs/find.h"
#include "stations/read.h"
#include "track/http.h"
#include "track/journal.h"
#include "track/rewind.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <zip.h>
#include <zlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An input may name any address, as a recipe's dataset does. This takes libcurl's place, so no request is
 * made. */
CURLcode curl_easy_perform(CURL *curl)
{
    (void)curl;
    return CURLE_URL_MALFORMAT;
}

/* In the working directory, which `run` prepares. */
static const char *write_file(const char *path, const char *text, size_t size)
{
    FILE *stream = fopen(path, "wb");
    if (!stream)
        abort();
    fwrite(text, 1, size, stream);
    fclose(stream);
    return path;
}

static void open_checkpoint(tl_ctx *ctx, const char *path)
{
    const tl_checkpoint *checkpoint = tl_checkpoint_open_with_graphs(ctx, path);
    const tl_data_record *record =
        checkpoint && checkpoint->config ? tl_data_record_read(ctx, checkpoint, 0) : NULL;
    if (record)
        tl_record_dataset(ctx, record->parts[TL_GLOBE], "the globe");
    for (size_t e = 0; checkpoint && e < checkpoint->n_entries; e++)
        tl_stored_floats(ctx, checkpoint->entries[e].stored);
    tl_edge_style style;
    if (checkpoint) {
        tl_edge_style_fit(checkpoint->graphs, TL_ENCODER, &style);
        tl_recipe_new(ctx, NULL, tl_json_at(checkpoint->description, "recipe"), ~0U);
    }
}

static void fuzz_pickle(tl_ctx *ctx, const char *text, size_t size)
{
    const tl_py *root = tl_pickle_read(ctx, text, size);
    tl_py_vector(ctx, root, 2);
    tl_py_json(ctx, root);
}

/* The input replaces the pickle of a real checkpoint, so that the zip's checksums do not stop it. */
static const char *with_pickle(const char *path, const char *text, size_t size)
{
    zip_t *zip = zip_open(path, 0, NULL);
    zip_source_t *source = zip ? zip_source_buffer(zip, text, size, 0) : NULL;
    if (!source || zip_file_replace(zip, 0, source, 0) != 0 ||
        zip_set_file_compression(zip, 0, ZIP_CM_STORE, 0) != 0 || zip_close(zip) != 0)
        abort();
    return path;
}

static void fuzz_anemoi(tl_ctx *ctx, const char *text, size_t size)
{
    open_checkpoint(ctx, with_pickle("base.ckpt", text, size));
}

/* An inference checkpoint pickles its modules too. */
static void fuzz_inference(tl_ctx *ctx, const char *text, size_t size)
{
    open_checkpoint(ctx, with_pickle("inference.ckpt", text, size));
}

/* The input is a pickled matrix of SciPy's, or the arrays of its npz file apart by "==". */
static void fuzz_matrix(tl_ctx *ctx, const char *text, size_t size)
{
    const tl_py *object = tl_pickle_read(ctx, text, size);
    if (object)
        tl_import_sparse_object(ctx, object);
    tl_recover(ctx);

    static const char *const names[] = {"format",  "shape", "data", "indptr",
                                        "indices", "row",   "col",  "coords"};
    zip_t *zip = zip_open("input.npz", ZIP_CREATE | ZIP_TRUNCATE, NULL);
    for (size_t i = 0, at = 0; i < TL_COUNT(names) && at <= size; i++) {
        const char *end = memmem(text + at, size - at, "==", 2);
        size_t length = end ? (size_t)(end - text) - at : size - at;
        zip_source_t *source = zip ? zip_source_buffer(zip, text + at, length, 0) : NULL;
        if (!source || zip_file_add(zip, tl_format(ctx, "%s.npy", names[i]), source, 0) < 0 ||
            zip_set_file_compression(zip, i, ZIP_CM_STORE, 0) != 0)
            abort();
        at += length + 2;
    }
    if (zip_close(zip) != 0)
        abort();
    tl_import_sparse_file(ctx, "input.npz");
}

static void fuzz_prediff(tl_ctx *ctx, const char *text, size_t size)
{
    tl_prediff_shape shape = {.context = 2, .frames = 3, .crop = 12, .vae = {.levels = 2, .groups = 2}};
    tl_pretrained files[3];
    for (size_t f = tl_pretrained_open(ctx, with_pickle("prediff.pt", text, size), &shape, files); f-- > 0;)
        for (size_t i = 0; i < files[f].count; i++)
            tl_stored_floats(ctx, files[f].tensors[i]);
}

/* Mends the description's checksum, for the same reason. */
static void fuzz_safetensors(tl_ctx *ctx, const char *text, size_t size)
{
    uint64_t length = 0;
    memcpy(&length, text, TL_MIN(size, sizeof length));
    char *copy = memcpy(TL_NEW(ctx, char, size + 1), text, size);
    const json_t *header =
        size > 8 && length <= size - 8 ? tl_json_own(ctx, tl_json_load(text + 8, length, NULL)) : NULL;
    const char *description = tl_json_string(header, "__metadata__.tlkit", NULL),
               *marker = "{\\\"tlkit\\\":\\\"";
    char *checksum = description ? strstr(copy + 8, marker) : NULL;
    if (checksum && strlen(checksum) > strlen(marker) + 8)
        memcpy(checksum + strlen(marker),
               tl_format(ctx, "%08lx", crc32_z(0, (const Bytef *)description, strlen(description))), 8);
    open_checkpoint(ctx, write_file("input.safetensors", copy, size));
}

/* The input is a dataset's attributes, its description of the data array, and that array's first chunk, apart
 * by NULs. */
static void fuzz_dataset(tl_ctx *ctx, const char *text, size_t size)
{
    static const char *const files[] = {"input.zarr/.zattrs", "input.zarr/data/.zarray",
                                        "input.zarr/data/0.0.0.0"};
    for (size_t i = 0, at = 0; i < TL_COUNT(files); i++) {
        size_t length = i + 1 < TL_COUNT(files) ? strlen(text + at) : size - at;
        write_file(files[i], text + at, length);
        at = TL_MIN(at + length + 1, size);
    }
    const tl_dataset *dataset = tl_dataset_open(ctx, "input.zarr");
    if (dataset) {
        float *fields = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
        char *room = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
        /* Reading a part goes through the index of Blosc's blocks. */
        bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * tl_stretches(dataset->n_points));
        wanted[size % (dataset->n_fields * tl_stretches(dataset->n_points))] = true;
        tl_dataset_read_wanted(ctx, dataset, 0, wanted, fields, room);
        tl_recover(ctx);
        tl_dataset_read(ctx, dataset, 0, fields, room);
        tl_cutout_thin(ctx, dataset, 2);
    }
}

/* Large arrays would only be slow. */
static bool is_small(tl_ctx *ctx, const char *metadata, size_t size)
{
    const json_t *shape = tl_json_at(tl_json_own(ctx, tl_json_load(metadata, size, NULL)), "shape");
    double count = 1;
    for (size_t d = 0; d < json_array_size(shape); d++) {
        double length = json_number_value(json_array_get(shape, d));
        if (length > TL_MAX_LENGTH)
            return true;
        count *= length;
    }
    return count < 2000;
}

/* A group as xarray writes it, of format 2 or 3. Each file is a line of "==" and its path, then its content;
 * only the paths of `arrays` and `files` count. */
static void fuzz_zarr(tl_ctx *ctx, const char *text, size_t size)
{
    static const char *const arrays = "time step level y x latitude longitude map bounds u v tp tcc tp_6h "
                                      "Times XTIME XLAT XLONG P_PL U V clat clon";
    static const char *const files = "zarr.json .zarray .zattrs 0 0.0 0.0.0 0.0.0.0 c.0 c.0.0.0";
    tl_remove_tree("group.zarr");
    tl_path_make_folder(ctx, "group.zarr");
    write_file("group.zarr/.zgroup", "{}", 2);

    /* What comes before the first file is the group's attributes. */
    const char *first = memmem(text, size, "\n==", 3);
    if (first && first > text)
        write_file("group.zarr/.zattrs", text, (size_t)(first - text));
    for (const char *at = memmem(text, size, "\n==", 3), *next; at; at = next) {
        char *array = tl_format(ctx, "%.*s", (int)strcspn(at + 3, "\n"), at + 3), *file = strchr(array, '/');
        const char *content = TL_MIN(at + 4 + strlen(array), text + size);
        next = memmem(content, (size_t)(text + size - content), "\n==", 3);
        size_t length = (size_t)((next ? next : text + size) - content);
        if (file)
            *file++ = '\0';
        if (!file || !tl_among(array, arrays) || !tl_among(file, files) || !is_small(ctx, content, length))
            continue;
        tl_path_make_folder(ctx, tl_format(ctx, "group.zarr/%s", array));
        write_file(tl_format(ctx, "group.zarr/%s/%s", array, file), content, length);
    }
    tl_catalog *catalog = tl_catalog_open(ctx, &(const char *){"group.zarr"}, 1, (int64_t)(size % 3) - 2);
    tl_from_files_options choices = {.frequency = size % 5 ? 0 : 21600,
                                     .duplicates = size % 2 ? TL_LAST_DUPLICATE : 0,
                                     .nearest = size % 7 < 3};
    tl_from_files_estimate(ctx, tl_from_files_new(ctx, catalog, "group.zarr", &choices));
}

/* The rest of a message is ecCodes' to read. */
static void fuzz_grib(tl_ctx *ctx, const char *text, size_t size)
{
    const unsigned char *message = memcpy(TL_NEW(ctx, unsigned char, size), text, size), *part;
    size_t length = size;
    for (int index = 0; index < 256 && (part = tl_grib_part(ctx, message, &length, index));
         index++, length = size)
        if (length > size || (part != message && part[length - 1] != '7'))
            abort();
}

/* A variable's name or units, or the units of its times; and on a second line other units, or a calendar. */
static void fuzz_units(tl_ctx *ctx, const char *text, size_t size)
{
    size_t length = strcspn(text, "\n");
    const char *first = tl_format(ctx, "%.*s", (int)length, text), *second = text + TL_MIN(length + 1, size),
               *detail;
    tl_level level = {0};
    const char *parameter = tl_spellings_parameter(ctx, tl_producer_tables_load(ctx), first, second, &level);
    tl_other_component(ctx, tl_short_name(ctx, parameter ? parameter : first, level, &detail),
                       &(bool){false});
    tl_conversion conversion;
    if (tl_units_convert(ctx, first, second, size % 2 ? "tp" : first, &conversion) &&
        !isfinite(conversion.scale + conversion.offset))
        abort();
    tl_units_decode_times(ctx, first, second, (double[]){0, -1e300, 1e6, NAN}, 4);
}

static bool holds_itself(tl_ctx *ctx, const void *source, const char *key, const char *pattern)
{
    (void)ctx, (void)source;
    return tl_habits_fit(pattern, key);
}

/* A site's table of a producer's habits. */
static void fuzz_producer(tl_ctx *ctx, const char *text, size_t size)
{
    tl_producer_table table = tl_producer_table_parse(ctx, "site", text, size);
    tl_producer_tables tables = {.items = &table, .count = 1};
    tl_level level = {0};
    tl_spellings_parameter(ctx, tables, "t_2m", "", &level);
    tl_habit habit = tl_habits_of(
        ctx, tables,
        (tl_habit_subject){.parameter = "t", .units = "K", .level = level, .holds = holds_itself});
    tl_series_apply_habit(ctx, &(tl_field_identity){.parameter = "u", .units = ""}, &habit);
}

/* A calibration formula, a time, units, a PROJ string, SEVIR's catalogue or a list of thresholds. */
static void fuzz_radar(tl_ctx *ctx, const char *text, size_t size)
{
    double a, b;
    int64_t time;
    if (tl_knmi_formula(text, &a, &b) && !(isfinite(a) && isfinite(b)))
        abort();
    tl_knmi_time(text, &time);
    tl_composite_set_units(ctx, &(tl_composite){0}, text);
    tl_grid_mapping mapping =
        strchr(text, '[') ? tl_projection_parse_wkt(ctx, text) : tl_proj_string_parse(ctx, text);
    tl_projection *projection = tl_projection_from_cf(ctx, tl_projection_for_netcdf(ctx, mapping.attributes));
    if (projection)
        tl_projection_inverse(projection, tl_projection_forward(projection, (tl_lat_lon){50, 5}));
    tl_sevir_catalog catalogue = tl_sevir_catalog_parse(ctx, "CATALOG.csv", tl_format(ctx, "%s", text));
    const char *id = tl_sevir_catalog_event(ctx, &catalogue, "vil/a.h5", 0, size % 2 ? "S1" : NULL, &time);
    if (id && !*id)
        abort();
    tl_named thresholds = tl_nowcast_options_thresholds(ctx, (tl_echo)(size % TL_ECHOES), text);
    for (int t = 0; t < thresholds.count; t++)
        if (!(thresholds.numbers[t] > (t > 0 ? thresholds.numbers[t - 1] : 0)))
            abort();
}

static void fuzz_recipe(tl_ctx *ctx, const char *text, size_t size)
{
    const char *path = write_file("input.yaml", text, size);
    const json_t *settings = tl_command_line_settings(ctx, &path, 1),
                 *stages = tl_overrides_stage_names(ctx, settings);
    if (json_array_size(stages) > 0)
        settings = tl_overrides_of_stage(
            ctx, settings, json_string_value(json_array_get(stages, size % json_array_size(stages))));
    const tl_recipe *recipe = tl_recipe_new(ctx, settings, NULL, 0);
    if (recipe) {
        const char *yaml = tl_yaml_text(ctx, tl_recipe_json(ctx, recipe, 0));
        tl_yaml_add(ctx, tl_json_own(ctx, json_object()), "", yaml, strlen(yaml));
        tl_loss_parts_parse(ctx, recipe);
    }
    tl_recover(ctx);
    if (strchr(text, '=') && !strchr(text, '/'))
        tl_recipe_new(ctx, tl_command_line_settings(ctx, &text, 1), NULL, 0);
}

/* Large grids would only be slow. */
static void fuzz_description(tl_ctx *ctx, const char *text, size_t size)
{
    json_t *flat = tl_json_own(ctx, json_object()), *value;
    tl_yaml_add(ctx, flat, "", text, size);
    const char *key;
    json_object_foreach (flat, key, value)
        if (json_is_string(value) && strtod(json_string_value(value), NULL) > 400 &&
            strtod(json_string_value(value), NULL) < 1e8)
            return;
    tl_description_parse(ctx, "input.yaml", flat);
}

static void read_first_date(tl_ctx *ctx, const tl_dataset *dataset)
{
    if (!dataset || (double)dataset->n_fields * (double)dataset->n_points > 1e6)
        return;
    size_t bytes = tl_dataset_scratch_bytes(dataset);
    if (bytes > 1 << 24)
        return;
    tl_dataset_tendencies(ctx, dataset, dataset->frequency);
    tl_dataset_check(ctx, dataset, 0);
    tl_dataset_read_member(ctx, dataset, 0, dataset->n_members - 1,
                           TL_NEW(ctx, float, dataset->n_fields * dataset->n_points),
                           TL_NEW(ctx, char, bytes));
}

/* Only the stores that `run` has prepared are leaves, so that no input makes it look at other files. */
static json_t *own_leaf(tl_ctx *ctx, const char *key, const char *leaf, void *payload)
{
    (void)key;
    (void)payload;
    bool is_own =
        tl_among(leaf, "globe.zarr.zip later.zip more.zip members.zip outer.zip inner.zip mask.npy");
    return json_string(tl_format(ctx, "stores/%s", is_own ? leaf : "inner.zip"));
}

static void fuzz_definition(tl_ctx *ctx, const char *text, size_t size)
{
    const json_t *tree = tl_yaml_tree(ctx, text, size);
    const json_t *definition = tree ? tl_definition_replace(ctx, tree, own_leaf, NULL) : NULL;
    if (definition)
        read_first_date(ctx, tl_dataset_open_definition(ctx, definition, (tl_search){0}));
}

static void fuzz_zipped(tl_ctx *ctx, const char *text, size_t size)
{
    const char *path = write_file("input.zip", text, size);
    if (tl_anemoi_store_recognises(ctx, path))
        read_first_date(ctx, tl_anemoi_store_open(ctx, path));
}

/* The input is a list of Zarr's codecs, a NUL, and a chunk of 64 bytes as they have encoded it. */
static void fuzz_codecs(tl_ctx *ctx, const char *text, size_t size)
{
    enum { CHUNK_BYTES = 64 };
    size_t length = strlen(text), stored = size - TL_MIN(length + 1, size);
    const json_t *codecs = tl_json_own(ctx, tl_json_load(text, length, NULL));
    tl_chain chain = {0};
    for (size_t c = 0; c < json_array_size(codecs); c++) {
        const json_t *codec = json_array_get(codecs, c);
        tl_chain_add(ctx, &chain, tl_json_string(codec, "id", "?"), codec, TL_F32, "input");
    }
    if (!tl_ok(ctx) || chain.count == 0 || stored > tl_chain_largest(&chain, CHUNK_BYTES))
        return;
    char *room =
        memcpy(TL_NEW(ctx, char, tl_chain_room(&chain, CHUNK_BYTES)), text + size - stored, stored);
    tl_chain_decode(ctx, &chain, room, stored, TL_NEW(ctx, char, CHUNK_BYTES), CHUNK_BYTES);
}

/* The start of any file, which is unpacked if it is compressed. */
static void fuzz_signature(tl_ctx *ctx, const char *text, size_t size)
{
    tl_signature_named_as_data(ctx, text);
    if (tl_signature_format((tl_bytes){tl_duplicate(ctx, text, size, 1), size}) == TL_COMPRESSED)
        tl_unpack_format(ctx, write_file("input.packed", text, size));
}

/* What a server sends: a listing of S3, an index page, a Content-Range or an ETag. */
static void fuzz_listing(tl_ctx *ctx, const char *text, size_t size)
{
    tl_listing listing = {0};
    tl_markup_read_bucket(ctx, text, size % 2 ? "a/" : "", &listing);
    size_t n_keys = listing.count;
    tl_markup_read_index(ctx, text, "/a/", &listing);
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.items[i].name;
        if (!*name || tl_equal(name, "..") || (i >= n_keys && strpbrk(name, "/?#")))
            abort();
    }

    tl_answer answer = {0};
    if (tl_request_parse_range(text, &answer) &&
        (answer.length < 1 || answer.first + answer.length > answer.version.size))
        abort();
    tl_version_tag(text);
}

/* It makes no request. A bare address has no login and no query. */
static void fuzz_address(tl_ctx *ctx, const char *text, size_t size)
{
    (void)size;
    const char *bare = tl_address_admit(ctx, text);
    if (!tl_ok(ctx) || !tl_path_is_address(bare))
        return;
    if (tl_after(bare, "http") &&
        (strchr(bare, '?') || memchr(bare, '@', (size_t)(tl_address_path(bare) - bare))))
        abort();
    tl_address_locate(ctx, bare);
}

/* The content chooses among CSV, vobs, netCDF and SQLite. The name gives a vobs file its time. */
static void fuzz_stations(tl_ctx *ctx, const char *text, size_t size)
{
    static const tl_variable wanted[] = {{.name = "2t", .meaning.units = "K"},
                                         {.name = "10si", .meaning.units = "m s-1"},
                                         {.name = "tp", .meaning = {.units = "m", .period = 21600}},
                                         {.name = "z_500", .meaning.units = "m2 s-2"}};
    char *path = (char *)write_file("input2024030106", text, size);
    const tl_reports *reports = tl_reports_read(ctx, (tl_words){.items = &path, .count = 1},
                                                tl_heading_rules_new(ctx, wanted, TL_COUNT(wanted), NULL));
    float *values = TL_NEW(ctx, float, reports->sites->count);
    for (size_t v = 0; tl_ok(ctx) && v < TL_COUNT(wanted); v++) {
        tl_report_query query = {.variable = &wanted[v],
                                 .time = tl_reports_span(reports).last,
                                 .period = wanted[v].meaning.period};
        tl_reports_get(reports, query, values, &(tl_report_faults){0});
    }
    tl_recover(ctx);
    tl_heading_rules_new(ctx, wanted, TL_COUNT(wanted), text);
}

static void fuzz_toml(tl_ctx *ctx, const char *text, size_t size)
{
    (void)size;
    tl_toml_parse(ctx, text);
}

static void fuzz_text(tl_ctx *ctx, const char *text, size_t size)
{
    tl_period period;
    if (tl_date_parse(text, &period) && period.first > period.last)
        abort();
    tl_duration_parse(text);
    tl_bytes_label(tl_bytes_parse(text));
    tl_find_rank_of_file(text, NULL);
    tl_shell_word(ctx, tl_scrub(tl_format(ctx, "%s", text)));
    tl_row rows[4];
    tl_journal_read(ctx, write_file("input.jsonl", text, size), &(int64_t){0}, rows, TL_COUNT(rows));
    tl_recover(ctx);
    tl_ini_parse(ctx, text);
    const char *key = tl_mlflow_key(ctx, text);
    if (strcmp(key, tl_mlflow_key(ctx, key)) != 0)
        abort();
    write_file("rewinds.json", text, size);
    tl_rewind_list(ctx, tl_journal_reader_open(ctx, "input.jsonl", 0));
    tl_recover(ctx);
    if (strchr(tl_address_parse(ctx, text).address, '@'))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const char *name;
        void (*run)(tl_ctx *ctx, const char *text, size_t size);
    } parsers[] = {{"pickle", fuzz_pickle},
                   {"anemoi", fuzz_anemoi},
                   {"prediff", fuzz_prediff},
                   {"safetensors", fuzz_safetensors},
                   {"dataset", fuzz_dataset},
                   {"recipe", fuzz_recipe},
                   {"text", fuzz_text},
                   {"description", fuzz_description},
                   {"zarr", fuzz_zarr},
                   {"grib", fuzz_grib},
                   {"units", fuzz_units},
                   {"producer", fuzz_producer},
                   {"radar", fuzz_radar},
                   {"inference", fuzz_inference},
                   {"matrix", fuzz_matrix},
                   {"definition", fuzz_definition},
                   {"zipped", fuzz_zipped},
                   {"codecs", fuzz_codecs},
                   {"signature", fuzz_signature},
                   {"listing", fuzz_listing},
                   {"address", fuzz_address},
                   {"stations", fuzz_stations},
                   {"toml", fuzz_toml}};
    const char *wanted = getenv("TL_FUZZ");
    size_t p = 0;
    while (p < TL_COUNT(parsers) && !(wanted && tl_equal(wanted, parsers[p].name)))
        p++;
    if (p == TL_COUNT(parsers))
        abort();
    tl_ctx ctx = {0};
    parsers[p].run(&ctx, memcpy(TL_NEW(&ctx, char, size + 1), data, size), size);
    tl_ctx_close(&ctx);
    return 0;
}
