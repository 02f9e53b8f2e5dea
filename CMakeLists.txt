cmake_minimum_required(VERSION 3.25)
project(tlkit C CXX)

option(TL_TESTS "Build the tests, plain and under ASan and UBSan (needs cmocka)" OFF)
option(TL_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(TL_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Installed, each part finds the others beside it, and its libraries where this build found them.
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
add_compile_options(-Wall -Wextra "$<$<BOOL:${TL_WERROR}>:-Werror$<$<COMPILE_LANGUAGE:CUDA>:=all-warnings>>")

add_subdirectory(shim)

include(dependencies.cmake)
include(src/kernels/cpu/variants.cmake)
target_link_libraries(dependencies INTERFACE tlshim)

include(CheckLanguage)
# An nvcc that was missing last time may be there now.
if(NOT CMAKE_CUDA_COMPILER OR NOT TL_CUDA)
  unset(CMAKE_CUDA_COMPILER CACHE)
endif()
if(TL_CUDA)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  add_subdirectory(src/kernels/cuda)
elseif(TL_CUDA)
  message(NOTICE "nvcc is not on the PATH, so this build runs on CPUs only")
endif()
add_subdirectory(src/parallel)
# Where the commands look for those libraries.
set(CMAKE_BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

list_library_sources(library_sources)
file(GLOB commands CONFIGURE_DEPENDS tools/tl-*.c)
file(GLOB command_parts CONFIGURE_DEPENDS tools/*.c)
list(REMOVE_ITEM command_parts ${commands})

# The static library `name` and, in `folder`, its commands. Further arguments are flags for compiler and linker.
function(add_tlkit name folder)
  add_library(${name} STATIC ${library_sources})
  target_link_libraries(${name} PUBLIC dependencies)
  target_compile_options(${name} PUBLIC ${ARGN})
  target_link_options(${name} PUBLIC ${ARGN})

  add_kernels(${name} ${ARGN})

  add_library(${name}_cli STATIC ${command_parts})
  target_link_libraries(${name}_cli PUBLIC ${name})
  add_custom_target(${name}_commands)
  foreach(source ${commands})
    get_filename_component(command ${source} NAME_WE)
    add_executable(${name}_${command} ${source})
    target_link_libraries(${name}_${command} PRIVATE ${name}_cli)
    set_target_properties(${name}_${command} PROPERTIES OUTPUT_NAME ${command}
                                                       RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
    add_dependencies(${name}_commands ${name}_${command})
  endforeach()
endfunction()

add_tlkit(tlkit bin)

# libtlkit.so, for other programs: the objects of src/api, and what they need of the static library.
add_library(tlkit_shared SHARED "$<FILTER:$<TARGET_OBJECTS:tlkit>,INCLUDE,/src/api/>")
target_link_libraries(tlkit_shared PRIVATE tlkit)
set(exports ${PROJECT_SOURCE_DIR}/packaging/libtlkit.map)
target_link_options(tlkit_shared PRIVATE "-Wl,--version-script=${exports}" -Wl,--no-undefined)
set_target_properties(tlkit_shared PROPERTIES OUTPUT_NAME tlkit SOVERSION 0 LINKER_LANGUAGE C LINK_DEPENDS ${exports})
add_dependencies(tlkit_commands tlkit_shared)

foreach(library tlcuda tlmpi tlnccl)
  if(TARGET ${library})
    add_dependencies(tlkit_commands ${library})
    list(APPEND plugins ${library})
  endif()
endforeach()
include(packaging/install.cmake)

# For `make bench-products` alone. libtorch's conda package brings oneDNN along.
find_library(dnnl_LIBRARY dnnl)
find_path(dnnl_INCLUDE_DIR oneapi/dnnl/dnnl.h)
if(TL_TESTS AND dnnl_LIBRARY AND dnnl_INCLUDE_DIR)
  add_executable(bench_products EXCLUDE_FROM_ALL bench/products.c)
  target_include_directories(bench_products SYSTEM PRIVATE ${dnnl_INCLUDE_DIR})
  target_link_libraries(bench_products PRIVATE tlkit ${dnnl_LIBRARY})
endif()

if(TL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
