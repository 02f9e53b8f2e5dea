/* flash.h: libtorch's flash attention, which has no kernel for CPUs, from ordinary operators at the shim's
 * boundary. The unit tests and the stand-in GPU share it.
 *
 * It follows what libtorch's CUDA version does without cumulative lengths:
 * - Tensors are bfloat16 [batch, node, head, channel], with up to 256 channels in multiples of 8.
 * - Query i of Q sees the keys j of K with i + K - Q - left <= j <= i + K - Q + right. A side that is missing
 *   or negative has no limit.
 * - Forward also returns the logarithm of each query's sum of weights, as float32 [batch, head, query].
 *   Backward trusts that and the result.
 * - The gradient of the queries differs from call to call, unless ts_deterministic is on. */
#pragma once
#include "shim.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef bool operator_call(const char *name, const ts_arg *args, size_t n_args, ts_tensor **results,
                           size_t n_results);

typedef struct {
    operator_call *call;
    ts_tensor *temporaries[96];
    size_t count;
} flash_scope;

static void flash_insist(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "flash attention: %s\n", problem);
        abort();
    }
}

/* Returns the result as an argument. */
static ts_arg flash_apply(flash_scope *s, const char *name, const ts_arg *args, size_t n_args)
{
    flash_insist(s->count < sizeof s->temporaries / sizeof s->temporaries[0], "too many temporaries");
    bool done = s->call(name, args, n_args, &s->temporaries[s->count], 1);
    flash_insist(done, ts_error());
    return (ts_arg){TS_TENSOR, .as.tensor = s->temporaries[s->count++]};
}
#define FLASH_OP(name, ...)                                                                                  \
    flash_apply(s, name, (ts_arg[]){__VA_ARGS__}, sizeof((ts_arg[]){__VA_ARGS__}) / sizeof(ts_arg))
#define FLASH_INT(value) ((ts_arg){TS_INT, .as.integer = (value)})
#define FLASH_REAL(value) ((ts_arg){TS_REAL, .as.real = (value)})

static ts_info flash_info(ts_arg tensor)
{
    ts_info info = {0};
    flash_insist(tensor.kind == TS_TENSOR && ts_describe(tensor.as.tensor, &info), "a tensor is missing");
    return info;
}

/* As float32 [batch, head, node, channel]. `like` has the shape that it must have. */
static ts_arg flash_operand(flash_scope *s, ts_arg x, ts_arg like)
{
    ts_info info = flash_info(x), other = flash_info(like);
    flash_insist(info.dtype == TS_BFLOAT16 && info.rank == 4, "an operand is not bfloat16 of rank 4");
    flash_insist(info.shape[3] % 8 == 0 && info.shape[3] <= 256, "it has no kernel for such a head");
    flash_insist(memcmp(info.shape, other.shape, 4 * sizeof *info.shape) == 0, "shapes differ");
    return FLASH_OP("transpose.int", FLASH_OP("to.dtype", x, FLASH_INT(TS_FLOAT32)), FLASH_INT(1),
                    FLASH_INT(2));
}

static ts_arg flash_turned(flash_scope *s, ts_arg x)
{
    return FLASH_OP("transpose.int", x, FLASH_INT(2), FLASH_INT(3));
}

/* The tensor cores read bfloat16. */
static ts_arg flash_rounded(flash_scope *s, ts_arg x)
{
    return FLASH_OP("to.dtype", FLASH_OP("to.dtype", x, FLASH_INT(TS_BFLOAT16)), FLASH_INT(TS_FLOAT32));
}

/* The reverse of flash_operand, as a new reference. */
static ts_tensor *flash_result(flash_scope *s, ts_arg x)
{
    ts_arg by_node = FLASH_OP("transpose.int", x, FLASH_INT(1), FLASH_INT(2));
    FLASH_OP("contiguous", FLASH_OP("to.dtype", by_node, FLASH_INT(TS_BFLOAT16)));
    return s->temporaries[--s->count];
}

/* `options` are the scale and the two sides of the window. */
static double flash_scale(ts_arg q, const ts_arg *options)
{
    return options[0].kind == TS_REAL ? options[0].as.real : 1 / sqrt((double)flash_info(q).shape[3]);
}

/* Minus infinity outside the window. */
static ts_arg flash_logits(flash_scope *s, ts_arg q, ts_arg k, const ts_arg *options)
{
    int64_t shift = flash_info(k).shape[2] - flash_info(q).shape[2];
    ts_arg logits = FLASH_OP("mul.Scalar", FLASH_OP("matmul", q, flash_turned(s, k)),
                             FLASH_REAL(flash_scale(q, options))),
           band = FLASH_OP("ones_like", logits);
    if (options[1].kind == TS_INT && (int)options[1].as.integer >= 0)
        band = FLASH_OP("triu", band, FLASH_INT(shift - (int)options[1].as.integer));
    if (options[2].kind == TS_INT && (int)options[2].as.integer >= 0)
        band = FLASH_OP("tril", band, FLASH_INT(shift + (int)options[2].as.integer));
    return FLASH_OP("add.Tensor", logits, FLASH_OP("log", band));
}

