/* The pickle machine, for the binary protocols 2 to 5 (Python's pickletools lists the opcodes). */
#include "formats/pickle.h"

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
    size_t n_objects; /* in quarters: a further reference to an object counts as one */
    tl_py **stack, **memo;
    size_t *marks;
    size_t depth, stack_room, n_memo, memo_room, n_marks, mark_room;
    tl_py *nothing; /* stands in after an error */
} machine;

static void free_heap(void *heap)
{
    for (block *b = *(block **)heap, *previous; b; b = previous) {
        for (size_t i = 0; i < b->count; i++)
            free((void *)b->objects[i].items);
        previous = b->previous;
        free(b);
    }
}

static bool expect(machine *m, bool condition)
{
    return tl_require(m->ctx, condition, "its pickle is damaged; copy the file again");
}

static void push(machine *m, tl_py *object)
{
    tl_check(m->ctx, ++m->n_objects <= 4 * (size_t)MAX_OBJECTS, "its pickle has over %d million objects",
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
    m->n_objects += 3;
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

/* Moves the top `count` objects into the one below them or, if `fresh`, into a new list. */
static void collect(machine *m, size_t count, bool keyed, bool fresh)
{
    if (!expect(m, above_mark(m) >= count + !fresh && (!keyed || count % 2 == 0)))
        return;
    size_t first = m->depth - count;
    tl_py *into = fresh ? push_new(m, (tl_py){.kind = TL_PY_LIST}) : m->stack[first - 1];
    if (!expect(m, into->kind == (keyed ? TL_PY_DICT : TL_PY_LIST) ||
                       (into->kind == TL_PY_CALL && (into->count == 0 || into->keyed == keyed))))
        return;
    into->keyed = keyed;
    into->items = (tl_py **)tl_grow((void *)into->items, &into->room, into->count + count, sizeof(tl_py *));
    for (size_t i = 0; i < count; i++)
        into->items[into->count++] = m->stack[first + i];
    m->depth = first;
    if (fresh)
        push(m, into);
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

static void push_integer(machine *m, size_t size, bool is_signed)
{
    if (size > 8) { /* such as the state of a random generator */
        take(m, size);
        push_new(m, (tl_py){.kind = TL_PY_NONE});
        return;
    }
    uint64_t value = take_unsigned(m, size);
    if (is_signed && size > 0 && size < 8 && value >> (8 * size - 1))
        value |= ~(uint64_t)0 << 8 * size;
    push_new(m, (tl_py){.kind = TL_PY_INT, .integer = (int64_t)value});
}

static void push_text(machine *m, tl_py_kind kind, uint64_t size)
{
    const unsigned char *bytes = take(m, size);
    if (bytes)
        push_new(
            m,
            (tl_py){.kind = kind, .count = size, .text = memcpy(tl_alloc(m->ctx, size + 1, 1), bytes, size)});
}

static void push_line(machine *m)
{
    const unsigned char *end = memchr(m->at, '\n', (size_t)(m->end - m->at));
    if (expect(m, end != NULL))
        push_text(m, TL_PY_TEXT, (uint64_t)(end - m->at));
    take(m, 1);
}

static void make_global(machine *m)
{
    const char *name = tl_py_text(pop(m), NULL);
    pop(m);
    if (expect(m, name != NULL))
        push_new(m, (tl_py){.kind = TL_PY_GLOBAL, .text = name});
}

static void make_call(machine *m)
{
    tl_py *args = pop(m), *callable = pop(m);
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
    m->n_memo += index == m->n_memo;
}

static void recall(machine *m, uint64_t index)
{
    if (expect(m, index < m->n_memo))
        push(m, m->memo[index]);
}

static bool run_value(machine *m, int opcode)
{
    switch (opcode) {
    case 'N':
        push_new(m, (tl_py){.kind = TL_PY_NONE});
        break;
    case 0x88: /* NEWTRUE */
    case 0x89:
        push_new(m, (tl_py){.kind = TL_PY_BOOL, .integer = opcode == 0x88});
        break;
    case 'K':
        push_integer(m, 1, false);
        break;
    case 'M':
        push_integer(m, 2, false);
        break;
    case 'J':
        push_integer(m, 4, true);
        break;
    case 0x8a: /* LONG1 */
    case 0x8b:
        push_integer(m, take_unsigned(m, opcode == 0x8a ? 1 : 4), true);
        break;
    case 'G': /* big-endian; `integer` and `real` share their bits */
        push_new(m, (tl_py){.kind = TL_PY_REAL, .integer = (int64_t)be64toh(take_unsigned(m, 8))});
        break;
    case 0x8c: /* SHORT_BINUNICODE */
    case 'X':
    case 0x8d:
        push_text(m, TL_PY_TEXT, take_unsigned(m, opcode == 'X' ? 4 : opcode == 0x8c ? 1 : 8));
        break;
    case 'C': /* SHORT_BINBYTES */
    case 'B':
    case 0x8e:
    case 0x96:
        push_text(m, TL_PY_BYTES, take_unsigned(m, opcode == 'C' ? 1 : opcode == 'B' ? 4 : 8));
        break;
    default:
        return false;
    }
    return true;
}

static bool run_container(machine *m, int opcode)
{
    switch (opcode) {
    case ')':
    case ']':
    case 0x8f: /* EMPTY_SET */
        push_new(m, (tl_py){.kind = TL_PY_LIST});
        break;
    case '}':
        push_new(m, (tl_py){.kind = TL_PY_DICT, .keyed = true});
        break;
    case 0x85: /* TUPLE1 to TUPLE3 */
    case 0x86:
    case 0x87:
        collect(m, (size_t)opcode - 0x84, false, true);
        break;
    case 't':
    case 0x91: /* FROZENSET */
        collect(m, unmark(m), false, true);
        break;
    case 'a':
        collect(m, 1, false, false);
        break;
    case 'e':
    case 0x90: /* ADDITEMS */
        collect(m, unmark(m), false, false);
        break;
    case 's':
        collect(m, 2, true, false);
        break;
    case 'u':
        collect(m, unmark(m), true, false);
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
    case 'c':
        push_line(m);
        push_line(m);
        make_global(m);
        break;
    case 0x93: /* STACK_GLOBAL */
        make_global(m);
        break;
    case 0x92: /* NEWOBJ_EX */
        pop(m);
        make_call(m);
        break;
    case 'R':
    case 0x81: /* NEWOBJ */
        make_call(m);
        break;
    case 'b':
        popped = pop(m);
        top(m)->state = popped;
        break;
    case 'Q':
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
    case 0x80: /* PROTO */
    case 0x95: /* FRAME */
        take(m, opcode == 0x80 ? 1 : 8);
        break;
    case '(':
        if (expect(m, m->n_marks < MAX_OBJECTS)) {
            m->marks = tl_grow(m->marks, &m->mark_room, m->n_marks + 1, sizeof(size_t));
            m->marks[m->n_marks++] = m->depth;
        }
        break;
    case '0':
        pop(m);
        break;
    case '1': /* POP_MARK */
        count = unmark(m);
        m->depth -= count;
        break;
    case 'q':
    case 'r':
        remember(m, take_unsigned(m, opcode == 'q' ? 1 : 4));
        break;
    case 0x94: /* MEMOIZE */
        remember(m, m->n_memo);
        break;
    case 'h':
    case 'j':
        recall(m, take_unsigned(m, opcode == 'h' ? 1 : 4));
        break;
    default:
        return false;
    }
    return true;
}

const tl_py *tl_unpickle(tl_ctx *ctx, const void *bytes, size_t size)
{
    if (!tl_ok(ctx))
        return NULL;
    machine m = {.ctx = ctx,
                 .at = bytes,
                 .end = (const unsigned char *)bytes + size,
                 .nothing = TL_NEW(ctx, tl_py, 1)};
    m.heap = (block **)tl_own(ctx, (void *)TL_NEW(ctx, block *, 1), free_heap);
    for (int opcode; (opcode = (int)take_unsigned(&m, 1)) != '.' && tl_ok(ctx);)
        if (!run_control(&m, opcode) && !run_value(&m, opcode) && !run_container(&m, opcode) &&
            !run_instance(&m, opcode))
            tl_fail(ctx, "its pickle has the unknown opcode 0x%02x; copy the file again", opcode);
    const tl_py *root = top(&m);
    free((void *)m.stack);
    free((void *)m.memo);
    free(m.marks);
    return tl_ok(ctx) ? root : NULL;
}
