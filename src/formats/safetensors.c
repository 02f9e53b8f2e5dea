#include "formats/safetensors.h"

#include "base/file.h"
#include "base/text.h"
#include "parallel/comm.h"
#include "remote/object.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <zlib.h>

/* The limit of the format's own library. */
enum { MAX_HEADER = 100000000 };
/* tlkit stores only float32 and int32. */
enum { VALUE_BYTES = 4 };

static const char description_key[] = "tlkit", checksums_key[] = "crc32";

/* A checksum has a fixed width, so that the header's length is known before the data has been seen. */
static const char *crc_text(tl_ctx *ctx, uLong crc)
{
    return tl_format(ctx, "%08lx", crc);
}

static const char *crc_of(tl_ctx *ctx, const void *bytes, size_t size)
{
    return crc_text(ctx, crc32_z(0, bytes, size));
}

static void read_at(tl_ctx *ctx, FILE *stream, uint64_t offset, void *bytes, size_t size)
{
    tl_check(ctx, fseeko(stream, (off_t)offset, SEEK_SET) == 0 && fread(bytes, 1, size, stream) == size,
             "the file is truncated or unreadable; copy it again");
}

static void fetch(tl_ctx *ctx, const tl_stored_tensor *stored, void *storage)
{
    read_at(ctx, stored->file, stored->where, storage, stored->storage_bytes);
}

static tl_dtype type_named(const char *dtype)
{
    if (tl_equal(dtype, "F32"))
        return TL_F32;
    return tl_equal(dtype, "I32") ? TL_I32 : TL_NO_NUMBER;
}

/* `start` is the offset of the first byte after the header. */
static tl_stored_tensor parse_tensor(tl_ctx *ctx, const char *name, const json_t *entry, FILE *stream,
                                     uint64_t start, uint64_t file_size)
{
    const json_t *shape = tl_json_at(entry, "shape"), *range = tl_json_at(entry, "data_offsets");
    uint64_t begin = (uint64_t)json_integer_value(json_array_get(range, 0)),
             end = (uint64_t)json_integer_value(json_array_get(range, 1));

    tl_stored_tensor stored = {.name = name,
                               .type = type_named(tl_json_string(entry, "dtype", "")),
                               .fetch = fetch,
                               .file = stream,
                               .where = start + begin,
                               .storage_bytes = end - begin};
    if (!tl_require(ctx, begin <= end && end <= file_size - start && json_array_size(shape) <= 2,
                    "the file is truncated at the tensor %s; copy it again", name))
        return stored;

    stored.rank = (int)json_array_size(shape);
    for (int d = stored.rank - 1; d >= 0; d--) {
        stored.shape[d] = json_integer_value(json_array_get(shape, (size_t)d));
        stored.strides[d] = d == stored.rank - 1 ? 1 : stored.shape[d + 1];
    }
    tl_stored_check(ctx, &stored);
    return stored;
}

static void compare_crc(tl_ctx *ctx, const json_t *checksums, const char *name, const char *found)
{
    tl_check(ctx, tl_json_has(json_object_get(checksums, name), found),
             "the file is corrupted: the checksum of '%s' is wrong; use another copy", name);
}

static void verify(tl_ctx *ctx, const tl_stored_tensor *stored, const json_t *checksums)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t block = TL_MIN(stored->storage_bytes, 1 << 20);
    unsigned char *bytes = TL_NEW(ctx, unsigned char, block);
    uLong crc = 0;
    for (uint64_t done = 0; tl_ok(ctx) && done < stored->storage_bytes; done += block) {
        size_t size = TL_MIN(block, stored->storage_bytes - done);
        read_at(ctx, stored->file, stored->where + done, bytes, size);
        crc = crc32_z(crc, bytes, size);
    }

    compare_crc(ctx, checksums, stored->name, crc_text(ctx, crc));
    tl_scope_close(ctx, scope);
}

static json_t *parse_text(tl_ctx *ctx, const char *text, const char *name)
{
    return tl_json_parse(ctx, text, strlen(text), name);
}

static json_t *read_header(tl_ctx *ctx, FILE *stream, size_t size, uint64_t *length)
{
    read_at(ctx, stream, 0, length, sizeof *length);
    if (!tl_require(ctx, *length <= MAX_HEADER && *length <= size - sizeof *length,
                    "the file is truncated or damaged; copy it again"))
        return NULL;

    char *text = TL_NEW(ctx, char, *length);
    read_at(ctx, stream, sizeof *length, text, *length);
    return tl_json_parse(ctx, text, *length, "its header");
}

const json_t *tl_safetensors_read_description(tl_ctx *ctx, const char *path)
{
    const tl_opened *opened = tl_opened_new(ctx, tl_object_local(ctx, path));
    const json_t *metadata =
        tl_json_at(read_header(ctx, opened->stream, opened->size, &(uint64_t){0}), "__metadata__");
    return parse_text(ctx, tl_json_string(metadata, description_key, ""), "its description");
}

/* Finds each tensor of the header in the file, and compares its checksum. */
static void add_tensors(tl_ctx *ctx, tl_safetensors *file, json_t *header, uint64_t start,
                        const json_t *checksums)
{
    const tl_opened *opened = file->opened;
    uint64_t total = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (tl_equal(name, "__metadata__"))
            continue;

        tl_stored_tensor *stored = &file->tensors[file->count];
        *stored = parse_tensor(ctx, name, entry, opened->stream, start, opened->size);
        total += stored->storage_bytes;
        if (!tl_require(ctx, total <= opened->size,
                        "the file is corrupted: its tensors overlap; use another copy"))
            return;

        verify(ctx, stored, checksums);
        json_object_set_new(file->index, name, json_integer((json_int_t)file->count));
        file->count++;
    }
}

