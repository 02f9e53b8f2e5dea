/* `dump FILE.nc VARIABLE...` writes the variables to standard output as float32. A node's Python may have no
 * netCDF, and may be unable to load the bundle's. */
#include <netcdf.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status, const char *what)
{
    if (status == NC_NOERR)
        return;
    fprintf(stderr, "dump: %s: %s\n", what, nc_strerror(status));
    exit(1);
}

static void dump(int file, const char *name)
{
    int variable, rank, dimensions[NC_MAX_VAR_DIMS];
    check(nc_inq_varid(file, name, &variable), name);
    check(nc_inq_var(file, variable, NULL, NULL, &rank, dimensions, NULL), name);
    size_t count = 1;
    for (int d = 0; d < rank; d++) {
        size_t length;
        check(nc_inq_dimlen(file, dimensions[d], &length), name);
        count *= length;
    }

    float *values = calloc(count, sizeof *values);
    check(values ? nc_get_var_float(file, variable, values) : NC_ENOMEM, name);
    check(fwrite(values, sizeof *values, count, stdout) == count ? NC_NOERR : NC_EIO, name);
    free(values);
}

int main(int argc, char **argv)
{
    int file;
    check(argc > 2 ? nc_open(argv[1], NC_NOWRITE, &file) : NC_EINVAL, "opening the file");
    for (int i = 2; i < argc; i++)
        dump(file, argv[i]);
    return nc_close(file) != NC_NOERR;
}
