// Gradients, and the adapter that makes a pair of C callbacks differentiable.
#include "bridge.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <cstring>

namespace
{

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// References that a callback borrows or hands over.
struct References {
    std::array<ts_tensor *, TS_MAX_TENSORS> items{};

    References() = default;
    explicit References(at::TensorList tensors)
    {
        for (size_t i = 0; i < tensors.size(); i++)
            items.at(i) = shim::wrap(tensors[i]);
    }
    References(const References &) = delete;
    References &operator=(const References &) = delete;
    ~References()
    {
        for (ts_tensor *item : items)
            ts_free(item);
    }
    at::Tensor operator[](size_t i) const
    {
        return items.at(i) != nullptr ? items.at(i)->value : at::Tensor();
    }
};

struct Call : torch::CustomClassHolder {
    ts_function function{};
    std::vector<std::max_align_t> payload;
    std::vector<size_t> positions; // autograd takes no undefined inputs, so it sees only these
};

struct Adapter : torch::autograd::Function<Adapter> {
    static at::Tensor forward(AutogradContext *context, at::TensorList given,
                              const c10::intrusive_ptr<Call> &call)
    {
        References inputs, output, saved;
        for (size_t i = 0; i < given.size(); i++)
            inputs.items.at(call->positions[i]) = shim::wrap(given[i]);
        TORCH_CHECK(call->function.forward(call->payload.data(), inputs.items.data(), output.items.data(),
                                           saved.items.data()),
                    "a forward callback failed");
        variable_list kept;
        for (size_t i = 0; i < TS_MAX_TENSORS; i++)
            kept.push_back(saved[i]);
        context->save_for_backward(kept);
        context->saved_data["call"] = c10::IValue::make_capsule(call);
        return output[0];
    }

    static variable_list backward(AutogradContext *context, const variable_list &incoming)
    {
        const auto call = c10::static_intrusive_pointer_cast<Call>(context->saved_data["call"].toCapsule());
        const References saved(context->get_saved_variables()), gradient(incoming);
        std::array<bool, TS_MAX_TENSORS> wanted{};
        for (size_t i = 0; i < call->positions.size(); i++)
            wanted.at(call->positions[i]) = context->needs_input_grad(i);
        References gradients;
        TORCH_CHECK(call->function.backward(call->payload.data(), saved.items.data(), gradient.items[0],
                                            wanted.data(), gradients.items.data()),
                    "a backward callback failed");
        variable_list result;
        for (const size_t position : call->positions)
            result.push_back(gradients[position]);
        result.emplace_back(); // for the Call
        return result;
    }
};

} // namespace

bool ts_record_gradients(bool on)
{
    const bool before = c10::GradMode::is_enabled();
    c10::GradMode::set_enabled(on);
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

bool ts_clear_gradient(ts_tensor *leaf)
{
    return shim::guard([&] { leaf->value.mutable_grad().reset(); });
}

bool ts_backward(const ts_tensor *scalar)
{
    return shim::guard([&] {
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
        scalar->value.backward();
    });
}

bool ts_apply(const ts_function *function, const void *payload, size_t payload_size,
              const ts_tensor *const inputs[TS_MAX_TENSORS], ts_tensor **output)
{
    return shim::guard([&] {
        auto call = c10::make_intrusive<Call>();
        call->function = *function;
        call->payload.resize(payload_size / sizeof(std::max_align_t) + 1);
        std::memcpy(call->payload.data(), payload, payload_size);
        variable_list given;
        for (size_t i = 0; i < TS_MAX_TENSORS; i++) {
            if (inputs[i] != nullptr) {
                given.push_back(inputs[i]->value);
                call->positions.push_back(i);
            }
        }
        *output = shim::wrap(Adapter::apply(at::TensorList(given), call));
    });
}
