#pragma once

#include <cmath>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "base/bucket.h"
#include "base/vocabulary.h"

namespace nanobind::detail {

// Seconds, as a float.
template <>
struct type_caster<sluice::Duration> {
  NB_TYPE_CASTER(sluice::Duration, const_name("float"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<double> seconds;
    if (!seconds.from_python(source, flags, cleanup) || std::isnan(seconds.value)) return false;
    value = sluice::from_seconds(seconds.value);
    return true;
  }

  static handle from_cpp(Value duration, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyFloat_FromDouble(sluice::to_seconds(duration));
  }
};

// A struct as a plain tuple, which costs far less than an instance of a class.
template <typename Struct, auto... Fields>
struct StructAsTuple {
  using Tuple = std::tuple<std::remove_cvref_t<decltype(std::declval<Struct>().*Fields)>...>;
  NB_TYPE_CASTER(Struct, make_caster<Tuple>::Name)

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<Tuple> fields;
    if (!fields.from_python(source, flags, cleanup)) return false;
    std::tie(value.*Fields...) = std::move(fields).operator Tuple();
    return true;
  }

  static handle from_cpp(const Struct& item, rv_policy policy, cleanup_list* cleanup) noexcept {
    return make_caster<Tuple>::from_cpp(Tuple(item.*Fields...), policy, cleanup);
  }
};

template <>
struct type_caster<sluice::ObjectRef>
    : StructAsTuple<sluice::ObjectRef, &sluice::ObjectRef::key, &sluice::ObjectRef::version> {};

template <>
struct type_caster<sluice::ObjectInfo>
    : StructAsTuple<sluice::ObjectInfo, &sluice::ObjectInfo::key, &sluice::ObjectInfo::version,
                    &sluice::ObjectInfo::size, &sluice::ObjectInfo::recompute> {};

template <>
struct type_caster<sluice::BucketAddress>
    : StructAsTuple<sluice::BucketAddress, &sluice::BucketAddress::url,
                    &sluice::BucketAddress::endpoint, &sluice::BucketAddress::region> {};

template <>
struct type_caster<sluice::ParkedObject>
    : StructAsTuple<sluice::ParkedObject, &sluice::ParkedObject::object,
                    &sluice::ParkedObject::segment, &sluice::ParkedObject::offset,
                    &sluice::ParkedObject::checksum> {};

template <>
struct type_caster<sluice::Site>
    : StructAsTuple<sluice::Site, &sluice::Site::zone, &sluice::Site::shortest_notice> {};

template <>
struct type_caster<sluice::Endpoint>
    : StructAsTuple<sluice::Endpoint, &sluice::Endpoint::host, &sluice::Endpoint::port> {};

template <>
struct type_caster<sluice::Sample>
    : StructAsTuple<sluice::Sample, &sluice::Sample::bytes, &sluice::Sample::objects,
                    &sluice::Sample::elapsed> {};

template <>
struct type_caster<sluice::ProbeResult>
    : StructAsTuple<sluice::ProbeResult, &sluice::ProbeResult::round_trip,
                    &sluice::ProbeResult::bulk, &sluice::ProbeResult::small> {};

}  // namespace nanobind::detail