const tl_safetensors *tl_safetensors_open(tl_ctx *ctx, const char *path)
{
    const tl_opened *opened = tl_opened_new(ctx, tl_object_local(ctx, path));
    uint64_t length = 0;
    json_t *header = read_header(ctx, opened->stream, opened->size, &length);
    const json_t *metadata = tl_json_at(header, "__metadata__");
    const char *description = tl_json_string(metadata, description_key, NULL);
    if (!tl_require(ctx, description,
                    "this safetensors file was not written by tlkit; give an Anemoi or tlkit checkpoint"))
        return NULL;

    const json_t *checksums =
        parse_text(ctx, tl_json_string(metadata, checksums_key, ""), "its list of checksums");
    compare_crc(ctx, checksums, description_key, crc_of(ctx, description, strlen(description)));

    tl_safetensors *file = TL_NEW(ctx, tl_safetensors, 1);
    *file = (tl_safetensors){.description = parse_text(ctx, description, "its description"),
                             .tensors = TL_NEW(ctx, tl_stored_tensor, json_object_size(header)),
                             .index = tl_json_own(ctx, json_object()),
                             .opened = opened};
    add_tensors(ctx, file, header, sizeof length + length, checksums);
    return tl_ok(ctx) ? file : NULL;
}

const tl_stored_tensor *tl_safetensors_find(const tl_safetensors *file, const char *name)
{
    const json_t *position = json_object_get(file->index, name);
    return position ? &file->tensors[json_integer_value(position)] : NULL;
}

static size_t count_of(const tl_to_store *tensor)
{
    return (size_t)(tensor->shape[0] * (tensor->rank > 1 ? tensor->shape[1] : 1));
}

static void write_header(tl_ctx *ctx, tl_draft *draft, json_t *header, const json_t *checksums)
{
    json_object_set_new(json_object_get(header, "__metadata__"), checksums_key,
                        json_string(tl_json_text(ctx, checksums, JSON_COMPACT)));
    const char *text = tl_json_text(ctx, header, JSON_COMPACT);
    uint64_t length = (uint64_t)tl_round_up((int64_t)strlen(text), 8); /* padded with spaces */

    tl_check(ctx, fseeko(draft->stream, 0, SEEK_SET) == 0, "cannot write %s: %s", draft->path,
             strerror(errno));
    tl_draft_write(ctx, draft, &length, sizeof length);
    tl_draft_write(ctx, draft, tl_format(ctx, "%-*s", (int)length, text), length);
}

/* Returns the values on the host, or NULL if a tensor cannot be read. */
static const void *values_of(tl_ctx *ctx, const tl_to_store *tensor)
{
    if (tensor->sender > 0) {
        float *received = TL_NEW(ctx, float, count_of(tensor));
        tl_comm_receive(ctx, received, VALUE_BYTES * (int64_t)count_of(tensor), tensor->sender);
        return received;
    }
    return tensor->values ? tensor->values : tl_read(ctx, tensor->tensor);
}

/* It has no early exit, so that the compiler vectorises it. */
static bool all_finite(const float *values, size_t count)
{
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

static void write_tensor(tl_ctx *ctx, tl_draft *draft, const tl_to_store *tensor, json_t *checksums)
{
    tl_scope scope = tl_scope_open(ctx);
    const void *values = values_of(ctx, tensor);
    size_t count = values ? count_of(tensor) : 0;
    tl_check(ctx, tensor->type != TL_F32 || all_finite(values, count),
             "%s is not finite, so %s was not written; lower train.lr", tensor->name, draft->path);

    tl_draft_write(ctx, draft, values, count * VALUE_BYTES);
    json_object_set_new(checksums, tensor->name, json_string(crc_of(ctx, values, count * VALUE_BYTES)));
    tl_scope_close(ctx, scope);
}

void tl_safetensors_write(tl_ctx *ctx, const char *path, const json_t *description,
                          const tl_to_store *tensors, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *text = tl_json_text(ctx, description, JSON_COMPACT);
    json_t *header = tl_json_own(ctx, json_pack("{s{ss}}", "__metadata__", description_key, text));
    json_t *checksums = tl_json_own(ctx, json_pack("{ss}", description_key, crc_of(ctx, text, strlen(text))));

    json_int_t offset = 0;
    for (const tl_to_store *t = tensors; t < tensors + count; t++) {
        json_int_t end = offset + (json_int_t)count_of(t) * VALUE_BYTES;
        json_t *shape =
            json_pack(t->rank > 1 ? "[II]" : "[I]", (json_int_t)t->shape[0], (json_int_t)t->shape[1]);
        json_object_set_new(header, t->name,
                            json_pack("{ss so s[II]}", "dtype", t->type == TL_F32 ? "F32" : "I32", "shape",
                                      shape, "data_offsets", offset, end));
        json_object_set_new(checksums, t->name, json_string(crc_text(ctx, 0)));
        offset = end;
    }

    /* The header is written twice: first to take its place, and then with the checksums. */
    tl_draft *draft = tl_draft_open(ctx, path);
    write_header(ctx, draft, header, checksums);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        write_tensor(ctx, draft, &tensors[i], checksums);
    write_header(ctx, draft, header, checksums);
    tl_draft_publish(ctx, draft);
    tl_scope_close(ctx, scope);
}
