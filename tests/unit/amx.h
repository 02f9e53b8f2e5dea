/* amx.h: carries out the AMX instructions that a processor refuses, so that the very code that is installed
 * can be tested without AMX. It follows the pseudocode of Intel's manual, and aborts where a processor would
 * fault. A processor that has AMX never comes here. */
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { AMX_TILES = 8, AMX_ROWS = 16, AMX_WORDS = 16 };

static _Thread_local struct {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration;
    uint32_t tiles[AMX_TILES][AMX_ROWS][AMX_WORDS];
} amx;

typedef struct {
    int opcode, prefix; /* the prefix is 0 for none, 1 for 66, 2 for F3 and 3 for F2 */
    int reg, rm, vvvv;
    bool in_memory;
    char *address;
    int64_t stride; /* the scaled index */
    int length;
} amx_instruction;

static void amx_require(bool condition)
{
    if (!condition)
        abort();
}

/* All have the VEX prefix of three bytes, in the map 0F38. */
static amx_instruction amx_decode(const uint8_t *code, const greg_t *registers)
{
    static const int numbered[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                   REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    amx_require(code[0] == 0xc4 && (code[1] & 31) == 2);
    int mod = code[4] >> 6, high_index = code[1] & 64 ? 0 : 8, high_base = code[1] & 32 ? 0 : 8;
    amx_instruction op = {.opcode = code[3],
                          .prefix = code[2] & 3,
                          .reg = code[4] >> 3 & 7,
                          .rm = code[4] & 7,
                          .vvvv = ~code[2] >> 3 & 15,
                          .in_memory = mod != 3,
                          .length = 5};
    if (!op.in_memory)
        return op;

    int base = op.rm;
    if (op.rm == 4) {
        int sib = code[op.length++], index = (sib >> 3 & 7) + high_index;
        op.stride = index == 4 ? 0 : registers[numbered[index]] * (1 << (sib >> 6));
        base = sib & 7;
    }

    bool without_base = mod == 0 && base == 5;
    int32_t displacement = 0;
    if (mod == 1) {
        displacement = code[op.length] - 2 * (code[op.length] & 128);
        op.length++;
    } else if (mod == 2 || without_base) {
        memcpy(&displacement, code + op.length, sizeof displacement);
        op.length += 4;
    }

    greg_t start = registers[numbered[base + high_base]];
    if (without_base)
        start = op.rm == 4 ? 0 : registers[REG_RIP] + op.length;
    start += displacement;
    memcpy((void *)&op.address, &start, sizeof op.address);
    return op;
}

/* The emulation knows only tiles of the full size. */
static void amx_check_tile(int tile)
{
    amx_require(tile < AMX_TILES && amx.configuration.palette == 1 && amx.configuration.start_row == 0 &&
                amx.configuration.rows[tile] == AMX_ROWS &&
                amx.configuration.row_bytes[tile] == 4 * AMX_WORDS);
}

/* Not instrumented, since it touches only the tiles, and would take most of a test's time. */
__attribute__((no_sanitize("address", "undefined"), target("avx512f"))) static void amx_multiply(int c, int a,
                                                                                                 int b)
{
    typedef float numbers __attribute__((vector_size(4 * AMX_WORDS), aligned(4), may_alias));
    typedef uint32_t pairs __attribute__((vector_size(4 * AMX_WORDS), aligned(4), may_alias));
    amx_check_tile(a);
    amx_check_tile(b);
    amx_require(a != b && a != c && b != c);
    for (int m = 0; m < AMX_ROWS; m++) {
        numbers *sums = (numbers *)amx.tiles[c][m];
        for (int k = 0; k < AMX_WORDS; k++) {
            pairs left = amx.tiles[a][m][k] + (pairs){0}, right = *(pairs *)amx.tiles[b][k];
            *sums += (numbers)(left << 16) * (numbers)(right << 16) +
                     (numbers)(left & 0xffff0000) * (numbers)(right & 0xffff0000);
        }
    }
}

static void amx_execute(amx_instruction op)
{
    enum { CONFIGURE = 0x490, ZERO = 0x493, STORE = 0x4b2, LOAD = 0x4b3, MULTIPLY_BF16 = 0x5c2 };
    int name = op.opcode << 4 | op.prefix;
    if (name == CONFIGURE) {
        /* Without an operand, this is the instruction that releases the tiles. */
        memset(&amx, 0, sizeof amx);
        if (op.in_memory)
            memcpy(&amx.configuration, op.address + op.stride, sizeof amx.configuration);
        return;
    }

    amx_check_tile(op.reg);
    amx_require(op.in_memory ? name == LOAD || name == STORE : name == ZERO || name == MULTIPLY_BF16);
    if (name == ZERO)
        memset(amx.tiles[op.reg], 0, sizeof amx.tiles[op.reg]);
    if (name == MULTIPLY_BF16)
        amx_multiply(op.reg, op.rm, op.vvvv);
    for (int row = 0; op.in_memory && row < AMX_ROWS; row++) {
        void *in_tile = amx.tiles[op.reg][row], *in_memory = op.address + row * op.stride;
        memcpy(name == LOAD ? in_tile : in_memory, name == LOAD ? in_memory : in_tile,
               sizeof amx.tiles[0][0]);
    }
}

static void amx_trap(int signal, siginfo_t *info, void *context)
{
    (void)signal;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    amx_instruction op = amx_decode(info->si_addr, registers);
    amx_execute(op);
    registers[REG_RIP] += op.length;
}

/* cmocka sets its own handler again before each test. */
static void emulate_amx(void)
{
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = amx_trap, .sa_flags = SA_SIGINFO}, NULL);
}
