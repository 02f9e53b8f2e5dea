/* Objects as a pickle of protocol 3, with their storages beside it. Declared in torch_write.h. */
#include "base/text.h"
#include "formats/torch_write.h"

#include <stdlib.h>

typedef struct {
    tl_ctx *ctx;
    tl_torch_writer *archive;
    FILE *out;
    uint32_t memos, storages;
} pickler;

static void put_number(const pickler *p, int opcode, uint64_t value, int bytes)
{
    fputc(opcode, p->out);
    for (int i = 0; i < bytes; i++)
        fputc((int)(value >> 8 * i & 255), p->out);
}

static void put_counted(const pickler *p, int opcode, const void *bytes, size_t size)
{
    put_number(p, opcode, size, 4);
    fwrite(bytes, 1, size, p->out);
}

static void put_text(const pickler *p, const char *text)
{
    put_counted(p, 'X', text, strlen(text));
}

static void put_integer(const pickler *p, int64_t value)
{
    if (value >= INT32_MIN && value <= INT32_MAX) {
        put_number(p, 'J', (uint64_t)value, 4);
        return;
    }
    fputc(0x8a, p->out); /* LONG1, then its length */
    put_number(p, sizeof value, (uint64_t)value, sizeof value);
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
        put_number(p, 'G', __builtin_bswap64(bits), sizeof bits);
    } else {
        fputc(json_is_true(value) ? 0x88 : json_is_false(value) ? 0x89 : 'N', p->out);
    }
}

static void put_name(const pickler *p, const char *path)
{
    const char *name = tl_last_part(path);
    fprintf(p->out, "c%.*s\n%s\n", (int)(name - path) - 1, path, name);
}

/* The persistent id ("storage", class, key, device, length). */
static void put_storage(pickler *p, const tl_object *storage)
{
    static const char *const classes[] = {[TL_U8] = "torch.BoolStorage",
                                          [TL_I32] = "torch.IntStorage",
                                          [TL_I64] = "torch.LongStorage",
                                          [TL_F32] = "torch.FloatStorage"};
    const char *key = tl_format(p->ctx, "%u", p->storages++);
    tl_torch_writer_add(p->ctx, p->archive, tl_format(p->ctx, TL_TORCH_FOLDER "/data/%s", key),
                        storage->content);
    fputc('(', p->out);
    put_text(p, "storage");
    put_name(p, classes[storage->type]);
    put_text(p, key);
    put_text(p, "cpu");
    put_integer(p, (int64_t)(storage->content.size / tl_dtype_size(storage->type)));
    fputs("tQ", p->out);
}

static void put(pickler *p, tl_object *object);

/* The opcode takes the items. */
static void put_items(pickler *p, const tl_object *object, int opcode)
{
    fputc('(', p->out);
    for (size_t i = 0; i < object->count; i++)
        put(p, object->items[i]);
    fputc(opcode, p->out);
}

/* What makes the object, before anything that may refer back to it. */
static void put_start(pickler *p, const tl_object *object)
{
    if (object->path)
        put_name(p, object->path);
    if (object->kind == TL_TUPLE || object->kind == TL_CALL || object->kind == TL_INSTANCE)
        put_items(p, object, 't');
    if (object->kind == TL_CALL || object->kind == TL_INSTANCE)
        fputc(object->kind == TL_CALL ? 'R' : 0x81, p->out);
    else if (object->kind == TL_ARRAY || object->kind == TL_DICT)
        fputc(object->kind == TL_ARRAY ? ']' : '}', p->out);
    else if (object->kind == TL_RAW)
        put_counted(p, 'B', object->content.payload, object->content.size);
    else if (object->kind == TL_STORAGE)
        put_storage(p, object);
}

static void put(pickler *p, tl_object *object)
{
    if (object->kind == TL_SCALAR) {
        put_scalar(p, object->scalar);
        return;
    }
    if (object->memo) {
        put_number(p, 'j', object->memo - 1, 4);
        return;
    }
    put_start(p, object);
    put_number(p, 'r', p->memos, 4);
    object->memo = ++p->memos;
    if ((object->kind == TL_ARRAY || object->kind == TL_DICT) && object->count > 0)
        put_items(p, object, object->kind == TL_ARRAY ? 'e' : 'u');
    if (object->state) {
        put(p, object->state);
        fputc('b', p->out);
    }
}

void tl_torch_save(tl_ctx *ctx, tl_torch_writer *archive, tl_object *root)
{
    if (!tl_ok(ctx))
        return;
    char *bytes = NULL;
    size_t size;
    pickler p = {ctx, archive, .out = open_memstream(&bytes, &size)};
    if (!p.out)
        abort(); /* out of memory */
    put_number(&p, 0x80, 3, 1);
    put(&p, root);
    fputc('.', p.out);
    if (fclose(p.out) != 0)
        abort();
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/data.pkl",
                        (tl_content){size, NULL, tl_own(ctx, bytes, free)});
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/byteorder", (tl_content){6, NULL, "little"});
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/version", (tl_content){2, NULL, "3\n"});
}
