/* `compress BYTES` turns so many bytes of float32 on standard input into a chunk of an Anemoi dataset on
 * standard output. A node's Python may have no Blosc, and may be unable to load the bundle's. */
#include <blosc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    size_t bytes = argc == 2 ? strtoul(argv[1], NULL, 10) : 0, room = bytes + BLOSC_MAX_OVERHEAD;
    char *values = malloc(bytes), *chunk = malloc(room);
    if (bytes == 0 || !values || !chunk || fread(values, 1, bytes, stdin) != bytes) {
        fprintf(stderr, "compress: cannot read %zu bytes\n", bytes);
        return 1;
    }

    int size = blosc_compress_ctx(5, BLOSC_SHUFFLE, sizeof(float), bytes, values, chunk, room, "lz4", 0, 1);
    if (size <= 0 || fwrite(chunk, 1, (size_t)size, stdout) != (size_t)size || fflush(stdout) != 0) {
        perror("compress: cannot write the chunk");
        return 1;
    }
    return 0;
}
