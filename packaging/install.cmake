# What `cmake --install` puts under its prefix. Nothing in it names that prefix, so it can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tlkit tlshim ${plugins} DESTINATION lib)
install(DIRECTORY src/ DESTINATION include/tlkit FILES_MATCHING PATTERN *.h REGEX "src/.*/(cuda|cpu|mpi|nccl)$" EXCLUDE)
install(FILES shim/shim.h DESTINATION include/tlkit)
install(DIRECTORY recipes datasets checkpoints docs DESTINATION share/tlkit USE_SOURCE_PERMISSIONS)
install(FILES README.md DESTINATION share/tlkit)

# A shell reads these at the first Tab, and each asks its command for the script.
function(install_completion folder name text)
  file(CONFIGURE OUTPUT completion/${name} CONTENT "${text}\n" @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/completion/${name} DESTINATION share/${folder})
endfunction()

foreach(source ${commands})
  get_filename_component(command ${source} NAME_WE)
  install(TARGETS tlkit_${command} DESTINATION bin)
  install_completion(bash-completion/completions ${command} [[eval "$(@command@ --completion bash)"]])
  install_completion(zsh/site-functions _${command} [[#compdef @command@
eval "$(@command@ --completion zsh)" && _@command@_complete]])
  install_completion(fish/vendor_completions.d ${command}.fish [[@command@ --completion fish | source]])
endforeach()

# The library is static, so a program links what it links, and looks for that where this build found it.
get_target_property(linked dependencies INTERFACE_LINK_LIBRARIES)
list(FILTER linked INCLUDE REGEX "^/")
list(TRANSFORM linked REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(TRANSFORM linked REPLACE ".*/lib([^.]*).*" "-l\\1" OUTPUT_VARIABLE link_names)
get_target_property(includes dependencies INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
list(REMOVE_DUPLICATES folders)
list(REMOVE_DUPLICATES includes)
list(TRANSFORM includes REPLACE "(.+)" "-I\"\\1\"" OUTPUT_VARIABLE include_flags)
list(TRANSFORM folders REPLACE "(.+)" "-L\"\\1\" -Wl,-rpath,\"\\1\"" OUTPUT_VARIABLE link_flags)
list(JOIN include_flags " " include_flags)
list(APPEND link_flags ${link_names})
list(JOIN link_flags " " link_flags)
configure_file(packaging/tlkit.pc.in tlkit.pc @ONLY)
configure_file(packaging/tlkitConfig.cmake.in tlkitConfig.cmake @ONLY)
write_basic_package_version_file(tlkitConfigVersion.cmake VERSION ${TL_VERSION} COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tlkit.pc DESTINATION lib/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/tlkitConfig.cmake ${PROJECT_BINARY_DIR}/tlkitConfigVersion.cmake DESTINATION lib/cmake/tlkit)
