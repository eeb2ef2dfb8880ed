// Boost.JSON, compiled once, so that only Boost's headers have to be installed.
#include <boost/json/src.hpp>
