#pragma once

#include <concepts>

namespace sluice {

template <typename T, typename... Kinds>
concept OneOf = (std::same_as<T, Kinds> || ...);

// Makes one visitor for std::visit out of several lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace sluice
