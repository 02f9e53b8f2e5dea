/* The stack machine that reads a pickle, for the binary protocols 2 to 5. */
#include "formats/pickle.h"

#include "formats/pickle_opcodes.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OBJECTS = 1 << 24, BLOCK = 1024 };

typedef struct block {
    struct block *previous;
    size_t count;
    tl_py objects[BLOCK];
} block;

typedef struct {
    tl_ctx *ctx;
    const unsigned char *at, *end;
    block **heap;
    size_t n_quarters; /* counts an object as four, and each further reference to it as one */
    tl_py **stack, **memo;
    size_t *marks; /* the depths of the stack at which open groups of objects start */
    size_t depth, stack_room, n_memo, memo_room, n_marks, mark_room;
    tl_py *nothing; /* is returned in place of an object after an error */
} machine;

static void free_heap(void *heap)
{
    block *b = *(block **)heap;
    while (b) {
        block *previous = b->previous;
        for (size_t i = 0; i < b->count; i++)
            free((void *)b->objects[i].items);
        free(b);
        b = previous;
    }
}

static bool expect(machine *m, bool condition)
{
    return tl_require(m->ctx, condition, "its pickle is damaged; copy the file again");
}

static void push(machine *m, tl_py *object)
{
    m->n_quarters++;
    tl_check(m->ctx, m->n_quarters <= 4 * (size_t)MAX_OBJECTS, "its pickle has over %d million objects",
             MAX_OBJECTS / 1000000);
    m->stack = (tl_py **)tl_grow((void *)m->stack, &m->stack_room, m->depth + 1, sizeof(tl_py *));
    m->stack[m->depth++] = object;
}

static tl_py *push_new(machine *m, tl_py value)
{
    if (!*m->heap || (*m->heap)->count == BLOCK) {
        block *next = tl_calloc(1, sizeof *next);
        next->previous = *m->heap;
        *m->heap = next;
    }

    m->n_quarters += 3;
    tl_py *object = &(*m->heap)->objects[(*m->heap)->count++];
    *object = value;
    push(m, object);
    return object;
}

static size_t above_mark(const machine *m)
{
    return m->depth - (m->n_marks > 0 ? m->marks[m->n_marks - 1] : 0);
}

static tl_py *top(machine *m)
{
    return expect(m, above_mark(m) > 0) ? m->stack[m->depth - 1] : m->nothing;
}

static tl_py *pop(machine *m)
{
    return expect(m, above_mark(m) > 0) ? m->stack[--m->depth] : m->nothing;
}

/* Removes the latest mark, and returns the number of objects above it. */
static size_t unmark(machine *m)
{
    size_t count = above_mark(m);
    if (expect(m, m->n_marks > 0))
        m->n_marks--;
    return count;
}

/* Moves the objects of the stack from `first` on into the container. */
static void move_into(machine *m, tl_py *into, size_t first, size_t count)
{
    into->items = (tl_py **)tl_grow((void *)into->items, &into->room, into->count + count, sizeof(tl_py *));
    for (size_t i = 0; i < count; i++)
        into->items[into->count++] = m->stack[first + i];
    m->depth = first;
}

/* Replaces the top `count` objects by a list of them. */
static void make_tuple(machine *m, size_t count)
{
    if (!expect(m, above_mark(m) >= count))
        return;

    size_t first = m->depth - count;
    tl_py *tuple = push_new(m, (tl_py){.kind = TL_PY_LIST});
    move_into(m, tuple, first, count);
    push(m, tuple);
}

/* Moves the top `count` objects into the one below them. That is of the given kind, a list or a dictionary,
 * or it is the result of a call, such as an OrderedDict, which takes items of one kind. */
static void add_items(machine *m, size_t count, tl_py_kind kind)
{
    bool keyed = kind == TL_PY_DICT;
    if (!expect(m, above_mark(m) > count && (!keyed || count % 2 == 0)))
        return;

    size_t first = m->depth - count;
    tl_py *into = m->stack[first - 1];
    bool is_fitting_call = into->kind == TL_PY_CALL && (into->count == 0 || into->keyed == keyed);
    if (!expect(m, into->kind == kind || is_fitting_call))
        return;
    into->keyed = keyed;
    move_into(m, into, first, count);
}

static const unsigned char *take(machine *m, uint64_t size)
{
    if (!expect(m, size <= (uint64_t)(m->end - m->at)))
        return NULL;
    m->at += size;
    return m->at - size;
}

