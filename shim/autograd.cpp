// Gradients.
#include "bridge.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

bool ts_record_gradients(bool on)
{
    const bool before = c10::GradMode::is_enabled();
    c10::GradMode::set_enabled(on);
    return before;
}

bool ts_deterministic(bool on)
{
    at::Context &context = at::globalContext();
    const bool before = context.deterministicAlgorithms();
    context.setDeterministicAlgorithms(on, /* warn_only */ false);
    // Otherwise each new tensor would be filled with NaN first.
    context.setDeterministicFillUninitializedMemory(false);
    return before;
}

bool ts_require_gradient(ts_tensor *leaf, bool on)
{
    return shim::guard([&] { leaf->value.requires_grad_(on); });
}

bool ts_gradient(const ts_tensor *leaf, ts_tensor **out)
{
    return shim::guard([&] { *out = shim::wrap(leaf->value.grad()); });
}

bool ts_set_gradient(ts_tensor *leaf, const ts_tensor *gradient)
{
    return shim::guard([&] { leaf->value.mutable_grad() = gradient->value; });
}

bool ts_differentiate(const ts_tensor *scalar, const ts_tensor *input, ts_tensor **out)
{
    return shim::guard(
        [&] { *out = shim::wrap(torch::autograd::grad({scalar->value}, {input->value}, {}, true).at(0)); });
}

bool ts_backward(const ts_tensor *scalar)
{
    return shim::guard([&] { scalar->value.backward(); });
}
