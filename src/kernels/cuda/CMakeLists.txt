# libtlcuda.so, which the commands load when they use a GPU. It needs neither libtorch nor the C library.
enable_language(CUDA)
file(GLOB kernels CONFIGURE_DEPENDS ../common/*.c attention.c one_pass.c)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)
add_library(tlcuda MODULE ${kernels} runtime.c)
# Machine code for both, and PTX from which later cards compile their own.
set_target_properties(tlcuda PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_RUNTIME_LIBRARY Static LINKER_LANGUAGE CXX)
# No kernel may spill registers, or keep an array in memory. With TL_WERROR, which CI sets, that fails the build.
target_compile_options(tlcuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills,--warn-on-local-memory-usage$<$<BOOL:${TL_WERROR}>:,--warning-as-error>>")
target_compile_definitions(tlcuda PRIVATE TL_ISA=cuda)
target_include_directories(tlcuda PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/shim)
target_include_directories(tlcuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_options(tlcuda PRIVATE -Wl,--no-undefined -Wl,--exclude-libs,ALL)
