# `cmake --install` has two components, `library` and `program`. CPack makes a .deb of the second.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Sluice)
install(TARGETS sluice_archive EXPORT SluiceTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sluice TYPE INCLUDE)
install(EXPORT SluiceTargets NAMESPACE Sluice:: DESTINATION ${package_dir})
if(TARGET sluice_jemalloc)
  install(TARGETS sluice_jemalloc EXPORT SluiceJemalloc)
  install(EXPORT SluiceJemalloc NAMESPACE Sluice:: DESTINATION ${package_dir})
endif()
# Every release builds the programs that were written for an earlier one.
write_basic_package_version_file(SluiceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/SluiceConfig.cmake ${PROJECT_BINARY_DIR}/SluiceConfigVersion.cmake
        DESTINATION ${package_dir})

if(NOT SLUICE_BUILD_CLI)
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
install(TARGETS sluice_cli)
install(FILES deploy/sluice.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME sluice)
install(FILES deploy/alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/sluice)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/sluice RENAME copyright)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# These name paths of the system, so they are in the .deb alone.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME service)
install(FILES deploy/debian/sluice-coordinator.service deploy/debian/sluice-worker.service
        DESTINATION /lib/systemd/system EXCLUDE_FROM_ALL)
install(FILES deploy/debian/sysusers.conf DESTINATION lib/sysusers.d RENAME sluice.conf EXCLUDE_FROM_ALL)
install(FILES deploy/debian/sluice.toml DESTINATION /etc/sluice EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_COMPONENTS_ALL program service)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_CONTACT "The Sluice authors")
set(CPACK_PACKAGE_DESCRIPTION "Saves the data of workers whose machines are about to be taken away.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/conffiles
                                       ${PROJECT_SOURCE_DIR}/deploy/debian/postinst)
include(CPack)
