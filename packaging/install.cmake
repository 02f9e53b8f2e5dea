# What `cmake --install` puts under its prefix. Nothing in it names that prefix, so it can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tlkit_shared tlshim ${plugins} DESTINATION lib)
install(FILES include/tlkit.h DESTINATION include)
install(DIRECTORY recipes datasets producers checkpoints docs DESTINATION share/tlkit USE_SOURCE_PERMISSIONS)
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

# A C++ program has to load the libstdc++ that libtorch was built for, which lies beside libtorch in a conda
# environment. The program's own compiler may have an older one, against which libtorch's symbols are not checked.
get_filename_component(torch_folder ${TORCH_CPU_LIBRARY} DIRECTORY)
configure_file(packaging/tlkit.pc.in tlkit.pc @ONLY)
configure_file(packaging/tlkitConfig.cmake.in tlkitConfig.cmake @ONLY)
write_basic_package_version_file(tlkitConfigVersion.cmake VERSION ${TL_VERSION} COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tlkit.pc DESTINATION lib/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/tlkitConfig.cmake ${PROJECT_BINARY_DIR}/tlkitConfigVersion.cmake DESTINATION lib/cmake/tlkit)
