// bridge.h: what the shim's C++ files share.
#pragma once
#include "shim.h"

#include <ATen/core/Tensor.h>

struct ts_tensor {
    at::Tensor value;
};

namespace shim
{

// A new reference, or null for an undefined tensor.
ts_tensor *wrap(at::Tensor tensor);
void set_error(const char *message) noexcept;

template <class Body> bool guard(const Body &body) noexcept
{
    try {
        body();
        return true;
    } catch (const c10::Error &error) {
        set_error(error.what_without_backtrace());
    } catch (const std::exception &error) {
        set_error(error.what());
    } catch (...) {
        set_error("unknown C++ exception");
    }
    return false;
}

} // namespace shim
