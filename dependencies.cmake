# The target `dependencies`: the libraries and flags that the C code needs, apart from the shim.
set(TL_VERSION 0.1.0)
add_library(dependencies INTERFACE)
function(require library header)
  find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  target_include_directories(dependencies SYSTEM INTERFACE ${${library}_INCLUDE_DIR})
  target_link_libraries(dependencies INTERFACE ${${library}_LIBRARY})
endfunction()
require(blosc blosc.h)
require(bz2 bzlib.h)
require(cairo cairo/cairo.h)
require(crypto openssl/evp.h)
require(curl curl/curl.h)
require(eccodes eccodes.h)
require(hdf5 hdf5.h)
require(jansson jansson.h)
require(lz4 lz4.h)
require(lzma lzma.h)
require(netcdf netcdf.h)
require(png png.h)
require(proj proj.h)
require(udunits2 udunits2.h)
require(yaml yaml.h)
require(z zlib.h)
require(zip zip.h)
require(zstd zstd.h)
target_link_options(dependencies INTERFACE -Wl,--as-needed)
find_package(Threads REQUIRED)
target_link_libraries(dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)
target_include_directories(dependencies INTERFACE ${CMAKE_CURRENT_LIST_DIR}/src ${CMAKE_CURRENT_LIST_DIR}/include)
target_compile_definitions(dependencies INTERFACE _GNU_SOURCE TL_VERSION="${TL_VERSION}")
# Lines for backtraces. Tracking the variables of unrolled kernels too would take most of the build's time.
target_compile_options(dependencies INTERFACE $<IF:$<CONFIG:Release>,-g1,-g> -Wshadow -Wvla -Wstrict-prototypes -fno-math-errno -fno-trapping-math)
# The same objects make the commands and libtlkit.so. That exports only the public API, so calls may still be inlined.
target_compile_options(dependencies INTERFACE -fPIC -fno-semantic-interposition)

# Maps take their coasts from this data package, of conda-forge or of Debian, if it is installed.
find_path(TL_COASTLINES binned_GSHHS_l.nc PATHS ${CMAKE_PREFIX_PATH} /usr PATH_SUFFIXES share/gshhg-gmt share/gmt-gshhg)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/src/plot/coasts.c PROPERTIES COMPILE_DEFINITIONS
  TL_INSTALLED_COASTLINES="$<IF:$<BOOL:${TL_COASTLINES}>,${TL_COASTLINES},/usr/share/gmt-gshhg>")

# Sets `variable` to the library's sources. The folders within src/kernels and src/parallel have builds of their own.
function(list_library_sources variable)
  set(src ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/src)
  file(GLOB sources CONFIGURE_DEPENDS ${src}/*/*.c ${src}/checkpoint/*/*.c ${src}/dataset/*/*.c
       ${src}/forecast/*/*.c ${src}/formats/*/*.c ${src}/model/*/*.c ${src}/nowcast/*/*.c ${src}/recipe/*/*.c ${src}/verify/*/*.c)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
