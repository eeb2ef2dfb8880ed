find_package(OpenSSL 3 REQUIRED)

# The page is one document, made of these files and compiled into the program.
foreach(part page.html page.css format.js dom.js contact.js headline.js lost_keys.js losses.js
             drains.js workers.js page.js)
  get_filename_component(kind ${part} LAST_EXT)
  string(REPLACE "." "page_" kind ${kind})
  file(READ page/${part} text)
  string(APPEND ${kind} "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
configure_file(page/page.cpp.in page.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page.cpp PROPERTIES COMPILE_OPTIONS -w)

sluice_library(sluice_monitor access.cpp certificate.cpp http_server.cpp metrics.cpp monitor.cpp
               ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
target_link_libraries(sluice_monitor PUBLIC sluice_control PRIVATE OpenSSL::SSL)
