# The shim is a project of its own, so that it can be rebuilt against another libtorch without the C library.
cmake_minimum_required(VERSION 3.25)
project(tlkit_shim CXX)

# TorchConfig.cmake would demand a CUDA toolkit for any CUDA build of libtorch. The libraries alone do not.
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
get_filename_component(torch_lib ${TORCH_CPU_LIBRARY} DIRECTORY)
find_library(TORCH_C10_LIBRARY c10 PATHS ${torch_lib} NO_DEFAULT_PATH REQUIRED)
find_library(TORCH_CUDA_LIBRARY torch_cuda PATHS ${torch_lib} NO_DEFAULT_PATH)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(tlshim SHARED tensor.cpp autograd.cpp runtime.cpp)
target_compile_features(tlshim PRIVATE cxx_std_20)
target_include_directories(tlshim PUBLIC .)
target_include_directories(tlshim SYSTEM PRIVATE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(tlshim PRIVATE ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY} OpenMP::OpenMP_CXX)
target_compile_definitions(tlshim PRIVATE TS_HAS_CUDA=$<BOOL:${TORCH_CUDA_LIBRARY}>)
if(TORCH_CUDA_LIBRARY)
  # No symbol of it is used: loading it registers the CUDA operators.
  target_link_libraries(tlshim PRIVATE -Wl,--push-state,--no-as-needed ${TORCH_CUDA_LIBRARY} -Wl,--pop-state)
endif()
