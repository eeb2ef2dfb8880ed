sluice_test(transfer_test data/codec_test.cpp data/engine_test.cpp data/messages_test.cpp net/channel_test.cpp
  net/tls_test.cpp)
target_link_libraries(transfer_test PRIVATE sluice_transfer sluice_store)
