target_sources(
  sluice_python
  PRIVATE bucket.cpp
          buffer.cpp
          client.cpp
          coordinator.cpp
          core.cpp
          engine.cpp
          ledger.cpp
          mailbox.cpp
          module.cpp
          monitor.cpp
          watcher.cpp)
