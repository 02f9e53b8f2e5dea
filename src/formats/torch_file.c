#include "formats/torch_file.h"

#include "base/text.h"
#include "formats/archive.h"

#include <stdlib.h>

/* Torch does not compress, but a user may have packed the archive anew. */
enum { MAX_COMPRESSION = 50 };

struct tl_torch_file {
    tl_archive archive;
    const char *folder; /* of all entries */
    const tl_py *root;
};

static int64_t find_entry(tl_ctx *ctx, const tl_torch_file *file, const char *name)
{
    return tl_archive_find(&file->archive, tl_format(ctx, "%s/%s", file->folder, name));
}

/* Returns the content of an entry, which the caller frees, or NULL if the entry is absent. */
static char *read_named(tl_ctx *ctx, const tl_torch_file *file, const char *name, size_t limit, size_t *size)
{
    int64_t index = find_entry(ctx, file, name);
    *size = index < 0 ? 0 : tl_archive_size(ctx, &file->archive, index, name);
    if (index < 0 ||
        !tl_require(ctx, *size <= limit, "its entry %s is over the limit of %zu MiB", name, limit >> 20))
        return NULL;

    char *bytes = tl_calloc(*size + 1, 1);
    tl_archive_read(ctx, &file->archive, index, bytes, *size);
    return bytes;
}

static const char *top_folder(tl_ctx *ctx, const tl_archive *archive)
{
    for (int64_t i = 0; tl_archive_name(archive, i); i++) {
        const char *name = tl_archive_name(archive, i), *slash = strchr(name, '/');
        if (slash && tl_equal(slash, "/data.pkl"))
            return tl_format(ctx, "%.*s", (int)(slash - name), name);
    }
    tl_fail(ctx, "this zip archive was not written by torch.save; give an Anemoi or tlkit checkpoint");
    return NULL;
}

tl_torch_file *tl_torch_open(tl_ctx *ctx, const char *path)
{
    tl_torch_file *file = TL_NEW(ctx, tl_torch_file, 1);
    file->archive = tl_archive_open(ctx, path, MAX_COMPRESSION);
    if (!tl_ok(ctx))
        return NULL;

    file->folder = top_folder(ctx, &file->archive);
    if (!file->folder)
        return NULL;

    size_t size;
    const char *order = tl_own(ctx, read_named(ctx, file, "byteorder", 1 << 20, &size), free);
    tl_check(ctx, !order || tl_equal(order, "little"),
             "it was saved on a big-endian machine; save it again on another");

    char *pickle = read_named(ctx, file, "data.pkl", 1 << 30, &size);
    file->root = tl_pickle_read(ctx, pickle ? pickle : "", size);
    free(pickle);
    return tl_ok(ctx) ? file : NULL;
}

const tl_opened *tl_torch_opened(const tl_torch_file *file)
{
    return file ? file->archive.opened : NULL;
}

const tl_py *tl_torch_root(const tl_torch_file *file)
{
    return file ? file->root : NULL;
}

json_t *tl_torch_metadata(tl_ctx *ctx, tl_torch_file *file)
{
    static const char *const names[] = {"anemoi-metadata/anemoi.json", "anemoi-metadata/ai-models.json"};
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        size_t size;
        char *text = tl_own(ctx, read_named(ctx, file, names[i], 64 << 20, &size), free);
        if (text)
            return tl_json_parse(ctx, text, size, names[i]);
    }
    return NULL;
}

tl_bytes tl_torch_entry(tl_ctx *ctx, tl_torch_file *file, const char *name)
{
    size_t size;
    const char *data = tl_own(ctx, read_named(ctx, file, name, 1 << 30, &size), free);
    return data && tl_ok(ctx) ? (tl_bytes){data, size} : (tl_bytes){0};
}

static void fetch(tl_ctx *ctx, const tl_stored_tensor *stored, void *storage)
{
    tl_archive_read(ctx, stored->file, (int64_t)stored->where, storage, stored->storage_bytes);
}

static tl_dtype storage_type(const tl_py *class)
{
    static const char *const names[] = {[TL_U8] = "BoolStorage ByteStorage",
                                        [TL_I32] = "IntStorage",
                                        [TL_I64] = "LongStorage",
                                        [TL_F16] = "HalfStorage",
                                        [TL_BF16] = "BFloat16Storage",
                                        [TL_F32] = "FloatStorage",
                                        [TL_F64] = "DoubleStorage"};
    if (!class || class->kind != TL_PY_GLOBAL)
        return TL_NO_NUMBER;
    for (tl_dtype type = TL_U8; type < TL_COUNT(names); type++)
        if (tl_among(class->text, names[type]))
            return type;
    return TL_NO_NUMBER;
}

const tl_stored_tensor *tl_torch_tensor(tl_ctx *ctx, tl_torch_file *file, const tl_py *object,
                                        const char *name)
{
    if (tl_py_call(object, "_rebuild_parameter") || tl_py_call(object, "_rebuild_parameter_with_state"))
        object = tl_py_item(object->args, 0);

    /* The arguments start with the storage, the offset, the shape and the strides. */
    const tl_py *args = tl_py_call(object, "_rebuild_tensor_v2");
    const tl_py *storage = tl_py_item(args, 0), *shape = tl_py_item(args, 2), *strides = tl_py_item(args, 3);
    bool is_plain = storage && storage->kind == TL_PY_PERSISTENT && shape && shape->kind == TL_PY_LIST &&
                    shape->count <= TL_STORED_RANK;
    if (!tl_require(ctx, is_plain, "%s is missing or is not a plain tensor", name))
        return NULL;

    /* The id is ("storage", class, key, device, length). The device does not matter. */
    const char *entry = tl_format(ctx, "data/%s", tl_py_text(tl_py_item(storage->args, 2), ""));
    int64_t index = find_entry(ctx, file, entry);
    tl_stored_tensor *stored = TL_NEW(ctx, tl_stored_tensor, 1);
    *stored = (tl_stored_tensor){.name = name,
                                 .type = storage_type(tl_py_item(storage->args, 1)),
                                 .rank = (int)shape->count,
                                 .offset = tl_py_int(tl_py_item(args, 1), -1),
                                 .fetch = fetch,
                                 .file = &file->archive,
                                 .where = (uint64_t)index,
                                 .storage_bytes = tl_archive_size(ctx, &file->archive, index, entry)};
    for (size_t d = 0; d < shape->count; d++) {
        stored->shape[d] = tl_py_int(tl_py_item(shape, d), -1);
        stored->strides[d] = tl_py_int(tl_py_item(strides, d), -1);
    }

    tl_stored_check(ctx, stored);
    return tl_ok(ctx) ? stored : NULL;
}