static uint64_t take_unsigned(machine *m, size_t size)
{
    uint64_t value = 0;
    const unsigned char *bytes = take(m, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

/* Reads the length that follows an opcode of a text, of bytes or of a long integer. */
static uint64_t take_length(machine *m, int opcode)
{
    if (opcode == PICKLE_LONG1 || opcode == PICKLE_SHORT_BINUNICODE || opcode == PICKLE_SHORT_BINBYTES)
        return take_unsigned(m, 1);
    if (opcode == PICKLE_LONG4 || opcode == PICKLE_BINUNICODE || opcode == PICKLE_BINBYTES)
        return take_unsigned(m, 4);
    return take_unsigned(m, 8);
}

static void push_unsigned(machine *m, size_t size)
{
    push_new(m, (tl_py){.kind = TL_PY_INT, .integer = (int64_t)take_unsigned(m, size)});
}

/* An integer of over 8 bytes, such as the state of a random generator, becomes None. */
static void push_signed(machine *m, size_t size)
{
    if (size > 8) {
        take(m, size);
        push_new(m, (tl_py){.kind = TL_PY_NONE});
        return;
    }

    uint64_t value = take_unsigned(m, size);
    bool needs_sign = size > 0 && size < 8 && value >> (8 * size - 1);
    if (needs_sign)
        value |= ~(uint64_t)0 << 8 * size;
    push_new(m, (tl_py){.kind = TL_PY_INT, .integer = (int64_t)value});
}

static void push_text(machine *m, tl_py_kind kind, uint64_t size)
{
    const unsigned char *bytes = take(m, size);
    if (!bytes)
        return;

    char *text = tl_alloc(m->ctx, size + 1, 1);
    memcpy(text, bytes, size);
    push_new(m, (tl_py){.kind = kind, .count = size, .text = text});
}

static void push_line(machine *m)
{
    const unsigned char *end = memchr(m->at, '\n', (size_t)(m->end - m->at));
    if (expect(m, end != NULL))
        push_text(m, TL_PY_TEXT, (uint64_t)(end - m->at));
    take(m, 1);
}

/* Replaces a module's name and a name within it by the global. The module does not matter. */
static void make_global(machine *m)
{
    const char *name = tl_py_text(pop(m), NULL);
    pop(m);
    if (expect(m, name != NULL))
        push_new(m, (tl_py){.kind = TL_PY_GLOBAL, .text = name});
}

static void make_call(machine *m)
{
    tl_py *args = pop(m);
    const tl_py *callable = pop(m);
    push_new(m, (tl_py){.kind = TL_PY_CALL,
                        .text = callable->kind == TL_PY_GLOBAL ? callable->text : "?",
                        .args = args});
}

/* Python numbers its memo entries in order. */
static void remember(machine *m, uint64_t index)
{
    tl_py *object = top(m);
    if (!expect(m, index <= m->n_memo && index <= MAX_OBJECTS))
        return;
    m->memo = (tl_py **)tl_grow((void *)m->memo, &m->memo_room, index + 1, sizeof(tl_py *));
    m->memo[index] = object;
    if (index == m->n_memo)
        m->n_memo++;
}

static void recall(machine *m, uint64_t index)
{
    if (expect(m, index < m->n_memo))
        push(m, m->memo[index]);
}

/* Each run_ function carries out the opcodes of one kind, and returns false for any other. */
static bool run_value(machine *m, int opcode)
{
    switch (opcode) {
    case PICKLE_NONE:
        push_new(m, (tl_py){.kind = TL_PY_NONE});
        break;
    case PICKLE_NEWTRUE:
    case PICKLE_NEWFALSE:
        push_new(m, (tl_py){.kind = TL_PY_BOOL, .integer = opcode == PICKLE_NEWTRUE});
        break;
    case PICKLE_BININT1:
        push_unsigned(m, 1);
        break;
    case PICKLE_BININT2:
        push_unsigned(m, 2);
        break;
    case PICKLE_BININT:
        push_signed(m, 4);
        break;
    case PICKLE_LONG1:
    case PICKLE_LONG4:
        push_signed(m, take_length(m, opcode));
        break;
    case PICKLE_BINFLOAT: /* big-endian; `integer` and `real` share their bits */
        push_new(m, (tl_py){.kind = TL_PY_REAL, .integer = (int64_t)be64toh(take_unsigned(m, 8))});
        break;
    case PICKLE_SHORT_BINUNICODE:
    case PICKLE_BINUNICODE:
    case PICKLE_BINUNICODE8:
        push_text(m, TL_PY_TEXT, take_length(m, opcode));
        break;
    case PICKLE_SHORT_BINBYTES:
    case PICKLE_BINBYTES:
    case PICKLE_BINBYTES8:
    case PICKLE_BYTEARRAY8:
        push_text(m, TL_PY_BYTES, take_length(m, opcode));
        break;
    default:
        return false;
    }
    return true;
}

static bool run_container(machine *m, int opcode)
{
    switch (opcode) {
    case PICKLE_EMPTY_TUPLE:
    case PICKLE_EMPTY_LIST:
    case PICKLE_EMPTY_SET:
        push_new(m, (tl_py){.kind = TL_PY_LIST});
        break;
    case PICKLE_EMPTY_DICT:
        push_new(m, (tl_py){.kind = TL_PY_DICT, .keyed = true});
        break;
    case PICKLE_TUPLE1:
    case PICKLE_TUPLE2:
    case PICKLE_TUPLE3:
        make_tuple(m, (size_t)opcode - PICKLE_TUPLE1 + 1);
        break;
    case PICKLE_TUPLE:
    case PICKLE_FROZENSET:
        make_tuple(m, unmark(m));
        break;
    case PICKLE_APPEND:
        add_items(m, 1, TL_PY_LIST);
        break;
    case PICKLE_APPENDS:
    case PICKLE_ADDITEMS:
        add_items(m, unmark(m), TL_PY_LIST);
        break;
    case PICKLE_SETITEM:
        add_items(m, 2, TL_PY_DICT);
        break;
    case PICKLE_SETITEMS:
        add_items(m, unmark(m), TL_PY_DICT);
        break;
    default:
        return false;
    }
    return true;
}

static bool run_instance(machine *m, int opcode)
{
    tl_py *popped;
    switch (opcode) {
    case PICKLE_GLOBAL:
        push_line(m);
        push_line(m);
        make_global(m);
        break;
    case PICKLE_STACK_GLOBAL:
        make_global(m);
        break;
    case PICKLE_NEWOBJ_EX:
        pop(m);
        make_call(m);
        break;
    case PICKLE_REDUCE:
    case PICKLE_NEWOBJ:
        make_call(m);
        break;
    case PICKLE_BUILD:
        popped = pop(m);
        top(m)->state = popped;
        break;
    case PICKLE_BINPERSID:
        popped = pop(m);
        push_new(m, (tl_py){.kind = TL_PY_PERSISTENT, .args = popped});
        break;
    default:
        return false;
    }
    return true;
}

static bool run_control(machine *m, int opcode)
{
    size_t count;
    switch (opcode) {
    case PICKLE_PROTO:
    case PICKLE_FRAME:
        take(m, opcode == PICKLE_PROTO ? 1 : 8);
        break;
    case PICKLE_MARK:
        if (expect(m, m->n_marks < MAX_OBJECTS)) {
            m->marks = tl_grow(m->marks, &m->mark_room, m->n_marks + 1, sizeof(size_t));
            m->marks[m->n_marks++] = m->depth;
        }
        break;
    case PICKLE_POP:
        pop(m);
        break;
    case PICKLE_POP_MARK:
        count = unmark(m);
        m->depth -= count;
        break;
    case PICKLE_BINPUT:
    case PICKLE_LONG_BINPUT:
        remember(m, take_unsigned(m, opcode == PICKLE_BINPUT ? 1 : 4));
        break;
    case PICKLE_MEMOIZE:
        remember(m, m->n_memo);
        break;
    case PICKLE_BINGET:
    case PICKLE_LONG_BINGET:
        recall(m, take_unsigned(m, opcode == PICKLE_BINGET ? 1 : 4));
        break;
    default:
        return false;
    }
    return true;
}

const tl_py *tl_pickle_read(tl_ctx *ctx, const void *bytes, size_t size)
{
    if (!tl_ok(ctx))
        return NULL;

    machine m = {.ctx = ctx,
                 .at = bytes,
                 .end = (const unsigned char *)bytes + size,
                 .nothing = TL_NEW(ctx, tl_py, 1)};
    m.heap = (block **)tl_own(ctx, (void *)TL_NEW(ctx, block *, 1), free_heap);

    for (;;) {
        int opcode = (int)take_unsigned(&m, 1);
        if (opcode == PICKLE_STOP || !tl_ok(ctx))
            break;
        bool known = run_control(&m, opcode) || run_value(&m, opcode) || run_container(&m, opcode) ||
                     run_instance(&m, opcode);
        tl_check(ctx, known, "its pickle has the unknown opcode 0x%02x; copy the file again", opcode);
    }

    const tl_py *root = top(&m);
    free((void *)m.stack);
    free((void *)m.memo);
    free(m.marks);
    return tl_ok(ctx) ? root : NULL;
}
