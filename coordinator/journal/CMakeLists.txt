sluice_library(sluice_journal file.cpp format.cpp journal.cpp)
sluice_capnp(sluice_journal journal.capnp)
target_link_libraries(sluice_journal PUBLIC sluice_transfer PRIVATE PkgConfig::SLUICE_XXHASH)
