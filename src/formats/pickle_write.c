/* Objects as a pickle of protocol 3, with their storages beside it. Declared in torch_write.h. */
#include "base/text.h"
#include "formats/pickle_opcodes.h"
#include "formats/torch_write.h"

#include <stdlib.h>

typedef struct {
    tl_ctx *ctx;
    tl_torch_writer *archive;
    FILE *out;
    uint32_t memos, storages;
} pickler;

static void put_little_endian(const pickler *p, uint64_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        fputc((int)(value >> 8 * i & 255), p->out);
}

static void put_number(const pickler *p, int opcode, uint64_t value, int bytes)
{
    fputc(opcode, p->out);
    put_little_endian(p, value, bytes);
}

static void put_counted(const pickler *p, int opcode, const void *bytes, size_t size)
{
    put_number(p, opcode, size, 4);
    fwrite(bytes, 1, size, p->out);
}

static void put_text(const pickler *p, const char *text)
{
    put_counted(p, PICKLE_BINUNICODE, text, strlen(text));
}

static void put_integer(const pickler *p, int64_t value)
{
    if (value >= INT32_MIN && value <= INT32_MAX) {
        put_number(p, PICKLE_BININT, (uint64_t)value, 4);
        return;
    }
    put_number(p, PICKLE_LONG1, sizeof value, 1);
    put_little_endian(p, (uint64_t)value, sizeof value);
}

static void put_scalar(const pickler *p, const json_t *value)
{
    if (json_is_string(value)) {
        put_text(p, json_string_value(value));
    } else if (json_is_integer(value)) {
        put_integer(p, json_integer_value(value));
    } else if (json_is_real(value)) {
        uint64_t bits;
        memcpy(&bits, &(double){json_real_value(value)}, sizeof bits);
        put_number(p, PICKLE_BINFLOAT, __builtin_bswap64(bits), sizeof bits);
    } else if (json_is_boolean(value)) {
        fputc(json_is_true(value) ? PICKLE_NEWTRUE : PICKLE_NEWFALSE, p->out);
    } else {
        fputc(PICKLE_NONE, p->out);
    }
}

static void put_name(const pickler *p, const char *path)
{
    const char *name = tl_last_part(path);
    fprintf(p->out, "%c%.*s\n%s\n", PICKLE_GLOBAL, (int)(name - path) - 1, path, name);
}

/* Adds the storage to the archive, and pickles its persistent id: ("storage", class, key, device, length). */
static void put_storage(pickler *p, const tl_object *storage)
{
    static const char *const classes[] = {[TL_U8] = "torch.BoolStorage",
                                          [TL_I32] = "torch.IntStorage",
                                          [TL_I64] = "torch.LongStorage",
                                          [TL_F32] = "torch.FloatStorage"};
    const char *key = tl_format(p->ctx, "%u", p->storages);
    p->storages++;
    tl_torch_writer_add(p->ctx, p->archive, tl_format(p->ctx, TL_TORCH_FOLDER "/data/%s", key),
                        storage->content);

    fputc(PICKLE_MARK, p->out);
    put_text(p, "storage");
    put_name(p, classes[storage->type]);
    put_text(p, key);
    put_text(p, "cpu");
    put_integer(p, (int64_t)(storage->content.size / tl_dtype_size(storage->type)));
    fputc(PICKLE_TUPLE, p->out);
    fputc(PICKLE_BINPERSID, p->out);
}

static void put(pickler *p, tl_object *object);

/* Writes the items as a group, and then the opcode that takes them. */
static void put_items(pickler *p, const tl_object *object, int opcode)
{
    fputc(PICKLE_MARK, p->out);
    for (size_t i = 0; i < object->count; i++)
        put(p, object->items[i]);
    fputc(opcode, p->out);
}

/* Writes what creates the object. The items of a list or dictionary and any state follow later, since they
 * may refer back to it. */
static void put_start(pickler *p, const tl_object *object)
{
    if (object->path)
        put_name(p, object->path);

    switch (object->kind) {
    case TL_TUPLE:
        put_items(p, object, PICKLE_TUPLE);
        break;
    case TL_CALL:
    case TL_INSTANCE:
        put_items(p, object, PICKLE_TUPLE);
        fputc(object->kind == TL_CALL ? PICKLE_REDUCE : PICKLE_NEWOBJ, p->out);
        break;
    case TL_ARRAY:
        fputc(PICKLE_EMPTY_LIST, p->out);
        break;
    case TL_DICT:
        fputc(PICKLE_EMPTY_DICT, p->out);
        break;
    case TL_RAW:
        put_counted(p, PICKLE_BINBYTES, object->content.payload, object->content.size);
        break;
    case TL_STORAGE:
        put_storage(p, object);
        break;
    default:
        break;
    }
}

static void put(pickler *p, tl_object *object)
{
    if (object->kind == TL_SCALAR) {
        put_scalar(p, object->scalar);
        return;
    }
    if (object->memo) {
        put_number(p, PICKLE_LONG_BINGET, object->memo - 1, 4);
        return;
    }

    put_start(p, object);
    put_number(p, PICKLE_LONG_BINPUT, p->memos, 4);
    p->memos++;
    object->memo = p->memos;

    if ((object->kind == TL_ARRAY || object->kind == TL_DICT) && object->count > 0)
        put_items(p, object, object->kind == TL_ARRAY ? PICKLE_APPENDS : PICKLE_SETITEMS);
    if (object->state) {
        put(p, object->state);
        fputc(PICKLE_BUILD, p->out);
    }
}

static tl_content text_content(const char *text)
{
    return (tl_content){.size = strlen(text), .payload = text};
}

void tl_torch_save(tl_ctx *ctx, tl_torch_writer *archive, tl_object *root)
{
    if (!tl_ok(ctx))
        return;

    char *bytes = NULL;
    size_t size;
    pickler p = {.ctx = ctx, .archive = archive, .out = open_memstream(&bytes, &size)};
    if (!p.out)
        abort(); /* out of memory */

    put_number(&p, PICKLE_PROTO, 3, 1);
    put(&p, root);
    fputc(PICKLE_STOP, p.out);
    if (fclose(p.out) != 0)
        abort();

    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/data.pkl",
                        (tl_content){.size = size, .payload = tl_own(ctx, bytes, free)});
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/byteorder", text_content("little"));
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/version", text_content("3\n"));
}
