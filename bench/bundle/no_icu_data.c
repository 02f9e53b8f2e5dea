/* Stands in for ICU's 32 MB of locales and encodings, with a table of no entries. libxml2 and SQLite link
 * ICU, and tlkit asks neither of them for anything that needs those data. pack.py defines SYMBOL as ICU's
 * name for them. */
#include <stdint.h>

typedef struct {
    uint16_t header_bytes;
    uint8_t magic[2];
    uint16_t info_bytes, reserved_word;
    uint8_t is_big_endian, charset_family, character_bytes, reserved_byte;
    uint8_t format[4], format_version[4], data_version[4];
    uint8_t padding[8];
    uint32_t count, reserved;
} table;

_Alignas(16) const table SYMBOL = {.header_bytes = 32,
                                   .magic = {0xda, 0x27},
                                   .info_bytes = 20,
                                   .character_bytes = 2,
                                   .format = {'T', 'o', 'C', 'P'},
                                   .format_version = {1}};
