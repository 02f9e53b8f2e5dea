/* Each parser that tlkit has, for libFuzzer. TL_FUZZ names the one to run. Bad input may give an error, and
 * nothing else. */
#include "base/date.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/yaml.h"
#include "checkpoint/pickle.h"
#include "checkpoint/transfer.h"
#include "data/source.h"
#include "graph/features.h"
#include "track/http.h"
#include "track/journal.h"
#include "train/find.h"
#include "train/layers.h"
#include "train/recipe.h"
#include "train/settings.h"

#include <stdlib.h>
#include <zip.h>
#include <zlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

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
    const tl_checkpoint *checkpoint = tl_checkpoint_open_any(ctx, path);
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
    const tl_py *root = tl_unpickle(ctx, text, size);
    tl_py_vector(ctx, root, 2);
    tl_py_json(ctx, root);
}

/* The input replaces the pickle of a real checkpoint, so that the zip's checksums do not stop it. */
static void fuzz_anemoi(tl_ctx *ctx, const char *text, size_t size)
{
    zip_t *zip = zip_open("base.ckpt", 0, NULL);
    zip_source_t *source = zip ? zip_source_buffer(zip, text, size, 0) : NULL;
    if (!source || zip_file_replace(zip, 0, source, 0) != 0 ||
        zip_set_file_compression(zip, 0, ZIP_CM_STORE, 0) != 0 || zip_close(zip) != 0)
        abort();
    open_checkpoint(ctx, "base.ckpt");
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
        tl_dataset_read(ctx, dataset, 0, TL_NEW(ctx, float, dataset->n_fields * dataset->n_points),
                        TL_NEW(ctx, char, tl_dataset_room(dataset)));
        tl_thin(ctx, dataset, 2);
    }
}

static void fuzz_recipe(tl_ctx *ctx, const char *text, size_t size)
{
    const char *path = write_file("input.yaml", text, size);
    const json_t *settings = tl_settings_read(ctx, &path, 1), *stages = tl_stage_names(ctx, settings);
    if (json_array_size(stages) > 0)
        settings = tl_stage_settings(
            ctx, settings, json_string_value(json_array_get(stages, size % json_array_size(stages))));
    const tl_recipe *recipe = tl_recipe_new(ctx, settings, NULL, 0);
    if (recipe) {
        const char *yaml = tl_yaml_text(ctx, tl_recipe_json(ctx, recipe, 0));
        tl_yaml_add(ctx, tl_json_own(ctx, json_object()), "", yaml, strlen(yaml));
    }
    tl_recover(ctx);
    if (strchr(text, '=') && !strchr(text, '/'))
        tl_recipe_new(ctx, tl_settings_read(ctx, &text, 1), NULL, 0);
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
    tl_dataset_describe(ctx, "input.yaml", flat);
}

static void fuzz_text(tl_ctx *ctx, const char *text, size_t size)
{
    tl_period period;
    if (tl_date_parse(text, &period) && period.first > period.last)
        abort();
    tl_duration_parse(text);
    tl_bytes_label(tl_bytes_parse(text));
    tl_checkpoint_rank(text, NULL);
    tl_shell_word(ctx, tl_scrub(tl_format(ctx, "%s", text)));
    tl_row rows[4];
    tl_journal_read(ctx, write_file("input.jsonl", text, size), &(int64_t){0}, rows, TL_COUNT(rows));
    tl_recover(ctx);
    if (strchr(tl_address_parse(ctx, text).address, '@'))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const char *name;
        void (*run)(tl_ctx *ctx, const char *text, size_t size);
    } parsers[] = {{"pickle", fuzz_pickle},           {"anemoi", fuzz_anemoi},
                   {"safetensors", fuzz_safetensors}, {"dataset", fuzz_dataset},
                   {"recipe", fuzz_recipe},           {"text", fuzz_text},
                   {"description", fuzz_description}};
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
