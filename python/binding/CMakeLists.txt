target_sources(
  sluice_python
  PRIVATE bucket.cpp
          core.cpp
          embedding.cpp
          engine.cpp
          ledger.cpp
          mailbox.cpp
          module.cpp
          monitor.cpp
          watcher.cpp)
