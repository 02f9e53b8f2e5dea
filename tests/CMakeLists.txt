find_path(cmocka_INCLUDE_DIR cmocka.h REQUIRED)
find_library(cmocka_LIBRARY cmocka REQUIRED)
locate_coastlines()
add_tlkit(tlkit_sanitized bin-sanitized -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
# These commands load libtorch as they start, since LeakSanitizer can miss the thread-local data of a later library.
target_link_options(tlkit_sanitized_cli INTERFACE "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:tlshim>,--pop-state")

file(GLOB suites CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB cuda_sources CONFIGURE_DEPENDS ../src/kernels/common/*.c ../src/kernels/cuda/attention.c
  ../src/kernels/cuda/one_pass.c)
foreach(library tlkit tlkit_sanitized)
  add_library(${library}_support STATIC unit/support.c unit/emulator.c ${cuda_sources})
  target_compile_definitions(${library}_support PRIVATE TL_EMULATED TL_ISA=emulated)
  target_include_directories(${library}_support SYSTEM PUBLIC ${cmocka_INCLUDE_DIR})
  target_link_libraries(${library}_support PUBLIC ${library} ${cmocka_LIBRARY})
  foreach(source ${suites})
    get_filename_component(suite ${source} NAME_WE)
    add_executable(${library}_${suite} ${source})
    target_link_libraries(${library}_${suite} PRIVATE ${library}_support)
    add_test(NAME ${library}_${suite} COMMAND ${library}_${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${library}_${suite} PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;LSAN_OPTIONS=suppressions=tests/leaks.txt")
  endforeach()
endforeach()

# The longest start first.
set_tests_properties(tlkit_sanitized_test_parity PROPERTIES COST 2)
set_tests_properties(tlkit_test_parity tlkit_sanitized_test_kernels PROPERTIES COST 1)

add_subdirectory(gpu)

# The command tests preload it.
add_library(warm SHARED commands/warm.c)
set_target_properties(warm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(warm PRIVATE _GNU_SOURCE)
target_link_libraries(warm PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(tlkit_commands warm)

# A command test starts it as several ranks.
add_executable(fail_anywhere ranks/fail_anywhere.c)
target_link_libraries(fail_anywhere PRIVATE tlkit_sanitized)
add_dependencies(tlkit_sanitized_commands fail_anywhere)

# Compiled here only for the warnings and the linter; `make fuzz` links them with libFuzzer.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
add_library(fuzzers OBJECT ${fuzzers})
target_link_libraries(fuzzers PRIVATE dependencies)
