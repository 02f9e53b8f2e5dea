# The stand-in GPU (standin.h), and tlkit's own CUDA and NCCL code linked with it. Of CUDA, it needs only the headers.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
find_package(CUDAToolkit QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME PATH_SUFFIXES include)
if(NOT CUDAToolkit_FOUND OR NOT NCCL_INCLUDE_DIR)
  message(NOTICE "The headers of CUDA or NCCL were not found, so the tests on the stand-in GPU are skipped")
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/compiler.txt)
  return()
endif()

set(own_headers ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/shim)
set(cuda_headers ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
include_directories(${own_headers})
include_directories(SYSTEM ${cuda_headers})
add_compile_definitions(_GNU_SOURCE TL_EMULATED TL_ISA=cuda)

add_library(standin_kernels OBJECT ${cuda_sources})
target_compile_options(standin_kernels PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/launch.h -fno-math-errno
                                               -fno-semantic-interposition)
set_target_properties(standin_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF)

add_library(standin SHARED cuda.c launch.c nccl.c streams.c tensors.c ../unit/emulator.c)
target_link_libraries(standin PRIVATE standin_kernels Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(standin PRIVATE -Wl,--no-undefined -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Once they are preloaded, dlopen takes these for the libraries of the same names.
add_library(standin_tlcuda SHARED ${PROJECT_SOURCE_DIR}/src/kernels/cuda/runtime.c)
add_library(standin_tlnccl SHARED ${PROJECT_SOURCE_DIR}/src/parallel/nccl/nccl.c)
foreach(library tlcuda tlnccl)
  set_target_properties(standin_${library} PROPERTIES OUTPUT_NAME ${library})
  target_link_libraries(standin_${library} PRIVATE standin Threads::Threads)
  target_link_options(standin_${library} PRIVATE -Wl,--no-undefined)
endforeach()

# How tests compile copies of those two with a planted mistake; one word on each line.
list(TRANSFORM own_headers PREPEND -I)
list(TRANSFORM cuda_headers PREPEND -isystem)
string(JOIN "\n" compiler ${CMAKE_C_COMPILER} -shared -fPIC -D_GNU_SOURCE -DTL_ISA=cuda ${own_headers} ${cuda_headers})
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/compiler.txt "${compiler}\n")
