find_package(OpenSSL 3 REQUIRED)

# The page is one document, made of three files and compiled into the program.
foreach(part html css js)
  file(READ page/page.${part} page_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
configure_file(page/page.cpp.in page.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page.cpp PROPERTIES COMPILE_OPTIONS -w)

sluice_library(sluice_monitor access.cpp certificate.cpp http_server.cpp metrics.cpp monitor.cpp
               ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
target_link_libraries(sluice_monitor PUBLIC sluice_control PRIVATE OpenSSL::SSL)
