#pragma once

#include <gmock/gmock.h>

#include "sluice/error.h"

// Expects `expression` to throw an Error whose message contains `text`.
#define EXPECT_FAILS_WITH(expression, text)           \
  EXPECT_THAT([&] { static_cast<void>(expression); }, \
              ::testing::ThrowsMessage<::sluice::Error>(::testing::HasSubstr(text)))
