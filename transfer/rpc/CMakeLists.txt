sluice_library(
  sluice_control
  ../client/batch.cpp
  ../client/blocking_transfer.cpp
  ../client/client.cpp
  ../client/drain_wait.cpp
  ../client/objects.cpp
  decode.cpp
  encode.cpp
  limits.cpp
  session.cpp
  status_json.cpp
  utf8.cpp)
sluice_capnp(sluice_control control.capnp)
target_link_libraries(sluice_control PUBLIC sluice_transfer PRIVATE sluice_json)
