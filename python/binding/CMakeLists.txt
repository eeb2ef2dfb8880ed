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
          memory.cpp
          module.cpp
          monitor.cpp
          store_proxy.cpp
          task.cpp
          watcher.cpp
          worker.cpp)
