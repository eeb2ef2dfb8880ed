sluice_library(sluice_journal format.cpp journal.cpp ledger.cpp)
sluice_capnp(sluice_journal journal.capnp)
sluice_capnp(sluice_journal ledger.capnp)
target_link_libraries(sluice_journal PUBLIC sluice_transfer PRIVATE PkgConfig::SLUICE_XXHASH)