static ts_arg flash_weights(flash_scope *s, ts_arg logits, ts_arg log_sums)
{
    return FLASH_OP("exp", FLASH_OP("sub.Tensor", logits, FLASH_OP("unsqueeze", log_sums, FLASH_INT(3))));
}

static void flash_forward(flash_scope *s, const ts_arg *args, ts_tensor **results)
{
    flash_insist(args[3].kind == TS_NONE && args[4].kind == TS_NONE,
                 "any cumulative length selects packed sequences");
    flash_insist(args[7].as.real == 0 && !args[8].as.integer, "dropout and causal masks are not emulated");
    ts_arg q = flash_operand(s, args[0], args[0]), k = flash_operand(s, args[1], args[2]),
           v = flash_operand(s, args[2], args[1]), logits = flash_logits(s, q, k, args + 10),
           log_sums = FLASH_OP("logsumexp", logits, {TS_INTS, 1, {.integers = (int64_t[]){3}}});
    results[0] = flash_result(s, FLASH_OP("matmul", flash_rounded(s, flash_weights(s, logits, log_sums)), v));
    FLASH_OP("contiguous", log_sums);
    results[1] = s->temporaries[--s->count];
}

/* What sums by atomics do to a result, much magnified, so that it shows in bfloat16. */
static double flash_jitter(void)
{
    static unsigned calls;
    bool ordered = ts_deterministic(true);
    ts_deterministic(ordered);
    return ordered ? 1 : 1 + 1e-6 * (1 + ((unsigned)getpid() + 37 * calls++) % 997);
}

static void flash_backward(flash_scope *s, const ts_arg *args, ts_tensor **results)
{
    flash_insist(args[6].kind == TS_UNDEFINED && args[7].kind == TS_UNDEFINED,
                 "any cumulative length selects packed sequences");
    flash_insist(args[10].as.real == 0 && !args[11].as.integer, "dropout and causal masks are not emulated");
    ts_info sums = flash_info(args[5]), queries = flash_info(args[1]);
    flash_insist(sums.dtype == TS_FLOAT32 && sums.contiguous && sums.rank == 3 &&
                     sums.shape[1] == queries.shape[2] && sums.shape[2] == queries.shape[1],
                 "logsumexp is not contiguous float32 [batch, head, query]");
    ts_arg g = flash_operand(s, args[0], args[1]), q = flash_operand(s, args[1], args[1]),
           k = flash_operand(s, args[2], args[3]), v = flash_operand(s, args[3], args[2]),
           out = flash_operand(s, args[4], args[1]),
           weights = flash_weights(s, flash_logits(s, q, k, args + 14), args[5]),
           expected = FLASH_OP("sum.dim_IntList", FLASH_OP("mul.Tensor", g, out),
                               {TS_INTS, 1, {.integers = (int64_t[]){3}}}, {TS_BOOL, .as.integer = 1}),
           d_weights = FLASH_OP("sub.Tensor", FLASH_OP("matmul", g, flash_turned(s, v)), expected),
           d_logits = flash_rounded(s, FLASH_OP("mul.Tensor", weights, d_weights));
    double scale = flash_scale(q, args + 14);
    ts_arg dq = FLASH_OP("matmul", d_logits, k), dk = FLASH_OP("matmul", flash_turned(s, d_logits), q);
    double jittered = scale * flash_jitter();
    results[0] = flash_result(s, FLASH_OP("mul.Scalar", dq, FLASH_REAL(jittered)));
    results[1] = flash_result(s, FLASH_OP("mul.Scalar", dk, FLASH_REAL(scale)));
    results[2] = flash_result(s, FLASH_OP("matmul", flash_turned(s, flash_rounded(s, weights)), g));
}

static bool is_flash(const char *name)
{
    return strcmp(name, "_flash_attention_forward") == 0 || strcmp(name, "_flash_attention_backward") == 0;
}

/* As ts_call, for tensors on the CPU. `call` is the shim's own. Aborts on misuse. */
static bool emulate_flash(operator_call *call, const char *name, const ts_arg *args, size_t n_args,
                          ts_tensor **results, size_t n_results)
{
    /* libtorch itself checks the arguments against its schema, and gets as far as looking for a kernel. */
    bool ran = call(name, args, n_args, results, 0);
    flash_insist(!ran && strstr(ts_error(), "with arguments from the 'CPU' backend"), ts_error());
    bool forward = strcmp(name, "_flash_attention_forward") == 0;
    flash_insist(n_args == (forward ? 13 : 17) && n_results == (forward ? 2 : 3),
                 "other arguments and results are not emulated");
    flash_scope scope = {.call = call};
    (forward ? flash_forward : flash_backward)(&scope, args, results);
    while (scope.count > 0)
        ts_free(scope.temporaries[--scope.count]);
    return true;
}
