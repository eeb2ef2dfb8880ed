sluice_library(
  sluice_control
  client.cpp
  courier.cpp
  decode.cpp
  encode.cpp
  limits.cpp
  session.cpp
  status_json.cpp
  utf8.cpp)
sluice_capnp(sluice_control control.capnp)
target_link_libraries(sluice_control PUBLIC sluice_transfer PRIVATE sluice_json)
